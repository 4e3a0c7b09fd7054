// Writes the config.json that a GGUF file's metadata stands for, so that each family is defined in one place.
#pragma once

#include "gguf/gguf_header.h"
#include "model/rope_config.h"
#include "model/spec.h"
#include "support/json_section.h"

#include <nlohmann/json.hpp>

namespace kvscope {

// One for each layer.
using LayerFlags = std::vector<bool>;

// What an architecture's RoPE is where the file does not say.
struct UsualRope {
    double theta = 1e4;
    const char* scaling = "linear";
    double factor = 0;
    int originalContextTokens = 0;  // 0 for the whole context
    bool roundsBlend = true;
};

// A `name` is a key without the architecture's prefix. A fallback that fails its check makes the key a required one.
class GgufTranslator {
public:
    // `tensors` holds the tensors of all parts, or only those of the first part for a summary.
    GgufTranslator(const GgufHeader& header, const GgufTensors& tensors);

    const std::string& architecture() const { return architecture_; }
    int layers() const { return layers_; }  // without the multi-token prediction layers, which come after them
    int predictionLayers() const { return predictionLayers_; }

    bool has(const char* name) const { return header_.contains(key(name)); }
    bool isList(const char* name) const { return header_.listSize(key(name)) > 0; }
    bool flag(const char* name, bool fallback) const { return header_.flag(key(name), fallback); }
    int whole(const char* name, int fallback, int least = 1, int most = maxConfigCount) const;
    double number(const char* name, double fallback, double least = 1e-9, double most = 1e15) const;
    [[noreturn]] void refuse(const char* name, std::string_view expected) const { header_.refuse(key(name), expected); }

    // The key holds a number for each layer, or one for all. An absent key gives `fallback` for all.
    std::vector<int> perLayer(const char* name, int fallback = 0) const;
    LayerFlags layersWith(const char* name) const;  // those whose number is not 0

    // The key holds either a sliding flag for each layer, or the period of the full-attention layers.
    LayerFlags slidingLayers(int usualPeriod) const;

    bool hasTensor(const std::string& name) const { return tensors_.contains(name); }

    // Returns "blk.N." + `name` for the first layer N that has it, or null. `among` may narrow the layers.
    const GgufTensor* layerTensor(const char* name, const LayerFlags& among = {}) const;

    Json& operator[](const char* configKey) { return config_[configKey]; }

    // Of a key that has a number for each layer, these copy the first that is not 0. readGgufSpec checks the others.
    // They refuse a key that has only zeros, unless `among` leaves no layer with a use for it.
    int copyWhole(const char* configKey, const char* name, int fallback = 0, const LayerFlags& among = {});
    void copyWholes(std::initializer_list<std::pair<const char*, const char*>> configKeysAndNames);

    void copyNumbers(std::initializer_list<std::pair<const char*, const char*>> configKeysAndNames);
    void copySoftCap(const char* name, double fallback = 0);
    void copyVocabulary();

    // The keys that Llama has, but for those of its MLP and its RoPE. Returns the size of a head.
    int copyShapes(int usualContextTokens = 0, double usualEpsilon = requiredNumber);

    // The value of `rope_parameters`, or of its part for the full layers. Call copyShapes first.
    Json rope(const UsualRope& usual, int rotatedDim) const;

    void setLayerTypes(const LayerFlags& flags, const char* typeIfSet, const char* typeOtherwise);

    // The family's checks name config.json's keys, so their errors are reworded with the GGUF keys that the user knows.
    ModelSpec parse() const;

private:
    std::string key(const char* name) const { return architecture_ + "." + name; }
    void addYarn(Json& rope, const UsualRope& usual) const;

    const GgufHeader& header_;
    const GgufTensors& tensors_;
    std::string architecture_;
    int layers_ = 0;
    int predictionLayers_ = 0;
    int contextTokens_ = 0;
    Json config_ = Json::object();
    std::map<std::string, std::string> origins_;  // for each config key, the GGUF key that it came from
};

}  // namespace kvscope
