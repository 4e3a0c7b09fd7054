#include "answer_notes.h"

#include "console.h"
#include "error.h"
#include "files.h"
#include "protocol/capture.h"

#include <fmt/core.h>

namespace kvscope {
namespace {

// Returns a sentence that says where the capture was saved, or an empty string if it was not saved.
std::string placeOf(const SharedCapture& capture) {
    if (!capture || capture->file.empty()) {
        return "";
    }
    return fmt::format("It is recorded in {}, which `kvscope-cli replay` and the window open.", toUtf8(capture->file));
}

}  // namespace

RequestBody requestOf(const Arguments& arguments) {
    RequestBody request;
    if (arguments.messagesFile) {
        request = readRequestFile(*arguments.messagesFile);
    } else if (arguments.tokens) {
        request.prompt = *arguments.tokens;
    } else if (!arguments.prompt) {
        throw Error("The prompt is missing. Give one of --prompt, --messages, --tokens and --batch.");
    } else if (arguments.prompt->empty()) {
        throw Error("--prompt is empty. Give the model some text to answer.");
    } else {
        request.prompt = withDefaults(*arguments.prompt, {arguments.systemPrompt, arguments.raw});
    }
    for (const auto& [name, value] : arguments.engine.chatTemplate.variables) {
        request.prompt.variables[name] = value;
    }
    request.options = overridden(std::move(request.options), arguments.answer);
    for (const std::string& note : request.notes) {
        printNote(toUtf8(*arguments.messagesFile) + ": " + note);
    }
    return request;
}

std::vector<std::string> compileConstraint(Client& client, const AnswerOptions& options, const std::stop_token& stop) {
    std::vector<std::string> warnings;
    if (options.constraint) {
        client.run(CompileConstraint{*options.constraint}, stop, {},
                   [&warnings](const std::string& warning) { warnings.push_back(warning); });
    }
    std::ranges::for_each(warnings, printNote);
    return warnings;
}

void noteMissingTemplate(const ModelSummary& model) {
    if (!model.hasChatTemplate) {
        printNote(fmt::format("{} has no chat template, so it continues your text. --chat-template gives it one.",
                              model.name));
    }
}

std::vector<std::string> finishNotesOf(const Answer& answer, const ModelSummary& model) {
    std::vector<std::string> notes{placeOf(answer.recoveredCapture)};
    if (answer.fault) {
        notes.push_back(describeInFull(*answer.fault));
        notes.push_back(placeOf(answer.capture));
    } else if (answer.finish == Finish::ContextFull) {
        const char* remedy =
            model.remoteAddress.empty() ? "Raise --ctx, or use --on-full shift" : "Raise it on the server";
        notes.push_back(fmt::format("The context of {} tokens is full. {}.", model.contextTokens, remedy));
    }
    if (answer.incomplete && !answer.fault && !answer.error) {
        notes.push_back(fmt::format("The answer is incomplete: it ended {}.{}",
                                    answer.toolCalls.empty() ? "before its schema or regular expression was satisfied"
                                                             : "inside a tool call",
                                    answer.finish == Finish::Length ? " Allow it more tokens." : ""));
    }
    notes.push_back(answer.violation.value_or(""));
    std::erase(notes, "");
    return notes;
}

std::string describeInFull(const Fault& fault) {
    return fmt::format("Fault {} on {}: {}", nameOf(fault.kind), fault.device, explain(fault));
}

ExitCode reportFault(const Fault& fault) {
    printNote(describeInFull(fault));
    return ExitCode::Fault;
}

void noteCapture(const SharedCapture& capture) {
    if (const std::string place = placeOf(capture); !place.empty()) {
        printNote(place);
    }
}

}  // namespace kvscope
