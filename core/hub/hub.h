// Finds a model on the disk, or downloads it into the Hugging Face cache.
#pragma once

#include "hub/hub_name.h"
#include "progress.h"

#include <filesystem>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>

namespace kvscope {

inline constexpr const char* starterModel = "HuggingFaceTB/SmolLM2-135M-Instruct";

enum class ModelFiles {
    Tokenizer,  // the tokenizer, its template and the configs; or the GGUF file that holds them
    All,        // the weights too
    Adapter,    // an adapter's, even from a repository that holds the merged model as well
};

// Sees a model's config.json, or the start of its GGUF file, before any of its weights are downloaded. Either function
// refuses the model by throwing an Error that names `source`.
struct ModelCheck {
    using Function = std::function<void(std::string_view bytes, const std::string& source)>;

    Function config;
    Function ggufHeader;
};

// The folder of a model or an adapter, or the GGUF file, for what a user typed: a path, a hub id, "ID:Q4_K_M" or an
// address on the hub. The path may also be a model's folder in a hub cache, or one of Ollama's manifests. A hub model
// that is whole in the cache needs no network; any other is downloaded. Throws an Error or Cancelled.
std::filesystem::path locateModel(const std::string& model, ModelFiles needed, const ProgressCallback& onProgress = {},
                                  const std::stop_token& stop = {}, const ModelCheck& check = {});

// Reads what a user typed, if it is not a path that exists. Throws an Error unless it can name a model on the hub.
hub::HubName requireHubModelName(const std::string& model);

// Whether locateModel would find these weights, or this adapter, with nothing to download.
bool isOnThisComputer(const std::string& model);

// Brings the cache up to the hub's current revision of the model, and returns its folder or GGUF file. It resumes a
// download that was stopped.
std::filesystem::path pullModel(const std::string& model, const ProgressCallback& onProgress = {},
                                const std::stop_token& stop = {}, const ModelCheck& check = {});

}  // namespace kvscope
