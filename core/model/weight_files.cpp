#include "model/weight_files.h"

#include "error.h"
#include "files.h"
#include "hub/model_files.h"
#include "support/json.h"

#include <nlohmann/json.hpp>

#include <map>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

std::set<std::string> shardsListedIn(const fs::path& indexPath) {
    const Json index = readJsonFile(indexPath);
    const auto map = index.find("weight_map");
    if (map == index.end() || !map->is_object()) {
        throw Error("{} has no weight_map. Download the file again.", toUtf8(indexPath));
    }
    std::set<std::string> shards;
    for (const Json& shard : *map) {
        if (!shard.is_string() || shard.get_ref<const std::string&>().find_first_of("/\\:") != std::string::npos) {
            throw Error("{} lists the shard {}, which is not the name of a file in its folder.", toUtf8(indexPath),
                        shard.dump().substr(0, 200));
        }
        shards.insert(shard.get<std::string>());
    }
    for (const std::string& shard : shards) {
        if (!isPresent(indexPath.parent_path() / pathFromUtf8(shard))) {
            throw Error("{} is missing: it is one of the {} shards that {} lists. Download it into that folder.", shard,
                        shards.size(), toUtf8(indexPath));
        }
    }
    return shards;
}

// Empty if the folder has no shards.
std::set<std::string> unlistedShardsIn(const fs::path& folder) {
    std::map<std::string, std::set<std::string>> found;  // by the name of each checkpoint's first shard
    for (const fs::path& path : pathsIn(folder)) {
        const std::string name = toUtf8(path.filename());
        if (const auto shard = hub::parseShardName(name)) {
            found[shard->with(1)].insert(name);
        }
    }
    if (found.empty()) {
        return {};
    }
    const auto& [firstName, names] = *found.begin();
    const hub::ShardName series = *hub::parseShardName(firstName);
    if (found.size() > 1) {
        throw Error("{} has no model.safetensors.index.json, and holds the shards of more than one checkpoint: {} and "
                    "{}. Move those of the other out of it.",
                    toUtf8(folder), *names.begin(), *found.rbegin()->second.begin());
    }
    const std::size_t first = names.contains(series.with(0)) ? 0 : 1;
    for (std::size_t number = first; number - first < series.count; ++number) {
        if (!names.contains(series.with(number))) {
            throw Error("{} is missing: it is one of the {} shards of the model in {}. Download it into that folder.",
                        series.with(number), series.count, toUtf8(folder));
        }
    }
    return names;
}

}  // namespace

std::set<std::string> weightFilesIn(const fs::path& folder) {
    if (isPresent(folder / "model.safetensors")) {
        return {"model.safetensors"};
    }
    if (isPresent(folder / "model.safetensors.index.json")) {
        return shardsListedIn(folder / "model.safetensors.index.json");
    }
    if (std::set<std::string> shards = unlistedShardsIn(folder); !shards.empty()) {
        return shards;
    }
    for (const auto& [file, format] : {std::pair{"quantize_config.json", "GPTQ"}, {"quant_config.json", "AWQ"}}) {
        if (isPresent(folder / file)) {
            throw Error("{} is quantised with {}, as its {} shows, and KVScope does not run that. Use a GGUF, "
                        "bitsandbytes 4-bit or unquantised version of the model.",
                        toUtf8(folder), format, file);
        }
    }
    if (isPresent(folder / "pytorch_model.bin") || isPresent(folder / "pytorch_model.bin.index.json")) {
        throw Error("{} holds its weights as a PyTorch pickle (pytorch_model.bin), which can run code and is not "
                    "read. Get the safetensors version, or save it again with Transformers.",
                    toUtf8(folder));
    }
    throw Error("{} has neither model.safetensors nor model.safetensors.index.json. Download the model's weights "
                "into it.",
                toUtf8(folder));
}

}  // namespace kvscope
