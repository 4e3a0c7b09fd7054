#include "hub/model_files.h"

#include "error.h"
#include "files.h"
#include "platform/paths.h"
#include "support/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>

namespace kvscope::hub {
namespace {

constexpr const char* shardIndex = "model.safetensors.index.json";

std::set<std::string> shardsIn(const std::string& indexText) {
    const Json index = parseJson(indexText, shardIndex);
    const auto weightMap = index.find("weight_map");
    if (weightMap == index.end() || !weightMap->is_object() || weightMap->empty()) {
        throw Error("{} has no weight_map to name the shards. Choose another copy of the model.", shardIndex);
    }
    std::set<std::string> shards;
    for (const Json& shard : *weightMap) {
        const std::string name = shard.is_string() ? shard.get<std::string>() : "";
        if (!name.ends_with(".safetensors") || !staysInsideFolder(name)) {
            throw Error("{} names the shard {:.200}, which is no .safetensors file inside the model's folder. Choose "
                        "another copy of the model.",
                        shardIndex, shard.dump(-1, ' ', true));
        }
        shards.insert(name);
    }
    return shards;
}

// Returns the shards that these file names imply, up to and including the first one that is missing.
std::set<std::string> shardsNamedBy(const Listing& files) {
    std::optional<ShardName> series;
    for (const auto& file : files) {
        const auto shard = parseShardName(file.first);
        if (shard && series && (shard->start != series->start || shard->end != series->end)) {
            throw Error("{} and {} are shards of two checkpoints, and there is no {} to choose between them. Choose "
                        "another copy of the model.",
                        series->start + series->number + series->end, file.first, shardIndex);
        }
        series = series ? series : shard;
    }
    std::set<std::string> shards;
    if (!series) {
        return shards;
    }
    const bool startsAtZero = series->number.find_first_not_of('0') == std::string::npos;
    for (std::size_t number = startsAtZero ? 0 : 1; shards.size() < series->count; ++number) {
        const std::string name = series->with(number);
        shards.insert(name);
        if (!files.contains(name)) {
            break;
        }
    }
    return shards;
}

void askForSettings(const FileSource& source) {
    for (const char* optional : {"generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
                                 "added_tokens.json", "chat_template.jinja", "chat_template.json"}) {
        source.has(optional);
    }
    // These two templates are selected automatically, so they are fetched even from a server with no listing.
    const std::string templates = "additional_chat_templates";
    source.has(templates + "/default.jinja");
    source.has(templates + "/tool_use.jinja");
    for (const auto& file : source.list(templates)) {
        if (file.first.starts_with(templates + '/') && file.first.ends_with(".jinja")) {
            source.has(file.first);
        }
    }
}

std::optional<std::string> askForWholeModel(ModelFiles needed, const FileSource& source) {
    if (!source.has("config.json") && needed == ModelFiles::All) {
        return "config.json";
    }
    if (auto lacking = askForTokenizer(source.has)) {
        return lacking;
    }
    askForSettings(source);
    if (needed == ModelFiles::Tokenizer || source.has("model.safetensors")) {
        return std::nullopt;
    }
    const auto shards = source.has(shardIndex) ? shardsIn(source.textOf(shardIndex)) : shardsNamedBy(source.list(""));
    if (shards.empty()) {
        return fmt::format("model.safetensors or {}", shardIndex);
    }
    for (const std::string& shard : shards) {
        if (!source.has(shard)) {
            return shard;
        }
    }
    return std::nullopt;
}

}  // namespace

std::string ShardName::with(std::size_t otherNumber) const {
    return fmt::format("{}{:0{}}{}", start, otherNumber, number.size(), end);
}

std::optional<ShardName> parseShardName(const std::string& name) {
    constexpr std::string_view separator = "-of-";
    const std::size_t of = name.rfind(separator);
    const std::size_t dash = name.find_last_not_of("0123456789", of - 1);
    if (of == std::string::npos || dash >= of - 1 || name[dash] != '-' || name.find('/') != std::string::npos ||
        name.starts_with('.') || name.starts_with("adapter_model")) {
        return std::nullopt;
    }
    ShardName shard{name.substr(0, dash + 1), name.substr(dash + 1, of - dash - 1), name.substr(of)};
    const char* rest = std::from_chars(&name[of + separator.size()], name.data() + name.size(), shard.count).ptr;
    return shard.count > 0 && std::string_view(rest) == ".safetensors" ? std::optional(shard) : std::nullopt;
}

std::optional<std::string> askForTokenizer(const std::function<bool(const std::string& name)>& has) {
    if (has("tokenizer.json") || has("tokenizer.model") || (has("vocab.json") && has("merges.txt"))) {
        return std::nullopt;
    }
    return "tokenizer.json, tokenizer.model, or vocab.json with merges.txt";
}

bool hasModelWeights(const Listing& files) {
    return files.contains("model.safetensors") || files.contains(shardIndex) ||
           std::ranges::any_of(files, [](const auto& file) { return parseShardName(file.first).has_value(); });
}

std::optional<std::string> askForModelFiles(ModelFiles needed, const FileSource& source) {
    auto lacking = needed == ModelFiles::Adapter ? adapterConfigName : askForWholeModel(needed, source);
    if ((!lacking && source.has("config.json")) || !source.has(adapterConfigName)) {
        return lacking;
    }
    askForTokenizer(source.has);
    askForSettings(source);
    constexpr const char* weights = "adapter_model.safetensors";
    return needed == ModelFiles::Tokenizer || source.has(weights) ? std::nullopt : std::optional<std::string>(weights);
}

Error lackOf(const std::string& hubId, const std::string& lacking) {
    if (lacking == adapterConfigName) {
        return Error("{} has no {}. Choose a LoRA adapter that PEFT has saved.", hubId, lacking);
    }
    return Error("{} has no {}. Choose a copy with safetensors weights and a tokenizer, or with GGUF files: KVScope "
                 "reads no PyTorch .bin or ONNX files.",
                 hubId, lacking);
}

std::set<std::string> readSavedListing(const std::filesystem::path& file) {
    std::set<std::string> names;
    try {
        const Json listing = readOptionalJsonObject(file);
        if (const auto files = listing.find("files"); files != listing.end() && files->is_object()) {
            for (const auto& entry : files->items()) {
                names.insert(entry.key());
            }
        }
    } catch (const Error&) {
        return {};
    }
    return names;
}

Listing listFolder(const std::filesystem::path& folder, int depth) {
    Listing files;
    for (const std::filesystem::path& path : pathsIn(folder)) {
        const std::string name = toUtf8(path.filename());
        if (const auto sizeBytes = fileSizeOf(path)) {
            files[name] = *sizeBytes;
        } else if (std::error_code noFile; depth > 0 && !std::filesystem::is_symlink(path, noFile)) {
            for (const auto& inner : listFolder(path, depth - 1)) {
                files[fmt::format("{}/{}", name, inner.first)] = inner.second;
            }
        }
    }
    return files;
}

}  // namespace kvscope::hub
