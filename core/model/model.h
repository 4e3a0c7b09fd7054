// A model whose files have been read and checked, and that is ready to be put on a device.
#pragma once

#include "model/config.h"
#include "model/model_places.h"
#include "model/weights.h"
#include "protocol/options.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace kvscope {

struct Model {
    std::string name;
    ModelSpec spec;
    GenerationConfig generation;  // its end tokens include the tokenizer's and the chat template's
    std::unique_ptr<TensorSource> tensors;
    WeightFacts weights;
    std::unique_ptr<Tokenizer> tokenizer;  // null if it was not asked for, or the folder has none
    std::optional<ChatTemplate> chatTemplate;
    std::string source;       // the hub id or absolute path that reopens the model, without its adapter
    std::string adapterName;  // empty if there is none
    std::string adapterSource;
    std::vector<std::string> notes;  // what the user should know about how it was read, in whole sentences
};

struct ModelOptions {
    TemplateOptions chatTemplate;
    std::string adapter;  // a LoRA adapter's folder or hub id, or empty
};

// `name` is as for locateModelPlaces. Throws an Error or Cancelled.
Model openModel(const std::string& name, ModelParts parts, const ModelOptions& options = {},
                const ProgressCallback& onProgress = {}, const std::stop_token& stop = {});

// The two halves of openModel, between which the weights are checked.
Model openUncheckedWeights(const ModelPlaces& places, const std::stop_token& stop = {});
void addTextParts(Model& model, const ModelPlaces& places, ModelParts parts, const TemplateOptions& templateOptions);

// Works like ChatTemplate::load, but an adapter may bring its own template, its own special tokens, or both.
std::optional<ChatTemplate> loadChatTemplate(const ModelPlaces& places, TemplateOptions options);

}  // namespace kvscope
