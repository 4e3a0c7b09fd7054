// Which of a repository's files KVScope needs. The cache and the server are held against this one rule.
#pragma once

#include "error.h"
#include "hub/hub.h"
#include "hub/hub_name.h"

#include <functional>
#include <map>
#include <optional>
#include <set>

namespace kvscope::hub {

inline constexpr const char* adapterConfigName = "adapter_config.json";

using Listing = std::map<std::string, std::uint64_t>;  // each file's size, by its name with "/" after each folder

// The parts of a name such as model-00002-of-00003.safetensors.
struct ShardName {
    std::string start;   // "model-"
    std::string number;  // "00002"
    std::string end;     // "-of-00003.safetensors"
    std::size_t count = 0;

    std::string with(std::size_t otherNumber) const;
};

// Empty for any other file, for an adapter's shard, and for the hidden twin that macOS leaves on other systems' disks.
std::optional<ShardName> parseShardName(const std::string& name);

struct FileSource {
    std::function<bool(const std::string& name)> has;
    std::function<std::string(const std::string& name)> textOf;  // a file that it has
    // For the files whose names cannot be guessed: at least those in this folder ("" is the top), if it can tell.
    std::function<Listing(const std::string& folder)> list;
};

// Returns what the source lacks for a tokenizer, having asked for the files of the first form that it has.
std::optional<std::string> askForTokenizer(const std::function<bool(const std::string& name)>& has);

// Whether any of these is a safetensors model's weights or their index, as opposed to an adapter's.
bool hasModelWeights(const Listing& files);

// Asks the source for each file of a safetensors model, else for each of an adapter, and for no other. Returns what it
// lacks of those that are indispensable. Throws an Error for a shard index that is malformed or that points outside the
// model's folder.
std::optional<std::string> askForModelFiles(ModelFiles needed, const FileSource& source);

// The error for a repository of which askForModelFiles said so.
Error lackOf(const std::string& hubId, const std::string& lacking);

// The names in the listing of a repository that Python's huggingface_hub saves. Empty if there is none to be read.
std::set<std::string> readSavedListing(const std::filesystem::path& file);

// The regular files, and links to them, down to `depth` folders below this one. What cannot be read is left out.
Listing listFolder(const std::filesystem::path& folder, int depth);

}  // namespace kvscope::hub
