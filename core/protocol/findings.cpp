#include "protocol/findings.h"

#include <fmt/core.h>

#include <algorithm>

namespace kvscope {
namespace {

// A GPU's prefill and decode paths round differently. The worst of thousands of slots differs by more than the residual
// stream does, while a slot that holds another token's data differs by about 1.
constexpr double roundedOutputDifference = 0.05;
constexpr double roundedSlotDifference = 0.25;

bool exceedsRounding(double difference, double rounding, const CacheCheck& check) {
    return difference > (check.isExact ? 0 : rounding);
}

std::string describeBadLayer(const CacheCheck& check, int layer) {
    const LayerDifference& bad = check.layers[layer];
    if (exceedsRounding(bad.state.value_or(0), roundedSlotDifference, check)) {
        return fmt::format("The cache is wrong in layer {}: its recurrent state after {} tokens differs from a "
                           "recomputation. Reload the model to empty it.",
                           layer, check.cachedTokens);
    }
    if (exceedsRounding(bad.slot, roundedSlotDifference, check)) {
        return fmt::format("The cache is wrong in layer {}: what it holds for position {} differs from a "
                           "recomputation. Reload the model to empty it.",
                           layer, bad.position);
    }
    return fmt::format("From layer {} on, this token comes out differently through the cache than with none, though "
                       "no single slot stands out.",
                       layer);
}

}  // namespace

std::optional<int> firstBadLayerOf(const CacheCheck& check) {
    for (int index = 0; index < std::ssize(check.layers); ++index) {
        const LayerDifference& layer = check.layers[index];
        if (exceedsRounding(layer.output, roundedOutputDifference, check) ||
            exceedsRounding(std::max(layer.slot, layer.state.value_or(0)), roundedSlotDifference, check)) {
            return index;
        }
    }
    return std::nullopt;
}

std::string verdictOf(const CacheCheck& check) {
    if (check.cachedTokens == 0) {
        return "There is nothing to check: the cache holds nothing that this token can go on from.";
    }
    if (check.firstBadLayer) {
        return describeBadLayer(check, *check.firstBadLayer);
    }
    const std::string sound = fmt::format("The cache is sound: every layer matches a recomputation {}.",
                                          check.isExact ? "bit for bit" : "to within the GPU's rounding");
    if (std::ranges::any_of(check.layers, [](const LayerDifference& layer) { return layer.state.has_value(); })) {
        return fmt::format("{} The check covers the first {} tokens and the recurrent state after them, which is the "
                           "nearest that is kept before this token. Later states were not checked.",
                           sound, check.cachedTokens);
    }
    return check.cachedTokens == check.position
               ? sound
               : fmt::format("{} Only positions below {} were still cached.", sound, check.cachedTokens);
}

}  // namespace kvscope
