// `logits` and `pull`, and `tokenize` and `template`, which need no weights.
#include "answer_notes.h"
#include "commands.h"
#include "console.h"
#include "error.h"
#include "files.h"
#include "model/model.h"
#include "model/ollama_settings.h"
#include "platform/interrupt.h"
#include "text/chat/chat_prompt.h"
#include "text/token_list.h"
#include "text_encoding.h"
#include "utf8.h"

#include <fmt/format.h>

#include <iostream>
#include <sstream>

namespace kvscope {
namespace {

ModelPlaces textFilesOf(const Arguments& arguments) {
    const InterruptScope interrupt;
    ProgressBar bar;
    return locateModelPlaces(arguments.model, arguments.engine.adapter, ModelFiles::Tokenizer, bar.callback(),
                             interrupt.token());
}

}  // namespace

ExitCode runLogits(const Arguments& arguments) {
    const InterruptScope interrupt;
    Client client;
    client.load(arguments, ModelParts::Weights, interrupt.token());
    const auto faulty =
        client.resultOf<SharedCapture>(WriteLogits{*arguments.tokens, arguments.outputFile}, interrupt.token());
    if (faulty) {
        reportFault(*faulty->fault);
        noteCapture(faulty);
    }
    return faulty ? ExitCode::Fault : ExitCode::Done;
}

ExitCode runPull(const Arguments& arguments) {
    const InterruptScope interrupt;
    ProgressBar bar;
    const std::filesystem::path folder = pullRunnableModel(arguments.model, bar.callback(), interrupt.token());
    bar.clear();
    printResult(toUtf8(folder) + '\n');
    return ExitCode::Done;
}

ExitCode runTokenize(const Arguments& arguments) {
    const Tokenizer tokenizer(textFilesOf(arguments).tokenizer);
    std::ostringstream stream;
    stream << std::cin.rdbuf();
    const std::string input = std::move(stream).str();
    if (arguments.decode) {
        const std::string list = decodeText(input, "Standard input");
        printResult(tokenizer.decode(parseTokenList(list, "The list of ids on standard input")));
    } else {
        requireUtf8(input, "Standard input");
        printResult(fmt::format("[{}]\n", fmt::join(tokenizer.encode(input), ", ")));
    }
    return ExitCode::Done;
}

ExitCode runTemplate(const Arguments& arguments) {
    Prompt prompt = requestOf(arguments).prompt;
    auto* messages = std::get_if<std::vector<Message>>(&prompt);
    if (messages == nullptr) {
        throw Error("{} holds no conversation, so no template applies to it.", toUtf8(*arguments.messagesFile));
    }
    const ModelPlaces places = textFilesOf(arguments);
    const auto chatTemplate = loadChatTemplate(places, arguments.engine.chatTemplate);
    if (!chatTemplate) {
        throw Error("{} has no chat template. Give it one with --chat-template FILE.", arguments.model);
    }
    if (places.ollama) {
        GenerationConfig generation;
        std::vector<std::string> samplingNotes;
        applyOllamaSettings(*places.ollama, generation, samplingNotes);
        if (!generation.systemPrompt.empty()) {
            addDefaultSystemPrompt(*messages, generation.systemPrompt);
        }
    }
    const RenderedPrompt rendered = renderChatPrompt(*chatTemplate, *messages, prompt.variables);
    std::ranges::for_each(rendered.notes, printNote);
    printResult(rendered.prompt.text);
    return ExitCode::Done;
}

}  // namespace kvscope
