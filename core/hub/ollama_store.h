// Ollama's folder of models, in which manifests give names and settings to nameless blobs.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace kvscope::hub {

// What a manifest adds to the weights. Several manifests may share one blob, and differ only in this.
struct OllamaSetup {
    // Each layer that can change an answer, by the end of its media type: "template", "system", "params", "adapter".
    // "model" is there only for a second file of weights.
    std::map<std::string, std::filesystem::path> layers;
    std::string renderer;  // a chat format that is built into Ollama, and takes the template's place

    auto operator<=>(const OllamaSetup&) const = default;
};

struct OllamaModel {
    std::string name;  // as Ollama shows it: "llama3.2:3b"
    std::filesystem::path manifest;
    std::filesystem::path blob;  // the GGUF file
    std::string parentName;      // the model that it was created from, if the manifest says
    OllamaSetup setup;
};

bool isOllamaStore(const std::filesystem::path& folder);

// By name. A damaged manifest is passed over, and so is one whose weights are not there.
std::vector<OllamaModel> ollamaModelsIn(const std::filesystem::path& store);

// The model of a manifest, or of a blob that manifests name; empty for any other file. Throws an Error for a manifest
// that leads to no GGUF file, and for a blob that could mean several models with different setups.
std::optional<OllamaModel> findOllamaModel(const std::filesystem::path& file);

}  // namespace kvscope::hub
