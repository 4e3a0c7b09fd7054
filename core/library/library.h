// The model library: the models on the disk, a catalogue, and what a hub id holds before it is downloaded.
// Every function blocks, and any thread may call it. pullRunnableModel downloads an entry's `source`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <stop_token>
#include <string>
#include <vector>

namespace kvscope {

enum class ModelOrigin { Hub, LmStudio, Ollama, AddedFolder };
enum class ModelFormat { Safetensors, Gguf, Adapter };

enum class Presence {
    Absent,
    Partial,  // pullModel resumes it
    Whole,
};

enum class Support {
    Unknown,  // its config or header has not been read
    Yes,
    No,
};

// The parts of a model's weights of which a token reads little. Each is a share of their loaded size, or 0 if unknown.
struct SparseParts {
    double expertShare = 0;  // the routed experts
    int experts = 0;         // in each layer that has any
    int chosenExperts = 0;
    double tableShare = 0;  // the table of per-layer embeddings, in which a token looks up one row
};

// The strings come from files and servers. They are valid UTF-8, but must be shown as plain text.
struct LibraryEntry {
    std::string name;
    std::string source;          // what LoadModel takes: a hub id, "ID:Q4_K_M", or an absolute path
    std::filesystem::path path;  // its file or folder; empty if it is not on the disk
    ModelOrigin origin = ModelOrigin::Hub;
    ModelFormat format = ModelFormat::Safetensors;
    std::string weightType;  // "BF16", "Q4_K_M", "NF4"; this and `family` may be empty
    std::string family;
    std::string baseModel;          // an adapter's base model, as its config names it
    std::uint64_t sizeBytes = 0;    // of the weights; 0 when unknown
    std::uint64_t cacheBytes = 0;   // pages and state at 4,096 tokens, or at the model's limit if lower; 0 when unknown
    std::uint64_t copiedBytes = 0;  // of the weights that loading rearranges in RAM; known once they are on the disk
    std::uint64_t growthBytes = 0;  // by how much that makes the weights larger than `sizeBytes`
    SparseParts sparseParts;
    Presence presence = Presence::Absent;
    std::uint64_t downloadedBytes = 0;  // set for a partial download
    Support support = Support::Unknown;
    std::string reason;  // why it is not supported, or why that is unknown
};

// These return display names, such as "LM Studio" and "GGUF".
const char* nameOf(ModelOrigin origin);
const char* nameOf(ModelFormat format);

struct LibraryFolder {
    std::filesystem::path path;
    ModelOrigin origin = ModelOrigin::AddedFolder;
};

// The hub cache, and those of LM Studio's and Ollama's folders that exist.
std::vector<LibraryFolder> standardLibraryFolders();

struct DiskModels {
    std::vector<LibraryEntry> entries;  // sorted by name, with each model once
    std::vector<std::string> problems;  // a sentence for each folder that could not be searched in full
};

// Searches the folders without using the network. Throws only Cancelled.
DiskModels findModels(const std::vector<LibraryFolder>& folders, const std::stop_token& stop = {});

struct CatalogueEntry {
    LibraryEntry model;  // its sizes are approximate, and its presence is always Absent
    std::string licence;
    std::string description;
    bool gated = false;
};

// Returns a list of chat models, smallest first. It reads no file and does not use the network.
std::vector<CatalogueEntry> modelCatalogue();

enum class HubAccess {
    Open,
    Gated,    // gated or private: an access token with read permission is needed
    Missing,  // missing or private
};

struct HubModel {
    HubAccess access = HubAccess::Open;
    std::string advice;                 // what the user can do, unless access is open
    std::vector<LibraryEntry> choices;  // its safetensors or adapter, then its GGUF files by size
    std::size_t preferred = 0;          // the index of the named choice, or else of the suggested one, if any
};

// `name` is a hub id, "ID:Q4_K_M" or an address on the hub. Only the preferred GGUF file has its header read, as that
// downloads some megabytes: look up another file's `source` to learn whether it is supported. Throws an Error, for
// example if the hub cannot be reached, or Cancelled.
HubModel lookUpModel(const std::string& name, const std::stop_token& stop = {});

}  // namespace kvscope
