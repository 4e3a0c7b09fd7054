// Fills in a library entry from a config or a header, by the same readers that would load the model.
#pragma once

#include "gguf/gguf_header.h"
#include "hub/model_cache.h"
#include "library/library.h"
#include "model/model_outline.h"
#include "support/json.h"

namespace kvscope::library {

inline constexpr const char* adapterWeightsName = "adapter_model.safetensors";

// Runs the checks. What they throw, but for Cancelled, becomes the reason why the entry is not supported.
void judge(LibraryEntry& entry, const std::function<void()>& checks);

// These three throw an Error for what cannot be run, once they have filled in what they can.
void readConfig(LibraryEntry& entry, const Json& config, const std::string& source);
void readAdapterConfig(LibraryEntry& entry, const Json& config, const std::string& source);
void readHeader(LibraryEntry& entry, const GgufHeader& header);

// Sets the shares of the experts and the per-layer embeddings. The entry must have its size.
void readSparseParts(LibraryEntry& entry, const ModelOutline& outline);

// The format and the size of the safetensors model, else the adapter, among a folder's or a repository's files.
LibraryEntry entryForFiles(const hub::Listing& files);

// For a variant of this repository.
LibraryEntry entryForVariant(const std::string& hubId, const hub::GgufVariant& variant);

// Their presence is Whole and their source is the path. They are empty for what is no model of any kind.
std::optional<LibraryEntry> describeFolder(const std::filesystem::path& folder, const hub::Listing& files);
std::optional<LibraryEntry> describeGguf(const std::filesystem::path& file, std::uint64_t sizeBytes);

// Makes its text valid UTF-8 on one line, and of a bounded length.
void tidyText(LibraryEntry& entry);
std::string tidied(std::string text);

}  // namespace kvscope::library
