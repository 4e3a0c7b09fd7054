// `generate`: one prompt, one answer.
#include "capture/capture_file.h"
#include "commands.h"
#include "console.h"
#include "engine_io.h"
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
    Model model = openModelOf(arguments, isChat ? ModelParts::ChatTemplate : ModelParts::Tokenizer, interrupt.token());
    const auto engine = startEngine(std::move(model), arguments.engine, interrupt.token());
    if (isChat) {
        noteMissingTemplate(*engine);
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
    const auto onStep = [&](const SharedStepRecord& shared) {
        const StepRecord& record = *shared;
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
    Answer answer = engine->generate(request.prompt, request.options, {onStep, printNote}, stop.get_token());
    openTrace();
    if (writeError) {
        answer.finish = Finish::Error;
        answer.error = writeError;
    }

    printResult(arguments.json ? answerLine(answer) : answer.text.substr(printedBytes) + '\n');
    if (arguments.captureFile) {
        writeCapture(*answer.capture, *arguments.captureFile);
    }
    if (answer.error) {
        throw Error("{}", *answer.error);
    }
    noteFinish(answer, *engine);
    return answer.fault ? ExitCode::Fault : answer.finish == Finish::Cancelled ? ExitCode::Interrupted : ExitCode::Done;
}

}  // namespace kvscope
