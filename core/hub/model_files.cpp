#include "hub/model_files.h"

#include "error.h"
#include "files.h"
#include "platform/paths.h"
#include "support/json.h"

#include <nlohmann/json.hpp>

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

bool askForTokenizer(const FileSource& source) {
    return source.has("tokenizer.json") || source.has("tokenizer.model");
}

void askForSettings(const FileSource& source) {
    for (const char* optional : {"generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
                                 "added_tokens.json", "chat_template.jinja", "chat_template.json"}) {
        source.has(optional);
    }
}

std::optional<std::string> askForWholeModel(ModelFiles needed, const FileSource& source) {
    if (!source.has("config.json") && needed == ModelFiles::All) {
        return "config.json";
    }
    if (!askForTokenizer(source)) {
        return "tokenizer.json or tokenizer.model";
    }
    askForSettings(source);
    if (needed == ModelFiles::Tokenizer || source.has("model.safetensors")) {
        return std::nullopt;
    }
    if (!source.has(shardIndex)) {
        return fmt::format("model.safetensors or {}", shardIndex);
    }
    for (const std::string& shard : shardsIn(source.textOf(shardIndex))) {
        if (!source.has(shard)) {
            return shard;
        }
    }
    return std::nullopt;
}

}  // namespace

std::optional<std::string> askForModelFiles(ModelFiles needed, const FileSource& source) {
    auto lacking = needed == ModelFiles::Adapter ? adapterConfigName : askForWholeModel(needed, source);
    if ((!lacking && source.has("config.json")) || !source.has(adapterConfigName)) {
        return lacking;
    }
    askForTokenizer(source);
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
    std::error_code failure;
    for (std::filesystem::directory_iterator entry(folder, failure), end; !failure && entry != end;
         entry.increment(failure)) {
        const std::string name = toUtf8(entry->path().filename());
        if (const auto sizeBytes = fileSizeOf(entry->path())) {
            files[name] = *sizeBytes;
        } else if (std::error_code noFile; depth > 0 && !entry->is_symlink(noFile)) {
            for (const auto& inner : listFolder(entry->path(), depth - 1)) {
                files[fmt::format("{}/{}", name, inner.first)] = inner.second;
            }
        }
    }
    return files;
}

}  // namespace kvscope::hub
