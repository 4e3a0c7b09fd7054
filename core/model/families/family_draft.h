// The steps that the families' readers share, on the way from a config.json to a ModelSpec.
#pragma once

#include "model/rope_config.h"

#include <functional>

namespace kvscope::model_families {

// With these limits, a product of a count of heads, layers or blocks and a width fits an int, as does a sum of a few.
inline constexpr int maxHeads = 1024;
inline constexpr int maxWidth = 1 << 20;

enum class LayerType { Full, Sliding, Recurrent };

// Gives a layer's type if the config has no `layer_types`.
using LayerRule = std::function<LayerType(int layer)>;

// What `layer_types` calls each type, or null for a type that the family lacks.
struct LayerTypeNames {
    const char* full = "full_attention";
    const char* sliding = "sliding_attention";
    const char* recurrent = nullptr;
};

// A model that is being read. It has one block of each kind, which `withLayers` copies into the layers.
struct FamilyDraft {
    ModelSpec model;          // `layers` has the right size
    AttentionSpec attention;  // of a full layer
    DenseSpec dense;
    int windowTokens = 0;  // of a sliding layer; 0 if the config has no window in use
    RopeSpec slidingRope;
    decltype(LayerSpec::mixer) recurrent = NoBlock{};
    LayerTypeNames typeNames;
};

// The sizes that a family's class in Transformers falls back on.
struct DefaultShapes {
    int vocabulary = 0;
    int hidden = 4096;
    int width = 0;  // of the dense block
    int layers = 32;
    int heads = 32;
    int kvHeads = 0;  // 0 for as many as `heads`
    int headDim = 0;  // 0 for hidden / heads
    int contextTokens = 0;
    double normEpsilon = 1e-6;
    bool tiedEmbeddings = false;
};

// Reads the sizes under the keys of Llama and its descendants.
FamilyDraft readShapes(const JsonSection& config, std::string family, const DefaultShapes& defaults);

// Reads a count of KV heads, which must divide `heads`, and a head's size.
int readKvHeads(const JsonSection& config, const char* key, int fallback, int heads);
int readHeadDim(const JsonSection& config, const char* key, int fallback);

// For a setting with two spellings. Returns `preferred` if the config has that key, and otherwise `other`.
const char* keyOf(const JsonSection& config, const char* preferred, const char* other);

Activation readActivation(const JsonSection& config, const char* key, const std::string& fallback);
void requireSilu(const JsonSection& config, const char* key);
void requireFlag(const JsonSection& config, const char* key, bool needed, std::string_view reason);
void readAttentionBias(const JsonSection& config, FamilyDraft& draft, bool fallback = false);
float readScale(const JsonSection& config, const char* key, double fallback);
int readTaps(const JsonSection& config, const char* key, int fallback);

// For a window and a soft cap, an absent key means the default, and null means none.
int readWindow(const JsonSection& config, int fallback);
float readSoftCap(const JsonSection& config, const char* key, double fallback);

// For the families that slide only where `layer_types` asks for it. Without that key, the window means nothing.
int readOptionalWindow(const JsonSection& config);

// The count of experts under `key`, and how many of them a token is routed to. A fallback of 0 makes its key required.
Routing readRouting(const JsonSection& config, const char* key, int experts, int chosen,
                    const char* chosenKey = "num_experts_per_tok");

// The section that describes RoPE, or else `fallback`, which must outlive the result.
std::optional<JsonSection> ropeParametersOf(const JsonSection& config, const Json* fallback = nullptr);

// Both types of layer have the same RoPE, unless the config gives one for each.
RopeSpec readRopeOf(const JsonSection& config, LayerType type, const RopeDefaults& defaults, const ModelSpec& model,
                    int headDim);
void readRotations(const JsonSection& config, FamilyDraft& draft, const RopeDefaults& defaults = {});

std::vector<LayerType> readLayerTypes(const JsonSection& config, int count, const LayerTypeNames& names,
                                      const LayerRule& rule, const char* key = "layer_types");
LayerType alwaysFull(int layer);
LayerRule slidesEverywhere(const FamilyDraft& draft);    // if there is a window
LayerRule fullEvery(int period, LayerType betweenThem);  // the last layer of each period is full

ModelSpec withLayers(const JsonSection& config, FamilyDraft draft, const LayerRule& rule = alwaysFull);

}  // namespace kvscope::model_families
