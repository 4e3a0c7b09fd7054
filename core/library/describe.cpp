#include "library/describe.h"

#include "files.h"
#include "gguf/gguf_file.h"
#include "layers/kv_cache.h"
#include "library/fit.h"
#include "model/adapter_config.h"
#include "model/config_types.h"
#include "model/gguf_model.h"
#include "model/quantisation_config.h"
#include "model/safetensors.h"
#include "support/json_section.h"
#include "text/tokenizer/gguf_tokenizer.h"
#include "utf8.h"
#include "weight_types.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>

namespace kvscope {

const char* nameOf(ModelFormat format) {
    switch (format) {
    case ModelFormat::Safetensors: return "Safetensors";
    case ModelFormat::Gguf: return "GGUF";
    default: return "LoRA adapter";
    }
}

namespace library {
namespace {

namespace fs = std::filesystem;

// Parts that leave no room for the other weights were sized by a wrong type, so their shares are unknown.
void setShares(LibraryEntry& entry, double expertBytes, double tableBytes) {
    const auto loadedBytes = static_cast<double>(entry.sizeBytes + entry.growthBytes);
    const bool isPossible = expertBytes + tableBytes < loadedBytes;
    entry.sparseParts.expertShare = isPossible ? expertBytes / loadedBytes : 0;
    entry.sparseParts.tableShare = isPossible ? tableBytes / loadedBytes : 0;
}

void readSizes(LibraryEntry& entry, const SafetensorsSizes& sizes) {
    entry.copiedBytes = sizes.copiedBytes;
    entry.growthBytes = sizes.copiedBytes - std::min(sizes.copiedBytes, sizes.replacedBytes);
    if (!sizes.scaledType.empty()) {
        entry.weightType = sizes.scaledType;
    }
    setShares(entry, static_cast<double>(sizes.expertBytes), static_cast<double>(sizes.tableBytes));
}

// Most models have no sparse parts, and a search of the disk is quicker for not counting their weights.
void readSpec(LibraryEntry& entry, const ModelSpec& spec, const std::function<ModelOutline()>& outline) {
    constexpr int judgedTokens = 4096;
    const int tokens = std::min(judgedTokens, spec.maxContextTokens);
    entry.family = spec.family;
    entry.cacheBytes = cacheBytesFor(spec, {.contextTokens = tokens}, gpuChunkTokens, tokens);
    if (routesPerTokenOf(spec) > 0 || spec.layerInputWidth > 0) {
        readSparseParts(entry, outline());
    }
}

std::string weightTypeIn(const JsonSection& config) {
    if (std::string name = quantisationNameOf(config); !name.empty()) {
        return name;
    }
    const std::optional<WeightType> type = namedFloatTypeOf(config);
    return type ? factsOf(*type).name : "";
}

LibraryEntry onDisk(LibraryEntry entry, const fs::path& path) {
    entry.source = toUtf8(path);
    entry.path = path;
    entry.presence = Presence::Whole;
    return entry;
}

}  // namespace

void judge(LibraryEntry& entry, const std::function<void()>& checks) {
    try {
        checks();
        entry.support = Support::Yes;
    } catch (const Cancelled&) {
        throw;
    } catch (const std::exception& error) {  // of any kind, because one strange file must not end a whole search
        entry.support = Support::No;
        entry.reason = error.what();
    }
}

void readSparseParts(LibraryEntry& entry, const ModelOutline& outline) {
    std::uint64_t expertBytes = 0;
    for (std::size_t layer = 0; layer < outline.spec.layers.size(); ++layer) {
        if (const ExpertsSpec* experts = outline.spec.layers[layer].experts()) {
            const std::vector<std::uint64_t>& pieces = outline.weights.expertPieces[layer];
            expertBytes = std::accumulate(pieces.begin(), pieces.end(), expertBytes);
            entry.sparseParts.experts = experts->routing.experts;
            entry.sparseParts.chosenExperts = experts->routing.chosen;
        }
    }
    setShares(entry, static_cast<double>(expertBytes), static_cast<double>(outline.weights.layerInputTableBytes));
}

void readConfig(LibraryEntry& entry, const Json& config, const std::string& source) {
    const JsonSection root(config, source);
    entry.family = root.text("model_type");
    entry.weightType = weightTypeIn(root);
    readSpec(entry, parseModelSpec(config, source), [&] { return outlineFromConfig(config, source); });
}

void readAdapterConfig(LibraryEntry& entry, const Json& config, const std::string& source) {
    const JsonSection root(config, source);
    entry.baseModel = root.text("base_model_name_or_path");
    if (root.text("peft_type", "LORA") != "LORA") {
        root.refuse("peft_type", "LORA");
    }
}

void readHeader(LibraryEntry& entry, const GgufHeader& header) {
    entry.family = header.text("general.architecture");
    const GgufSummary summary = summariseGguf(header);
    readSpec(entry, summary.spec, [&] { return outlineFromGguf({&header, 1}); });
    // The type in the file name is more specific than the header's, as with Q4_K_L and UD-Q4_K_XL.
    if (entry.weightType.empty()) {
        entry.weightType = summary.weightType;
    }
    if (!hasGgufTokenizer(header)) {
        throw Error("{} holds no tokenizer. Choose another copy of the model.", header.source());
    }
}

LibraryEntry entryForFiles(const hub::Listing& files) {
    if (const auto whole = files.find("model.safetensors"); whole != files.end()) {
        return {.sizeBytes = whole->second};
    }
    if (files.contains(hub::adapterConfigName) && !hub::hasModelWeights(files)) {
        const auto weights = files.find(adapterWeightsName);
        return {.format = ModelFormat::Adapter, .sizeBytes = weights != files.end() ? weights->second : 0};
    }
    LibraryEntry entry;
    for (const auto& [name, sizeBytes] : files) {
        // Mistral's repositories hold the weights a second time, as consolidated.safetensors.
        const bool isShard = name.ends_with(".safetensors") && name.find('/') == std::string::npos &&
                             !name.starts_with("consolidated") && name != adapterWeightsName;
        entry.sizeBytes += isShard ? sizeBytes : 0;
    }
    return entry;
}

LibraryEntry entryForVariant(const std::string& hubId, const hub::GgufVariant& variant) {
    const std::string name = hub::HubName{hubId, variant.label}.text();
    return {.name = name,
            .source = name,
            .format = ModelFormat::Gguf,
            .weightType = variant.type,
            .sizeBytes = variant.sizeBytes};
}

std::optional<LibraryEntry> describeFolder(const fs::path& folder, const hub::Listing& files) {
    LibraryEntry entry = onDisk(entryForFiles(files), folder);
    if (entry.format == ModelFormat::Adapter) {
        judge(entry, [&] {
            const fs::path config = folder / hub::adapterConfigName;
            readAdapterConfig(entry, readJsonFile(config), toUtf8(config));
            const AdapterConfig checked(folder);
            if (!files.contains(adapterWeightsName)) {
                throw hub::lackOf(toUtf8(folder), adapterWeightsName);
            }
        });
        return entry;
    }
    const bool hasPickle = files.contains("pytorch_model.bin") || files.contains("pytorch_model.bin.index.json");
    if (!files.contains("config.json") || (entry.sizeBytes == 0 && !hasPickle)) {
        return std::nullopt;
    }
    bool namesAFamily = true;  // an image model's components also have these files, but name no family
    judge(entry, [&] {
        const Json config = readConfigJson(folder / "config.json");
        namesAFamily = config.contains("model_type");
        readConfig(entry, config, toUtf8(folder / "config.json"));
        readSizes(entry, measureSafetensors(folder));
        if (const auto lacking = hub::askForTokenizer([&](const std::string& name) { return files.contains(name); })) {
            throw hub::lackOf(toUtf8(folder), *lacking);
        }
    });
    return namesAFamily ? std::optional(entry) : std::nullopt;
}

std::optional<LibraryEntry> describeGguf(const fs::path& file, std::uint64_t sizeBytes) {
    LibraryEntry entry = onDisk(
        {.format = ModelFormat::Gguf, .weightType = hub::ggufTypeOf(toUtf8(file.filename())), .sizeBytes = sizeBytes},
        file);
    judge(entry, [&] {
        readHeader(entry, GgufFile(file).header);
        openGguf(file);
    });
    const bool isVisionProjector = entry.family == "clip";
    return isVisionProjector ? std::nullopt : std::optional(entry);
}

std::string tidied(std::string text) {
    constexpr std::size_t longestBytes = 2000;
    text.resize(std::min(text.size(), longestBytes));
    std::ranges::replace_if(text, [](unsigned char character) { return character < ' '; }, ' ');
    return replaceInvalidUtf8(text, [](char) { return "?"; });
}

void tidyText(LibraryEntry& entry) {
    for (std::string* text : {&entry.name, &entry.weightType, &entry.family, &entry.baseModel, &entry.reason}) {
        *text = tidied(*text);
    }
}

}  // namespace library
}  // namespace kvscope
