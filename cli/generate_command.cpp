#include "answer_notes.h"
#include "capture/capture_file.h"
#include "commands.h"
#include "console.h"
#include "error.h"
#include "files.h"
#include "platform/interrupt.h"
#include "protocol/json_lines.h"

namespace kvscope {

ExitCode runGenerate(const Arguments& arguments) {
    if (arguments.batchFile) {
        return runBatch(arguments);
    }
    const RequestBody request = requestOf(arguments);
    const bool isChat = std::holds_alternative<std::vector<Message>>(request.prompt);
    const InterruptScope interrupt;
    Client client(arguments.remote);
    client.load(arguments, isChat ? ModelParts::ChatTemplate : ModelParts::Tokenizer, interrupt.token());
    if (isChat) {
        noteMissingTemplate(client.model());
    }

    // A failed write stops the answer as Ctrl-C does, so that the output so far still comes out.
    std::stop_source stop;
    const std::stop_callback onInterrupt(interrupt.token(), [&stop] { stop.request_stop(); });
    std::optional<std::string> writeError;
    std::optional<OutputFile> trace;  // opened once the prompt is accepted: a refusal leaves an older trace alone
    const auto openTrace = [&] {
        if (arguments.traceFile && !trace) {
            trace.emplace(*arguments.traceFile, FileAccess::OwnerOnly);
        }
    };
    std::size_t printedBytes = 0;
    const auto onStep = [&](const StepRecord& record) {
        openTrace();
        try {
            if (record.generated && !arguments.json) {
                printResult(record.generated->text);
                printedBytes += record.generated->text.size();
            }
            if (record.generated && trace) {
                trace->write(traceLine(record));
            }
        } catch (const Error& error) {
            writeError = error.what();
            stop.request_stop();
        }
    };
    GatheredLogprobs logprobs(request.options);
    Answer answer = client.generate(request.prompt, request.options, stop.get_token(), onStep, printNote,
                                    [&](AnswerDelta& delta) { logprobs.take(delta); });
    openTrace();
    if (writeError) {
        answer.finish = Finish::Error;
        answer.error = writeError;
    }

    printResult(arguments.json ? answerLine(answer, logprobs.positions) : answer.text.substr(printedBytes) + '\n');
    if (arguments.captureFile) {
        writeCapture(*answer.capture, *arguments.captureFile);
    }
    if (answer.error) {
        throw Error("{}", *answer.error);
    }
    std::ranges::for_each(finishNotesOf(answer, client.model()), printNote);
    return answer.fault ? ExitCode::Fault : answer.finish == Finish::Cancelled ? ExitCode::Interrupted : ExitCode::Done;
}

}  // namespace kvscope
