// Finds the files for what a user typed: a model, an adapter on top of one, or an adapter alone.
#pragma once

#include "error.h"
#include "hub/hub.h"
#include "hub/ollama_store.h"

namespace kvscope {

struct ModelPlaces {
    std::filesystem::path base;       // a Hugging Face folder, or a GGUF file
    std::filesystem::path adapter;    // a PEFT folder, or empty
    std::filesystem::path tokenizer;  // `base` or `adapter`, whichever has the tokenizer to use
    std::filesystem::path chatTemplate;
    std::string source;  // the hub id or absolute path that reopens the base
    std::string adapterSource;
    std::optional<hub::OllamaModel> ollama;  // if the base is one of Ollama's models
};

// Each name is a path, or a hub id that is downloaded if needed. If `adapter` is empty, `name` may itself be an
// adapter. `base` may stay empty if only the tokenizer's files are needed and the adapter has its own. Throws an Error
// or Cancelled.
ModelPlaces locateModelPlaces(const std::string& name, const std::string& adapter, ModelFiles needed,
                              const ProgressCallback& onProgress = {}, const std::stop_token& stop = {});

// As pullModel, but refuses a model that cannot be run before any of its weights are downloaded. So does the above.
std::filesystem::path pullRunnableModel(const std::string& name, const ProgressCallback& onProgress = {},
                                        const std::stop_token& stop = {});

// Returns the name to show for the model or adapter at this path. For an Ollama model, use ModelPlaces::ollama.
std::string displayNameOf(const std::filesystem::path& place);

}  // namespace kvscope
