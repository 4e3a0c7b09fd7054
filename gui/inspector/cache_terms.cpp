#include "inspector/cache_terms.h"

#include "widgets/theme.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

void paintState(QPainter& painter, const QRectF& area) {
    const double side = std::min(area.width(), area.height());
    painter.save();
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setPen(theme().window);
    painter.setBrush(theme().success);
    painter.drawRoundedRect(QRectF(area.center() - QPointF(side, side) / 2, QSizeF(side, side)), side / 5, side / 5);
    painter.restore();
}

QString attentionText(const LayerRecord& layer) {
    return layer.windowTokens > 0 ? "sliding window of " + countText(layer.windowTokens, "token") : "full attention";
}

}  // namespace

Term termFor(SpanKind kind) {
    // In the order of SpanKind.
    static constexpr auto terms = std::to_array<Term>({
        {"reused", "Keys and values from earlier turns, which were not computed again."},
        {"prompt", "Computed from the prompt for this answer."},
        {"generated", "Tokens of this answer, fed back in one at a time."},
        {"left the window", "Too far back for a sliding layer to see. The memory has been given back."},
        {"checkpoint",
         "Outside the window but still in memory: kept to make regenerating cheap, or sharing a page with the "
         "window, or because the cache mode is Full."},
        {"borrowed", "The layer stores nothing, and attends to the keys and values of an earlier layer."},
        {"recurrent state",
         "A summary of every token so far. Its size never changes, and no token can be taken out of it."},
        {"checkpoint of the state",
         "A copy of the state as it was at this position. A retry or an edit recomputes from the last one before it."},
    });
    return terms.at(static_cast<std::size_t>(kind));
}

void paintCheckpoint(QPainter& painter, const QRectF& area, bool isHeld) {
    const double reach = std::min({area.width(), area.height(), 14.0}) / 2;
    const QPointF centre = area.center();
    painter.save();
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setPen(isHeld ? theme().window : theme().checkpoint);
    painter.setBrush(isHeld ? theme().checkpoint : theme().window);
    painter.drawPolygon(QPolygonF({centre - QPointF(reach, 0), centre - QPointF(0, reach), centre + QPointF(reach, 0),
                                   centre + QPointF(0, reach)}));
    painter.restore();
}

void paintSpan(QPainter& painter, const QRectF& area, SpanKind kind) {
    const Theme& colors = theme();
    switch (kind) {
    case SpanKind::Reused: painter.fillRect(area, colors.reused); break;
    case SpanKind::Prompt: painter.fillRect(area, colors.prompt); break;
    case SpanKind::Generated: painter.fillRect(area, colors.generated); break;
    case SpanKind::LeftWindow:
        painter.fillRect(area, colors.raised);
        painter.fillRect(area, QBrush(blend(colors.muted, colors.raised, 0.6F), Qt::BDiagPattern));
        break;
    case SpanKind::Checkpoint: {
        const double inset = std::round(area.height() / 4);
        painter.fillRect(area, colors.raised);
        painter.fillRect(area.adjusted(0, inset, 0, -inset), colors.checkpoint);
        break;
    }
    case SpanKind::Borrowed:
        painter.fillRect(area, blend(colors.reused, colors.window, 0.14F));
        painter.setPen(QPen(colors.reused, 1, Qt::DashLine));
        painter.drawRect(area.adjusted(0, 0, -1, -1));
        break;
    case SpanKind::State: paintState(painter, area); break;
    case SpanKind::SavedState: paintCheckpoint(painter, area, true); break;
    }
}

QString nameOfLayers(const LayerRecord& layer, qint64 count) {
    const QString withState = layer.stateBytes > 0 ? " with a state" : "";
    switch (layer.kind()) {
    case CacheKind::Full: return countText(count, "full layer") + withState;
    case CacheKind::Sliding: return countText(count, "sliding layer") + withState;
    case CacheKind::Recurrent: return countText(count, "recurrent layer");
    case CacheKind::Shared:
        return countText(count, "layer") + QString(" sharing the cache of layer %1").arg(layer.source);
    case CacheKind::None: break;
    }
    return countText(count, "layer") + " with no cache";
}

QString checkpointsText(std::span<const int> lengths) {
    constexpr std::size_t mostListed = 12;
    QStringList numbers;
    for (const int length : lengths.last(std::min(lengths.size(), mostListed))) {
        numbers << countText(length);
    }
    const QString last = numbers.takeLast();
    return QString(lengths.size() > mostListed ? "after … " : "after ") +
           (numbers.isEmpty() ? last : numbers.join(", ") + " and " + last) + " tokens";
}

QString describeScriptLayer(const LayerRecord& layer) {
    return attentionText(layer) + "\nHas been given " + countText(layer.last + 1, "token") +
           (layer.slots > 0 ? ", and has " + countText(layer.slots, "slot") : "");
}

QString describeLayer(const LayerRecord& layer, const StepRecord* step) {
    if (layer.kind() == CacheKind::None) {
        return "no cache\nIt works on each token alone, and remembers nothing.";
    }
    QStringList lines{layer.attends ? attentionText(layer) : "recurrent\nIt has no keys, values or attention."};
    if (layer.source != noValue) {
        lines << QString("Reads the keys and values of layer %1, and stores none").arg(layer.source);
    }
    if (step != nullptr && layer.attends) {
        lines << QString("Attends to positions %1 to %2").arg(countText(layer.first), countText(layer.last));
    }
    if (step != nullptr && layer.slots > 0) {
        lines << QString("Holds %1 in %2")
                     .arg(countText(layer.slots, "slot"),
                          bytesText(layer.bytes - std::min(layer.bytes, layer.stateBytes)));
    }
    if (layer.stateBytes > 0) {
        lines << "Keeps a state of " + bytesText(layer.stateBytes) + ", however long the text is";
    }
    if (step != nullptr && layer.stateBytes > 0) {
        lines << (step->checkpoints.empty() ? "No checkpoint is kept"
                                            : "Checkpoints of the same size " + checkpointsText(step->checkpoints));
    }
    return lines.join('\n');
}

}  // namespace kvscope
