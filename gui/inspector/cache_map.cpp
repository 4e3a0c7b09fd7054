#include "inspector/cache_map.h"

#include "common/wording.h"
#include "inspector/cache_terms.h"
#include "widgets/widgets.h"

#include <QPaintEvent>
#include <QPainter>
#include <QScrollBar>

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

constexpr int tallestRow = 32;
constexpr int mostListedRuns = 6;
constexpr int foldSignWidth = 14;
constexpr int symbolReach = 8;  // how near the mouse must be to a state's symbol to point at it

// A triangle that points down if the fold is open, and to the right if it is closed.
void paintFoldSign(QPainter& painter, QPointF centre, bool isOpen) {
    const QPolygonF sign({QPointF(-2.5, -4), QPointF(-2.5, 4), QPointF(3.5, 0)});
    painter.save();
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setPen(Qt::NoPen);
    painter.setBrush(theme().muted);
    painter.drawPolygon(QTransform::fromTranslate(centre.x(), centre.y()).rotate(isOpen ? 90 : 0).map(sign));
    painter.restore();
}

}  // namespace

CacheMap::CacheMap() {
    setAccessibleName("KV cache by layer and position");
    connect(this, &PositionView::rowClicked, this, &CacheMap::toggleFold);
}

void CacheMap::setStep(SharedStepRecord record, int contextTokens, const std::vector<LayerSummary>& model) {
    record_ = std::move(record);
    contextTokens_ = contextTokens;
    isScripts_ = false;
    if (model != model_) {
        model_ = model;
        openFolds_.clear();
        emptyLayers_.clear();
        std::ranges::transform(model, std::back_inserter(emptyLayers_), emptyRecordOf);
    }
    arrange();
}

// The axis ends soon after the largest capacity, unless some layer can grow.
void CacheMap::setScriptStep(SharedStepRecord record) {
    record_ = std::move(record);
    isScripts_ = true;
    model_.clear();
    emptyLayers_.clear();
    contextTokens_ = 0;
    for (const LayerRecord& layer : layers()) {
        const bool isFixed = layer.slots > 0 && layer.windowTokens == 0;
        contextTokens_ =
            std::max(contextTokens_, isFixed ? layer.slots + layer.slots / 8 + 2 : steadyAxisLength(layer.last + 1));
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

std::optional<int> CacheMap::faultRow() const {
    return fault_ && fault_->layer ? rows_.rowOf(*fault_->layer) : std::nullopt;
}

void CacheMap::scrollToFault() {
    if (const std::optional<int> row = faultRow()) {
        verticalScrollBar()->setValue(*row * rowHeight() - verticalScrollBar()->pageStep() / 2);
    }
}

void CacheMap::toggleFold(int index) {
    if (const CacheRow row = rows_.rows[index]; row.role != CacheRow::Role::Layer) {
        if (openFolds_.erase(row.layer) == 0) {
            openFolds_.insert(row.layer);
        }
        arrange();
        Q_EMIT pointed();  // the pointed row may now be another layer's
    }
}

void CacheMap::resizeEvent(QResizeEvent* /*event*/) {
    arrange();
    scrollToFault();
}

void CacheMap::arrange() {
    rows_ = {layers(), std::span(devices_).first(deviceOf(0).isEmpty() ? 0 : devices_.size()), openFolds_,
             fault_ ? fault_->layer : std::nullopt};
    const auto rows = static_cast<int>(rows_.rows.size());
    const QFontMetrics small(scaledFont(font(), 0.85));
    const bool isRoomy = (height() - 2 * small.height() - 8) / std::max(1, rows) > small.height() + 4;
    texts().setFont(scaledFont(font(), isRoomy ? 0.92 : 0.85));
    const auto widthOf = [this](const QString& text) { return qRound(texts().widthOf(text)); };
    const QString fullest = isScripts_ ? "888 Length" : countText(contextTokens_) + " / " + countText(contextTokens_);
    Columns& at = columns_;
    at.deviceRight = width() - margin - 2;
    at.bytesRight = at.deviceRight - (deviceOf(0).isEmpty() ? 0 : widthOf("cuda:8") + labelGap + 2);
    at.occupancyRight = at.bytesRight - widthOf("888.8 MiB") - labelGap;
    at.hasFigures = !isZoomed();

    const int head = record_ && rows > 0 ? record_->position : -1;
    const int needed = std::max(head, fault_ ? fault_->position : 0) + 1;
    setTrack(margin + foldSignWidth + widthOf(QString("×%1").arg(layers().size())) + 2 * labelGap,
             at.hasFigures ? at.occupancyRight - widthOf(fullest) - 2 * labelGap : at.deviceRight - labelGap,
             {0, std::max(isScripts_ ? contextTokens_ : std::min(steadyAxisLength(needed), contextTokens_), needed)},
             head);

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
        if (rows_.rows[index].role != CacheRow::Role::Heading) {
            paintRow(painter, index);
        }
    }
    paintBorders(painter, !isScripts_);
    if (record_ && isOnTrack(xOf(record_->position + 1))) {
        painter.fillRect(qRound(xOf(record_->position + 1)), axisHeight(), 2, rowsBottom() - axisHeight(),
                         theme().text);
    }
    for (int index = rows.begin; index < rows.end; ++index) {  // these lie over the borders and the write head
        rows_.rows[index].role == CacheRow::Role::Heading ? paintFoldName(painter, index) : paintStates(painter, index);
    }
    paintFrame(painter);
    paintHeadings(painter);
    if (record_) {
        paintWriteHead(painter);
    }
    if (fault_) {
        paintFault(painter);
    }
}

void CacheMap::paintFoldName(QPainter& painter, int index) const {
    const CacheRow& heading = rows_.rows[index];
    const std::vector<int>& fold = rows_.folds[heading.fold];
    const LayerRecord& layer = layers()[heading.layer];
    const int line = std::min(rowHeight(), QFontMetrics(texts().font()).height() + 4);
    painter.fillRect(0, rowTop(index), viewport()->width(), rowHeight(), theme().window);
    QRectF area(margin + foldSignWidth, rowTop(index + 1) - line, 0, line);  // it stays close to the rows that it names
    if (fold.size() > 1) {
        paintFoldSign(painter, {margin + 4.0, area.center().y()}, openFolds_.contains(heading.layer));
    }
    const QString name = nameOfLayers(layer, std::ssize(fold));
    painter.setPen(theme().text);
    texts().draw(painter, area, Qt::AlignLeft, name);

    const QString total = !isScripts_              ? bytesText(layer.bytes * fold.size())
                          : layer.windowTokens > 0 ? "window " + countText(layer.windowTokens)
                                                   : "";
    area.setRight(columns_.bytesRight);
    if (columns_.hasFigures) {
        texts().draw(painter, area, Qt::AlignRight, total);
    }
    area.adjust(texts().widthOf(name) + labelGap, 0, -texts().widthOf(total) - labelGap, 0);
    const auto checkpoints = record_ && layer.stateBytes > 0 ? record_->checkpoints.size() : 0;
    const QString saved = checkpoints > 0 ? countText(static_cast<qint64>(checkpoints), "checkpoint") + ", " +
                                                bytesText(layer.stateBytes * fold.size() * checkpoints) + " more"
                                          : "";
    QString details;
    for (int runs = 0; runs <= mostListedRuns; ++runs) {  // as many of the layers are listed as there is room for
        const QString longer = dotted({runs > 1 ? 'L' + QString::fromStdString(layerListText(fold, runs)) : "", saved});
        details = texts().widthOf(longer) <= area.width() ? longer : details;
    }
    painter.setPen(theme().muted);
    texts().draw(painter, area, Qt::AlignLeft, details);
}

QRectF CacheMap::barOf(int index, PositionRange positions) const {
    const int gap = std::max(2, rowHeight() / 5);
    return areaOf(positions, rowTop(index) + std::floor(gap / 2.0), rowHeight() - gap);
}

void CacheMap::paintRow(QPainter& painter, int index) const {
    const Columns& at = columns_;
    const CacheRow& shown = rows_.rows[index];
    const LayerRecord& layer = layers()[shown.layer];
    const QRectF row(0, rowTop(index), viewport()->width(), rowHeight());
    if (shown.role == CacheRow::Role::Layer && fault_ && fault_->layer == shown.layer) {
        painter.fillRect(row, blend(theme().danger, theme().window, 0.3F));
    }
    paintContents(painter, index);

    const auto write = [&](int left, int right, Qt::Alignment alignment, const QColor& color, const QString& text) {
        painter.setPen(color);
        texts().draw(painter, QRectF(left, row.top(), right - left, row.height()), alignment, text);
    };
    const bool isFolded = shown.role == CacheRow::Role::Folded;
    write(margin + foldSignWidth, trackLeft(), Qt::AlignLeft, isFolded ? theme().muted : theme().text,
          isFolded ? QString("×%1").arg(rows_.folds[shown.fold].size()) : QString("L%1").arg(shown.layer));
    if (layer.kind() == CacheKind::Shared) {  // the words go in the borrowed span, or beside it if it is too short
        const QString source = QString("reads L%1").arg(layer.source);
        const QRectF span = barOf(index, {layer.first, layer.last + 1});
        const bool fitsBefore = span.left() - trackLeft() >= texts().widthOf(source) + labelGap;
        const bool fitsInside = span.width() >= texts().widthOf(source) + labelGap;
        const double left = fitsInside   ? span.left()
                            : fitsBefore ? span.left() - texts().widthOf(source) - labelGap
                                         : span.right();
        write(std::max(trackLeft(), qRound(left)) + labelGap / 2, trackRight(), Qt::AlignLeft, theme().text, source);
    }
    if (!at.hasFigures) {
        return;
    }
    if (isScripts_) {
        write(trackRight(), at.occupancyRight, Qt::AlignRight, theme().text, countText(layer.last + 1));
        write(at.occupancyRight, at.bytesRight, Qt::AlignRight, layer.slots > 0 ? theme().text : theme().muted,
              layer.slots > 0 ? countText(layer.slots) : "grows");
        return;
    }
    const int capacity = layer.windowTokens > 0 ? layer.windowTokens : contextTokens_;
    write(trackRight(), at.occupancyRight, Qt::AlignRight, theme().text,
          layer.attends          ? countText(layer.last + 1 - layer.first) + " / " + countText(capacity)
          : layer.stateBytes > 0 ? "fixed size"
                                 : "");
    write(at.occupancyRight, at.bytesRight, Qt::AlignRight, theme().muted, bytesText(layer.bytes));
    const QString device = deviceOf(shown.layer);
    write(at.bytesRight, at.deviceRight, Qt::AlignRight, device == "cpu" ? theme().muted : theme().text, device);
}

// Only a layer with pages of its own gets a track to fill. A recurrent one gets a thread for its symbols.
void CacheMap::paintContents(QPainter& painter, int index) const {
    const LayerRecord& layer = layers()[rows_.rows[index].layer];
    const bool hasEnd = isScripts_ && layer.slots > 0 && layer.windowTokens == 0;
    const QRectF track = barOf(index, hasEnd ? PositionRange{0, layer.slots} : positionsInView());
    if (layer.kind() == CacheKind::Full || layer.kind() == CacheKind::Sliding) {
        painter.fillRect(track, theme().raised);
    }
    if (!record_) {
        return;
    }
    if (const QRectF past = barOf(index, {0, record_->position + 1});
        layer.kind() == CacheKind::Recurrent && !past.isEmpty()) {
        painter.setPen(QPen(theme().muted, 1, Qt::DotLine));
        painter.drawLine(QLineF(past.left(), past.center().y(), past.right(), past.center().y()));
    }
    for (const CacheSpan& span : spansOf(*record_, layer)) {
        if (const QRectF bar = barOf(index, span.range); !bar.isEmpty()) {
            paintSpan(painter, bar, span.kind);
        }
    }
    if (const QRectF window = barOf(index, {layer.first, layer.last + 1});
        layer.kind() == CacheKind::Sliding && !window.isEmpty()) {
        painter.setPen(theme().text);
        painter.drawRect(window.adjusted(0, 0, 0, -1));
    }
}

// The symbols stand on the border after the last token that the state has taken in.
void CacheMap::paintStates(QPainter& painter, int index) const {
    const LayerRecord& layer = layers()[rows_.rows[index].layer];
    if (!record_ || layer.stateBytes == 0) {
        return;
    }
    const double side = std::min(rowHeight() - 1, layer.attends ? 13 : 20);  // beside pages, it must not hide them
    const auto paintAt = [&](int length, SpanKind kind) {
        if (const double x = xOf(length); isOnTrack(x)) {
            paintSpan(painter, QRectF(x + 1 - side / 2, rowTop(index) + (rowHeight() - side) / 2, side, side), kind);
        }
    };
    paintAt(record_->position + 1, SpanKind::State);
    double free = 0;
    for (const int length : record_->checkpoints) {
        if (xOf(length) >= free) {
            paintAt(length, SpanKind::SavedState);
            free = xOf(length) + 2;
        }
    }
}

void CacheMap::paintHeadings(QPainter& painter) const {
    painter.setPen(theme().muted);
    writeOnAxis(painter, margin, Qt::AlignLeft, "Layer");
    if (!columns_.hasFigures) {
        return;
    }
    writeOnAxis(painter, columns_.occupancyRight, Qt::AlignRight, isScripts_ ? "Length" : "In view");
    writeOnAxis(painter, columns_.bytesRight, Qt::AlignRight, isScripts_ ? "Capacity" : "Memory");
    writeOnAxis(painter, columns_.deviceRight, Qt::AlignRight, deviceOf(0).isEmpty() ? "" : "Device");
}

void CacheMap::paintWriteHead(QPainter& painter) const {
    const int x = qRound(xOf(record_->position + 1));
    if (!isOnTrack(x)) {
        return;
    }
    painter.fillRect(x, axisHeight() - 4, 2, 4, theme().text);
    if (!fault_) {  // a fault's label replaces the write head's
        paintFlag(painter, x, 1, theme().text,
                  record_->position < 0 ? "empty" : "write head " + countText(record_->position));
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
    const std::optional<int> row = faultRow();
    const int top = rowTop(row.value_or(0));
    const int bottom = rowTop(row ? *row + 1 : static_cast<int>(rows_.rows.size()));
    const QRect rows(0, axisHeight(), viewport()->width(), rowsBottom() - axisHeight());
    painter.fillRect(QRect(left, top, width, bottom - top) & rows, theme().danger);
    const int middle = left + width / 2;
    painter.setPen(QPen(theme().danger, 1, Qt::DotLine));
    painter.drawLine(middle, axisHeight() - 4, middle, std::max(top, axisHeight()));
    QString label = fault_->layer ? QString("fault: layer %1, ").arg(*fault_->layer) : QString("fault: ");
    label += (fault_->isSlot ? "slot " : "position ") + countText(fault_->position);
    paintFlag(painter, middle, 0.5, theme().danger, label);
}

QString CacheMap::describeRow(const CacheRow& row) const {
    const std::vector<int>& fold = rows_.folds[row.fold];
    const bool isOne = row.role == CacheRow::Role::Layer || fold.size() == 1;
    QString text = isOne ? QString("Layer %1: ").arg(row.layer)
                         : QString("Each of the layers %1: ").arg(QString::fromStdString(layerListText(fold, 24)));
    text += isScripts_ ? describeScriptLayer(layers()[row.layer]) : describeLayer(layers()[row.layer], record_.get());
    if (isOne && model_.size() == layers().size() && model_[row.layer].repeatOf != noValue) {
        text +=
            QString("\nRuns the weights of layer %1 again, with a cache of its own").arg(model_[row.layer].repeatOf);
    }
    if (const QString device = deviceOf(row.layer); !device.isEmpty()) {
        text += "\nRuns on " + device;
    }
    return isOne ? text
                 : text + (openFolds_.contains(row.layer) ? "\nClick to fold them" : "\nClick to see each layer");
}

QString CacheMap::describe(QPoint point) const {
    if (!layers().empty() && point.y() < axisHeight()) {
        if (isScripts_) {
            return "The axis counts the slots of the script’s cache, with any padding.\n"
                   "“Length” is how many tokens the layer has been given, also those that a window has dropped.";
        }
        return "The axis counts token positions, and the write head is the last one stored.\n“In view” is how many "
               "positions the layer attends to, out of its window or the context.\nCtrl and the wheel zoom in to pages "
               "and slots. Pointing at a slot gives its token, its page and the lengths (norms) of its keys and "
               "values.";
    }
    const int index = rowAt(point.y()).value_or(-1);
    if (index < 0) {
        return {};
    }
    const CacheRow& row = rows_.rows[index];
    const LayerRecord& layer = layers()[row.layer];
    QString text = describeRow(row);
    if (!record_ || row.role == CacheRow::Role::Heading) {
        return text;
    }
    const auto isPointedAt = [&](int length) { return std::abs(xOf(length) - point.x()) <= symbolReach; };
    const auto checkpoint = std::ranges::find_if(record_->checkpoints, isPointedAt);
    if (layer.stateBytes > 0 && (checkpoint != record_->checkpoints.end() || isPointedAt(record_->position + 1))) {
        const bool isSaved = checkpoint != record_->checkpoints.end();
        const Term term = termFor(isSaved ? SpanKind::SavedState : SpanKind::State);
        return text +
               QString("\n\nAfter %1: %2\n%3")
                   .arg(countText(isSaved ? *checkpoint : record_->position + 1, "token"), term.name, term.meaning);
    }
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
