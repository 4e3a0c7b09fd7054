#include "library/describe.h"

#include "files.h"
#include "gguf/gguf_file.h"
#include "layers/kv_cache.h"
#include "model/adapter_config.h"
#include "model/gguf_model.h"
#include "model/gguf_tensors.h"
#include "model/quantisation_config.h"
#include "model/safetensors.h"
#include "plain_text.h"
#include "support/json_section.h"
#include "text/tokenizer/gguf_tokenizer.h"
#include "utf8.h"
#include "weight_types.h"

#include <nlohmann/json.hpp>

#include <algorithm>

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

// The bytes that one weight takes, on average.
struct WeightSizes {
    double ofExperts = 0;
    double ofTable = 0;
};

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

void readSparseParts(LibraryEntry& entry, const ModelSpec& spec, const WeightSizes& sizes) {
    SparseParts& parts = entry.sparseParts;
    double expertWeights = 0;
    for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
        if (const ExpertsSpec* experts = spec.layers[layer].experts();
            experts != nullptr && spec.loop.passOf(layer) == 0) {
            const int columns = experts->latentWidth > 0 ? experts->latentWidth : spec.hidden;
            expertWeights += (experts->gated ? 3.0 : 2.0) * experts->routing.experts * experts->width * columns;
            parts.experts = experts->routing.experts;
            parts.chosenExperts = experts->routing.chosen;
        }
    }
    const auto tableWeights = static_cast<double>(spec.layers.size()) * spec.vocabulary * spec.layerInputWidth;
    setShares(entry, expertWeights * sizes.ofExperts, tableWeights * sizes.ofTable);
}

// A quantised checkpoint leaves its tables as they were. Each four-bit format has about half a bit of scales.
WeightSizes weightSizesFor(std::string_view weightType) {
    const double plain = weightType == "F32" ? 4 : 2;
    const bool isPlain = isOneOf(weightType, {"", "F32", "F16", "BF16"});
    return {.ofExperts = isPlain                 ? plain
                         : weightType == "FP8"   ? 1
                         : weightType == "MXFP4" ? 4.25 / 8
                                                 : 4.5 / 8,
            .ofTable = plain};
}

// Returns 0 if no tensor has this ending to its name, as in a split model whose first file holds only the metadata.
double bytesPerWeightOf(const GgufHeader& header, std::string_view ending) {
    double bytes = 0;
    double weights = 0;
    for (const auto& [name, tensor] : header.tensors()) {
        if (name.ends_with(ending) && !isBundledGgufTensor(name)) {
            bytes += static_cast<double>(weightBytes(weightTypeOf(name, tensor, header.source()), tensor.elements));
            weights += static_cast<double>(tensor.elements);
        }
    }
    return weights > 0 ? bytes / weights : 0;
}

void readSpec(LibraryEntry& entry, const ModelSpec& spec, const WeightSizes& sizes) {
    constexpr int judgedTokens = 4096;
    constexpr int largestChunkTokens = 512;
    const int tokens = std::min(judgedTokens, spec.maxContextTokens);
    entry.family = spec.family;
    entry.cacheBytes = cacheBytesFor(spec, {.contextTokens = tokens}, largestChunkTokens, tokens);
    readSparseParts(entry, spec, sizes);
}

std::string weightTypeIn(const JsonSection& config) {
    if (std::string name = quantisationNameOf(config); !name.empty()) {
        return name;
    }
    const std::string type = config.text("dtype", config.text("torch_dtype"));
    return type == "bfloat16" ? "BF16" : type == "float16" ? "F16" : type == "float32" ? "F32" : "";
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

void readConfig(LibraryEntry& entry, const Json& config, const std::string& source) {
    const JsonSection root(config, source);
    entry.family = root.text("model_type");
    if (entry.weightType.empty()) {
        entry.weightType = weightTypeIn(root);
    }
    readSpec(entry, parseModelSpec(config, source), weightSizesFor(entry.weightType));
}

void readModelOptConfig(LibraryEntry& entry, const Json& config, const std::string& source) {
    if (const auto settings = config.find("quantization"); settings != config.end() && settings->is_object()) {
        const Json asInConfig = {{"quantization_config", *settings}};
        entry.weightType = quantisationNameOf(JsonSection(asInConfig, source));
    }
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
    readSpec(entry, summary.spec,
             {bytesPerWeightOf(header, "_exps.weight"), bytesPerWeightOf(header, "per_layer_token_embd.weight")});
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
