// Divides a layer's positions into spans by their state in the KV cache. This file uses no widgets.
#pragma once

#include "protocol/step_record.h"

#include <algorithm>

namespace kvscope {

// A recurrent state covers no positions, so `State` and `SavedState` are drawn as symbols and are never spans.
enum class SpanKind { Reused, Prompt, Generated, LeftWindow, Checkpoint, Borrowed, State, SavedState };

struct CacheSpan {
    SpanKind kind = SpanKind::Prompt;
    PositionRange range;

    bool operator==(const CacheSpan&) const = default;
};

// The place of a fault in the KV cache. `layer` is empty if the fault came before the first layer or after the last.
struct CacheMark {
    std::optional<int> layer;
    int position = 0;
    bool isSlot = false;  // `position` is the slot that was accessed, not the position being computed

    bool operator==(const CacheMark&) const = default;
};

// Returns spans that cover the positions from 0 to the write head, in order and without overlap. A sharing layer
// has only the span that it reads, and a layer that does not attend has none.
inline std::vector<CacheSpan> spansOf(const StepRecord& step, const LayerRecord& layer) {
    if (!layer.attends) {
        return {};
    }
    if (layer.source != noValue) {
        return {{.kind = SpanKind::Borrowed, .range = {.begin = layer.first, .end = layer.last + 1}}};
    }
    std::vector<CacheSpan> spans;
    int covered = 0;
    const auto extend = [&](SpanKind kind, int end, int limit) {
        end = std::min(end, limit);
        if (end > covered) {
            spans.push_back({.kind = kind, .range = {.begin = covered, .end = end}});
            covered = end;
        }
    };
    for (const PositionRange& held : layer.held) {
        extend(SpanKind::LeftWindow, held.begin, layer.first);
        extend(SpanKind::Checkpoint, held.end, layer.first);
    }
    const int end = layer.last + 1;
    extend(SpanKind::LeftWindow, layer.first, end);
    extend(SpanKind::Reused, step.cachedTokens, end);
    extend(SpanKind::Prompt, step.promptTokens, end);
    extend(SpanKind::Generated, end, end);
    return spans;
}

// Whether the layer's row can have this kind in it, which then belongs in the legend.
inline bool canShow(const LayerRecord& layer, SpanKind kind) {
    switch (kind) {
    case SpanKind::LeftWindow:
    case SpanKind::Checkpoint: return layer.kind() == CacheKind::Sliding;
    case SpanKind::State:
    case SpanKind::SavedState: return layer.stateBytes > 0;
    default: return layer.attends;
    }
}

}  // namespace kvscope
