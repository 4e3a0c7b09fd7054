// Finds the files for what a user typed: a model, an adapter on top of one, or an adapter alone.
#pragma once

#include "error.h"
#include "hub/hub.h"
#include "hub/ollama_store.h"

namespace kvscope {

struct ModelPlaces {
    std::filesystem::path base;       // a Hugging Face folder, or a GGUF file
    std::filesystem::path adapter;    // a PEFT folder, or empty
    std::filesystem::path tokenizer;  // whichever of the two has the one to use
    std::filesystem::path chatTemplate;
    std::string source;  // what opens the base again: its hub id, or its absolute path
    std::string adapterSource;
    std::optional<hub::OllamaModel> ollama;  // if the base is one of Ollama's models
};

// Each name is a path or a hub id, which is downloaded if need be; `adapter` may be empty, and then `name` may be one.
// Where only the tokenizer's files are needed and the adapter has its own, `base` may stay empty. Throws an Error or
// Cancelled.
ModelPlaces locateModelPlaces(const std::string& name, const std::string& adapter, ModelFiles needed,
                              const ProgressCallback& onProgress = {}, const std::stop_token& stop = {});

// What to call the model or adapter at this path. One of Ollama's has its name in ModelPlaces::ollama instead.
std::string displayNameOf(const std::filesystem::path& place);

}  // namespace kvscope
