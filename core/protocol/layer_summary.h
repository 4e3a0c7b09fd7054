// What each layer of a model remembers and routes to, for the parts of the program that never see the model itself.
#pragma once

#include "step.h"

#include <array>
#include <cstdint>
#include <string_view>

namespace kvscope {

enum class CacheKind : std::uint8_t {
    Full,       // pages of keys and values for every position
    Sliding,    // pages for a window of positions
    Recurrent,  // a state of fixed size, and no pages
    Shared,     // it reads the pages of an earlier layer
    None,       // it remembers nothing
};

// The names that files use, in the order of the enumerators.
inline constexpr std::array<std::string_view, 5> cacheKindNames{"full", "sliding", "recurrent", "shared", "none"};

inline std::string_view nameOf(CacheKind kind) {
    return cacheKindNames.at(static_cast<std::size_t>(kind));
}

constexpr bool attends(CacheKind kind) {
    return kind != CacheKind::Recurrent && kind != CacheKind::None;
}

// `layer` is a LayerSummary or a LayerRecord. One that has both pages and a state is named for its pages.
template <typename Layer>
CacheKind cacheKindOf(const Layer& layer) {
    if (!layer.attends) {
        return layer.stateBytes > 0 ? CacheKind::Recurrent : CacheKind::None;
    }
    return layer.source != noValue ? CacheKind::Shared : layer.windowTokens > 0 ? CacheKind::Sliding : CacheKind::Full;
}

struct LayerSummary {
    int windowTokens = 0;  // 0 unless it attends to a window
    bool attends = true;
    int source = noValue;          // the layer whose pages it reads in place of its own
    std::uint64_t stateBytes = 0;  // of its recurrent state
    int experts = 0;
    int repeatOf = noValue;  // in a loop's later passes, the layer that first ran with the same weights

    bool operator==(const LayerSummary&) const = default;
};

}  // namespace kvscope
