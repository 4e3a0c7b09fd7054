#include "model/model.h"

#include "error.h"
#include "files.h"
#include "model/adapter.h"
#include "model/gguf_model.h"
#include "model/ollama_settings.h"
#include "model/safetensors.h"
#include "model/turn_end.h"

#include <algorithm>

namespace kvscope {

Model openUncheckedWeights(const ModelPlaces& places, const std::stop_token& stop) {
    if (places.ollama) {
        requirePlainOllamaWeights(*places.ollama);
    }
    Model model{.name = places.ollama ? places.ollama->name : displayNameOf(places.base), .source = places.source};
    const auto format = isFolder(places.base) ? BaseFormat::Safetensors : BaseFormat::Gguf;
    ModelConfig config;
    if (format == BaseFormat::Safetensors) {
        config = readModelConfig(places.base);
        model.tensors = openSafetensors(places.base, stop);
    } else {
        GgufModel gguf = openGguf(places.base);
        config = std::move(gguf.config);
        model.tensors = std::move(gguf.tensors);
    }
    model.spec = std::move(config.spec);
    model.generation = std::move(config.generation);
    if (!places.adapter.empty()) {
        model.tensors = applyAdapter(places.adapter, std::move(model.tensors), format, model.spec);
        addEndTokensOf(places.adapter, model.generation.endTokens);
        model.adapterName = displayNameOf(places.adapter);
        model.adapterSource = places.adapterSource;
    }
    return model;
}

std::optional<ChatTemplate> loadChatTemplate(const ModelPlaces& places, TemplateOptions options) {
    // A lone chat_template.jinja does not say what its bos_token and eos_token are.
    const auto file = places.adapter / "chat_template.jinja";
    if (options.file.empty() && places.chatTemplate == places.adapter && isRegularFile(file) &&
        !isPresent(places.adapter / "tokenizer_config.json")) {
        options.file = file;
    }
    auto chatTemplate = ChatTemplate::load(options.file.empty() ? places.chatTemplate : places.tokenizer, options);
    if (places.ollama) {
        requireOllamaChat(*places.ollama, chatTemplate.has_value());
    }
    return chatTemplate;
}

void addTextParts(Model& model, const ModelPlaces& places, ModelParts parts, const TemplateOptions& templateOptions) {
    if (parts >= ModelParts::Tokenizer && places.ollama) {
        applyOllamaSettings(*places.ollama, model.generation, model.notes);
    }
    if (parts >= ModelParts::Tokenizer && Tokenizer::existsIn(places.tokenizer)) {
        std::vector<TokenId>& endTokens = model.generation.endTokens;
        model.tokenizer = std::make_unique<Tokenizer>(places.tokenizer, endTokens);
        std::ranges::copy(model.tokenizer->endTokens(), std::back_inserter(endTokens));
        if (const auto pad = model.tokenizer->padToken()) {
            model.generation.padTokens.push_back(*pad);
        }
    }
    if (parts >= ModelParts::ChatTemplate) {
        if (!model.tokenizer) {
            throw Error("{} has {}.", toUtf8(places.tokenizer),
                        isFolder(places.tokenizer)
                            ? "neither tokenizer.json nor tokenizer.model, nor vocab.json with merges.txt. Copy the "
                              "base model's tokenizer files into it"
                            : "no vocabulary. Convert the model again, with its tokenizer");
        }
        model.chatTemplate = loadChatTemplate(places, templateOptions);
    }
    if (model.chatTemplate) {
        addTurnEnd(*model.chatTemplate, *model.tokenizer, model.generation);
        const bool isFilesOwn = templateOptions.file.empty() && places.chatTemplate == places.base;
        if (auto note = places.ollama && isFilesOwn ? ollamaTemplateNote(*places.ollama) : std::nullopt) {
            model.notes.push_back(std::move(*note));
        }
    }
    if (model.tokenizer) {
        applyAnswerEnds(answerFormatOf(model), model.generation);
    }
}

Model openModel(const std::string& name, ModelParts parts, const ModelOptions& options,
                const ProgressCallback& onProgress, const std::stop_token& stop) {
    const ModelPlaces places = locateModelPlaces(name, options.adapter, ModelFiles::All, onProgress, stop);
    Model model = openUncheckedWeights(places, stop);
    model.weights = checkWeights(model.spec, *model.tensors);
    throwIfCancelled(stop);
    addTextParts(model, places, parts, options.chatTemplate);
    throwIfCancelled(stop);
    return model;
}

}  // namespace kvscope
