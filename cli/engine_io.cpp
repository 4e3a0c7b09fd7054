#include "engine_io.h"

#include "console.h"
#include "error.h"
#include "files.h"
#include "output_files.h"
#include "protocol/capture.h"

#include <fmt/core.h>

namespace kvscope {
namespace {

// Empty unless it was saved.
std::string placeOf(const SharedCapture& capture) {
    if (!capture || capture->file.empty()) {
        return "";
    }
    return fmt::format("It is recorded in {}, which `kvscope-cli replay` and the window open.", toUtf8(capture->file));
}

}  // namespace

Model openModelOf(const Arguments& arguments, ModelParts parts, const std::stop_token& stop) {
    ProgressBar bar;
    requireOutputsSpareModel(arguments, bar.callback(), stop);
    Model model = openModel(arguments.model, parts, {arguments.engine.chatTemplate, arguments.engine.adapter},
                            bar.callback(), stop);
    bar.clear();
    std::ranges::for_each(model.notes, printNote);
    return model;
}

std::unique_ptr<Engine> startEngine(Model model, const EngineOptions& options, const std::stop_token& stop) {
    ProgressBar bar;
    auto engine = std::make_unique<Engine>(std::move(model), options, bar.callback(), stop);
    bar.clear();
    noteFallback(*engine);
    return engine;
}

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

std::vector<std::string> compileConstraint(Engine& engine, const AnswerOptions& options, const std::stop_token& stop) {
    if (!options.constraint) {
        return {};
    }
    std::vector<std::string> warnings = engine.grammars().start(*options.constraint, {}, stop).warnings;
    std::ranges::for_each(warnings, printNote);
    return warnings;
}

void noteFallback(const Engine& engine) {
    if (const std::string& reason = engine.summary().deviceFallback; !reason.empty()) {
        printNote("Running on the CPU. " + reason);
    }
    if (const std::string& placement = engine.summary().placement; !placement.empty()) {
        printNote(placement);
    }
    if (const std::string& advice = engine.summary().deviceAdvice;
        !advice.empty() && !engine.options().cublasFolder.empty()) {
        printNote(advice);
    }
}

void noteMissingTemplate(const Engine& engine) {
    if (!engine.summary().hasChatTemplate) {
        printNote(fmt::format("{} has no chat template, so it continues your text. --chat-template gives it one.",
                              engine.summary().name));
    }
}

std::vector<std::string> finishNotesOf(const Answer& answer, const Engine& engine) {
    std::vector<std::string> notes{placeOf(answer.recoveredCapture)};
    if (answer.fault) {
        notes.push_back(describeInFull(*answer.fault));
        notes.push_back(placeOf(answer.capture));
    } else if (answer.finish == Finish::ContextFull) {
        notes.push_back(fmt::format("The context of {} tokens is full. Raise --ctx, or use --on-full shift.",
                                    engine.summary().contextTokens));
    }
    if (answer.incomplete && !answer.fault && !answer.error) {
        notes.push_back(
            fmt::format("The answer is incomplete: it ended before its schema or regular expression was satisfied.{}",
                        answer.finish == Finish::Length ? " Allow it more tokens." : ""));
    }
    notes.push_back(answer.violation.value_or(""));
    std::erase(notes, "");
    return notes;
}

void noteFinish(const Answer& answer, const Engine& engine) {
    std::ranges::for_each(finishNotesOf(answer, engine), printNote);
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
