#include "inspector/cache_map.h"

#include "widgets/widgets.h"

#include <QPaintEvent>
#include <QPainter>
#include <QScrollBar>

#include <cmath>

namespace kvscope {
namespace {

constexpr int tallestRow = 44;

QString kindText(const LayerRecord& layer) {
    return layer.windowTokens > 0 ? "sliding" : "full";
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
    });
    return terms.at(static_cast<std::size_t>(kind));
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
    }
}

CacheMap::CacheMap() {
    setAccessibleName("KV cache by layer and position");
}

void CacheMap::setStep(SharedStepRecord record, int contextTokens, const std::vector<LayerSummary>& model) {
    record_ = std::move(record);
    contextTokens_ = contextTokens;
    emptyLayers_.clear();
    for (const LayerSummary& layer : model) {
        emptyLayers_.push_back(emptyRecordOf(layer));
    }
    arrange();
}

void CacheMap::setDevices(std::vector<std::string> layerDevices) {
    if (layerDevices != devices_) {
        devices_ = std::move(layerDevices);
        arrange();
    }
}

QString CacheMap::deviceOf(int layer) const {
    constexpr int longest = 8;
    return devices_.size() == layers().size() && layer < std::ssize(devices_) ? shortened(devices_[layer], longest)
                                                                              : "";
}

void CacheMap::markFault(const std::optional<CacheMark>& mark) {
    if (mark != fault_) {
        fault_ = mark;
        arrange();
        scrollToFault();
        if (fault_) {
            reveal(fault_->position);
        }
    }
}

void CacheMap::scrollToFault() {
    if (fault_ && fault_->layer) {
        verticalScrollBar()->setValue(*fault_->layer * rowHeight() - verticalScrollBar()->pageStep() / 2);
    }
}

void CacheMap::resizeEvent(QResizeEvent* /*event*/) {
    arrange();
    scrollToFault();
}

void CacheMap::arrange() {
    const auto rows = static_cast<int>(layers().size());
    const QFontMetrics small(scaledFont(font(), 0.85));
    const bool isRoomy = (height() - 2 * small.height() - 8) / std::max(1, rows) > small.height() + 4;
    texts().setFont(scaledFont(font(), isRoomy ? 0.92 : 0.85));
    const auto widthOf = [this](const QString& text) { return qRound(texts().widthOf(text)); };
    const QString fullest = countText(contextTokens_) + " / " + countText(contextTokens_);
    Columns& at = columns_;
    at.kindLeft = margin + widthOf(QString("L%1").arg(rows)) + labelGap;
    at.deviceRight = width() - margin - 2;
    at.bytesRight = at.deviceRight - (deviceOf(0).isEmpty() ? 0 : widthOf("cuda:8") + labelGap + 2);
    at.occupancyRight = at.bytesRight - widthOf("888.8 MiB") - labelGap;
    at.hasFigures = !isZoomed();

    const int head = record_ && rows > 0 ? record_->position : -1;
    const int needed = std::max(head, fault_ ? fault_->position : 0) + 1;
    setTrack(at.kindLeft + widthOf("sliding") + labelGap,
             at.hasFigures ? at.occupancyRight - widthOf(fullest) - 2 * labelGap : at.deviceRight - labelGap,
             {0, std::max(std::min(steadyAxisLength(needed), contextTokens_), needed)}, head);

    // Rows shrink to fit, down to the height of a line of digits. Below that, the view scrolls.
    setRows(rows, std::clamp(roomForRows() / std::max(1, rows), std::min(small.ascent() + 1, tallestRow), tallestRow));
}

void CacheMap::paintEvent(QPaintEvent* event) {
    QPainter painter(viewport());
    painter.fillRect(event->rect(), theme().window);
    if (layers().empty()) {
        paintPlaceholder(painter, viewport()->rect(), 40, placeholder_);
        return;
    }
    const PositionRange rows = rowsInView();
    for (int index = rows.begin; index < rows.end; ++index) {
        paintRow(painter, index);
    }
    paintBorders(painter, true);
    paintFrame(painter);
    paintHeadings(painter);
    if (record_) {
        paintWriteHead(painter);
    }
    if (fault_) {
        paintFault(painter);
    }
}

void CacheMap::paintRow(QPainter& painter, int index) const {
    const Columns& at = columns_;
    const LayerRecord& layer = layers()[index];
    const int gap = std::max(2, rowHeight() / 4);
    const QRectF row(0, rowTop(index), viewport()->width(), rowHeight());
    const auto barOf = [&](PositionRange positions) {
        return areaOf(positions, row.top() + std::floor(gap / 2.0), row.height() - gap);
    };
    const bool isFaulted = fault_ && fault_->layer == index;
    if (isFaulted) {
        painter.fillRect(row, blend(theme().danger, theme().window, 0.3F));
    }
    painter.fillRect(barOf(positionsInView()),
                     isFaulted ? blend(theme().danger, theme().raised, 0.15F) : theme().raised);
    if (record_) {
        for (const CacheSpan& span : spansOf(*record_, layer)) {
            if (const QRectF bar = barOf(span.range); !bar.isEmpty()) {
                paintSpan(painter, bar, span.kind);
            }
        }
        if (const QRectF window = barOf({layer.first, layer.last + 1}); layer.windowTokens > 0 && !window.isEmpty()) {
            painter.setPen(theme().text);
            painter.drawRect(window.adjusted(0, 0, 0, -1));
        }
    }

    const auto write = [&](int left, int right, Qt::Alignment alignment, const QColor& color, const QString& text) {
        painter.setPen(color);
        texts().draw(painter, QRectF(left, row.top(), right - left, row.height()), alignment, text);
    };
    const int capacity = layer.windowTokens > 0 ? layer.windowTokens : contextTokens_;
    write(margin, at.kindLeft, Qt::AlignLeft, theme().text, QString("L%1").arg(index));
    write(at.kindLeft, trackLeft(), Qt::AlignLeft, theme().muted, kindText(layer));
    if (!at.hasFigures) {
        return;
    }
    write(trackRight(), at.occupancyRight, Qt::AlignRight, theme().text,
          countText(layer.last + 1 - layer.first) + " / " + countText(capacity));
    write(at.occupancyRight, at.bytesRight, Qt::AlignRight, theme().muted, bytesText(layer.bytes));
    const QString device = deviceOf(index);
    write(at.bytesRight, at.deviceRight, Qt::AlignRight, device == "cpu" ? theme().muted : theme().text, device);
    if (index > 0 && device != deviceOf(index - 1)) {
        painter.fillRect(QRectF(margin, row.top() - 0.5, at.deviceRight - margin, 1), theme().muted);
    }
}

void CacheMap::paintHeadings(QPainter& painter) const {
    painter.setPen(theme().muted);
    writeOnAxis(painter, margin, Qt::AlignLeft, "Layer");
    if (!columns_.hasFigures) {
        return;
    }
    writeOnAxis(painter, columns_.occupancyRight, Qt::AlignRight, "In view");
    writeOnAxis(painter, columns_.bytesRight, Qt::AlignRight, "Memory");
    writeOnAxis(painter, columns_.deviceRight, Qt::AlignRight, deviceOf(0).isEmpty() ? "" : "Device");
}

void CacheMap::paintWriteHead(QPainter& painter) const {
    const int x = qRound(xOf(record_->position + 1));
    if (!isOnTrack(x)) {
        return;
    }
    painter.fillRect(x, axisHeight() - 4, 2, rowsBottom() - axisHeight() + 4, theme().text);
    if (!fault_) {  // a fault's label replaces the write head's
        paintFlag(painter, x, 1, theme().text, "write head " + countText(record_->position));
    }
}

// Draws a triangle above the axis, with its tip `tipOffset` from `x`, and a label on whichever side has room.
void CacheMap::paintFlag(QPainter& painter, int x, double tipOffset, const QColor& color, const QString& label) const {
    if (!readout().isEmpty()) {
        return;
    }
    const QFontMetrics metrics(texts().font());
    const int labelWidth = metrics.horizontalAdvance(label);
    const bool fitsAfter = x + labelGap + labelWidth <= columns_.deviceRight;
    painter.setPen(color);
    painter.drawText(fitsAfter ? x + labelGap : x - labelGap - labelWidth, metrics.ascent(), label);
    const QPointF tip(x + tipOffset, metrics.height() / 2.0 + 4);
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setPen(Qt::NoPen);
    painter.setBrush(color);
    painter.drawPolygon(QPolygonF({tip + QPointF(-4, -7), tip + QPointF(4, -7), tip}));
}

void CacheMap::paintFault(QPainter& painter) const {
    const QRect slot = areaOf({fault_->position, fault_->position + 1}, 0, 1).toRect();
    if (slot.isEmpty()) {
        return;
    }
    const int left = slot.left();
    const int width = std::max(4, slot.width());
    const int top = rowTop(fault_->layer.value_or(0));
    const int bottom = rowTop(fault_->layer ? *fault_->layer + 1 : static_cast<int>(layers().size()));
    const QRect rows(0, axisHeight(), viewport()->width(), rowsBottom() - axisHeight());
    painter.fillRect(QRect(left, top, width, bottom - top) & rows, theme().danger);
    const int middle = left + width / 2;
    painter.setPen(QPen(theme().danger, 1, Qt::DotLine));
    painter.drawLine(middle, axisHeight() - 4, middle, std::max(top, axisHeight()));
    QString label = fault_->layer ? QString("fault: layer %1, ").arg(*fault_->layer) : QString("fault: ");
    label += (fault_->isSlot ? "slot " : "position ") + countText(fault_->position);
    paintFlag(painter, middle, 0.5, theme().danger, label);
}

QString CacheMap::describe(QPoint point) const {
    if (!layers().empty() && point.y() < axisHeight()) {
        return "The axis counts token positions, and the write head is the last one stored.\n“In view” is how many "
               "positions the layer attends to, out of its window or the context.\nCtrl and the wheel zoom in to pages "
               "and slots. Pointing at a slot gives its token, its page and the lengths (norms) of its keys and "
               "values.";
    }
    const int index = rowAt(point.y()).value_or(-1);
    if (index < 0) {
        return {};
    }
    const LayerRecord& layer = layers()[index];
    QString text = QString("Layer %1: ").arg(index);
    text += layer.windowTokens > 0 ? "sliding window of " + countText(layer.windowTokens, "token") : "full attention";
    if (const QString device = deviceOf(index); !device.isEmpty()) {
        text += ", on " + device;
    }
    if (!record_) {
        return text;
    }
    text +=
        QString("\nAttends to positions %1 to %2\nHolds %3 in %4")
            .arg(countText(layer.first), countText(layer.last), countText(layer.slots, "slot"), bytesText(layer.bytes));
    for (const CacheSpan& span : spansOf(*record_, layer)) {
        if (isOnTrack(point.x()) && xOf(span.range.begin) <= point.x() && point.x() < xOf(span.range.end)) {
            text += QString("\n\nPositions %1 to %2: %3\n%4")
                        .arg(countText(span.range.begin), countText(span.range.end - 1), termFor(span.kind).name,
                             termFor(span.kind).meaning);
        }
    }
    return text;
}

}  // namespace kvscope
