// The shapes and the words with which the inspector shows what a layer holds.
#pragma once

#include "common/wording.h"
#include "state/cache_spans.h"

#include <array>
#include <span>

class QPainter;
class QRectF;

namespace kvscope {

// The two lines of the legend. A borrowed span needs no entry, since it says what it is.
inline constexpr std::array spanKinds = {SpanKind::Reused, SpanKind::Prompt, SpanKind::Generated, SpanKind::LeftWindow,
                                         SpanKind::Checkpoint};
inline constexpr std::array stateKinds = {SpanKind::State, SpanKind::SavedState};

Term termFor(SpanKind kind);

// A state and its checkpoints are symbols in the middle of `area`, and the other kinds fill it.
void paintSpan(QPainter& painter, const QRectF& area, SpanKind kind);

// The symbol of a recurrent state's checkpoint. It is hollow once the checkpoint has been released.
void paintCheckpoint(QPainter& painter, const QRectF& area, bool isHeld);

// "18 recurrent layers", "4 layers sharing the cache of layer 14"
QString nameOfLayers(const LayerRecord& layer, qint64 count);

// Says in a few lines what kind of layer this is. With a `step`, it adds what the layer holds after it.
QString describeLayer(const LayerRecord& layer, const StepRecord* step);

QString describeScriptLayer(const LayerRecord& layer);

// "after 48 and 256 tokens"
QString checkpointsText(std::span<const int> lengths);

}  // namespace kvscope
