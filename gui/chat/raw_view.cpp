#include "chat/raw_view.h"

#include "chat/chat_overlay.h"
#include "common/wording.h"
#include "protocol/findings.h"
#include "state/selection.h"
#include "widgets/widgets.h"

#include <QKeyEvent>
#include <QPainter>
#include <QScrollBar>
#include <QToolTip>

#include <cmath>

namespace kvscope {
namespace {

constexpr int rawMargin = 20;
constexpr int rawCellGap = 3;
constexpr int rawCellPadding = 5;

// In the order of TokenKind.
constexpr std::array<Term, 4> rawKinds{{
    {"special", "A special token, which marks the chat’s structure"},
    {"template", "Text that the chat template added"},
    {"message", "Text of a message"},
    {"generated", "Generated in this answer"},
}};

// The token kinds differ in outline as well as in colour.
void paintRawGround(QPainter& painter, const QRectF& area, RawView::TokenKind kind) {
    using enum RawView::TokenKind;
    painter.setPen(kind == Special    ? QPen(theme().accent, 1.5)
                   : kind == Template ? QPen(blend(theme().muted, theme().surface, 0.6F), 1, Qt::DashLine)
                                      : QPen(Qt::NoPen));
    painter.setBrush(kind == Special    ? blend(theme().accent, theme().surface, 0.14F)
                     : kind == Template ? theme().surface
                                        : blend(theme().raised, theme().surface, 0.8F));
    painter.drawRect(kind == Special || kind == Template ? area.adjusted(0.5, 0.5, -0.5, -0.5) : area);
    if (kind == Generated) {
        painter.fillRect(area.adjusted(0, area.height() - 2, 0, 0), theme().generated);
    }
}

RawView::TokenKind rawKindOf(const Selection& selection, const AnswerContext& context, int position) {
    using enum RawView::TokenKind;
    if (const std::optional<TokenRef> token = context.answerTokenAt(position)) {
        const Turn& turn = selection.shown().turns()[token->turn];
        return turn.finish == Finish::Eos && token->token + 1 == std::ssize(turn.tokens) ? Special : Generated;
    }
    const PromptToken& token = context.prompt().at(position);
    return token.isSpecial ? Special : token.message == PromptToken::fromTemplate ? Template : Message;
}

}  // namespace

RawView::RawView(Selection& selection, const ChatOverlay& overlay) : selection_(selection), overlay_(overlay) {
    setObjectName("rawView");
    setAccessibleName("Raw tokens");
    setFrameShape(QFrame::NoFrame);
    setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    viewport()->setAttribute(Qt::WA_OpaquePaintEvent);
    connect(&selection, &Selection::inspectedStepChanged, this, &RawView::refresh);
    connect(&selection, &Selection::changed, this, &RawView::revealSelection);
    connect(&overlay, &ChatOverlay::layersChanged, viewport(), qOverload<>(&QWidget::update));
}

// After another model has been loaded no answer is live, but the last one's tokens are still known.
std::optional<AnswerContext> RawView::context() const {
    const std::optional<AnswerContext> inspected = selection_.inspectedContext();
    const std::vector<Turn>& turns = selection_.shown().turns();
    return inspected || selection_.hasSelection() ? inspected
                                                  : AnswerContext::of(turns, static_cast<int>(turns.size()) - 1);
}

int RawView::tokenCount() const {
    const std::optional<AnswerContext> shown = context();
    return shown ? shown->size() : 0;
}

RawView::TokenKind RawView::kindAt(int position) const {
    return rawKindOf(selection_, *context(), position);
}

std::optional<int> RawView::selectedPosition() const {
    return selection_.hasSelection() ? selection_.inspectedPosition() : std::nullopt;
}

std::optional<float> RawView::probabilityAt(const AnswerContext& context, int position) const {
    if (const std::optional<TokenRef> token = context.answerTokenAt(position)) {
        const SharedStepRecord& step = selection_.shown().turns()[token->turn].tokens[token->token].record;
        const bool isScored = step && step->generated && !std::isnan(step->generated->chosen.probability);
        return isScored ? std::optional(step->generated->chosen.probability) : std::nullopt;
    }
    const Prediction* prediction = overlay_.predictionOf(position);
    return prediction != nullptr ? std::optional(prediction->actual->probability) : std::nullopt;
}

QString RawView::describe(int position) const {
    const AnswerContext shown = *context();
    const std::optional<float> probability = probabilityAt(shown, position);
    const TokenId id = shown.idAt(position);
    return QString("“%1”\n%2\n%3")
        .arg(visibleToken(shown.labelAt(position)),
             dotted({"position " + countText(position), id < 0 ? "" : QString("id %1").arg(id),
                     probability ? QString("probability %1%").arg(100.0 * *probability, 0, 'g', 3) : ""}),
             rawKinds.at(static_cast<std::size_t>(kindAt(position))).meaning);
}

QRect RawView::cellRect(int position) const {
    const QPoint corner(rawMargin + position % columns_ * cellSize_.width(),
                        keyHeight_ + position / columns_ * cellSize_.height() - verticalScrollBar()->value());
    return {corner, cellSize_ - QSize(rawCellGap, rawCellGap)};
}

std::optional<int> RawView::positionAt(QPoint point) const {
    const int row = (point.y() + verticalScrollBar()->value() - keyHeight_) / cellSize_.height();
    const int position = row * columns_ + (point.x() - rawMargin) / cellSize_.width();
    const bool isThere = point.y() >= keyHeight_ && position >= 0 && position < tokenCount();
    return isThere && cellRect(position).contains(point) ? std::optional(position) : std::nullopt;
}

void RawView::refresh() {
    if (!isVisible()) {
        return;
    }
    labels_.setFont(codeFont(font()));
    numbers_.setFont(scaledFont(font(), 0.78));
    const QFontMetrics labelMetrics(labels_.font());
    const int narrowest = labelMetrics.horizontalAdvance("<|im_start|>") + 2 * rawCellPadding + rawCellGap + 2;
    const int room = width() - 2 * rawMargin + rawCellGap;
    columns_ = std::max(1, room / narrowest);
    const QSize size(room / columns_, labelMetrics.height() + QFontMetrics(numbers_.font()).height() + 6 + rawCellGap);
    if (std::exchange(cellSize_, size) != size) {
        fittedLabels_.clear();
    }
    keyHeight_ = 2 * QFontMetrics(numbers_.font()).height() + 14;

    QScrollBar* bar = verticalScrollBar();
    const bool follows = bar->value() == bar->maximum() && !selection_.hasSelection();
    const int rows = (tokenCount() + columns_ - 1) / columns_;
    bar->setSingleStep(cellSize_.height());
    bar->setPageStep(viewport()->height() - keyHeight_);
    bar->setMaximum(std::max(0, keyHeight_ + rows * cellSize_.height() - viewport()->height()));
    bar->setValue(follows ? bar->maximum() : bar->value());
    viewport()->update();
}

void RawView::revealSelection() {
    refresh();
    if (const std::optional<int> position = isVisible() ? selectedPosition() : std::nullopt) {
        const QRect cell = cellRect(*position);
        const int overshoot = std::min(cell.top() - keyHeight_, 0) + std::max(cell.bottom() - viewport()->height(), 0);
        verticalScrollBar()->setValue(verticalScrollBar()->value() + overshoot);
        setAccessibleDescription(describe(*position));
    }
}

void RawView::paintEvent(QPaintEvent* event) {
    QPainter painter(viewport());
    painter.fillRect(event->rect(), theme().surface);
    const std::optional<AnswerContext> shown = context();
    if (!shown) {
        const ModelSummary* model = selection_.inspectedModel();
        paintPlaceholder(
            painter, viewport()->rect(), 40,
            model != nullptr && !model->remoteAddress.empty()
                ? "A remote engine does not show its prompt’s tokens.\n\nComplete has it go on with your text as it "
                  "is, with no template."
                : "The exact tokens that the model sees, template and all, appear here with its next answer.\n\n"
                  "Complete has it go on with your text as it is, with no template.");
        return;
    }
    const int scroll = verticalScrollBar()->value();
    const int end = ((scroll + viewport()->height() - keyHeight_) / cellSize_.height() + 1) * columns_;
    const std::optional<int> selected = selectedPosition();
    for (int position = scroll / cellSize_.height() * columns_; position < std::min(end, shown->size()); ++position) {
        paintCell(painter, *shown, position, position == selected);
    }
    paintKey(painter);
}

void RawView::paintCell(QPainter& painter, const AnswerContext& context, int position, bool isSelected) {
    const QRectF cell = cellRect(position);
    paintRawGround(painter, cell, rawKindOf(selection_, context, position));
    if (const auto probability = overlay_.tints() ? probabilityAt(context, position) : std::nullopt) {
        painter.fillRect(cell, tintOf(*probability));
    }
    if (isSelected) {
        painter.fillRect(cell.adjusted(2, 2, -2, -2), theme().tokenHighlight);
    }
    const QRectF inside = cell.adjusted(rawCellPadding, 2, -rawCellPadding, -3);
    constexpr qsizetype mostLabels = 4096;
    if (fittedLabels_.size() == mostLabels) {
        fittedLabels_.clear();
    }
    const QString label = visibleToken(context.labelAt(position));
    QString& fitted = fittedLabels_[label];
    if (fitted.isEmpty()) {
        fitted = QFontMetricsF(labels_.font()).elidedText(label, Qt::ElideMiddle, inside.width());
    }
    const double split = std::round(inside.height() * 0.55);
    painter.setPen(theme().text);
    labels_.draw(painter, inside.adjusted(0, 0, 0, split - inside.height()), Qt::AlignLeft, fitted);
    painter.setPen(isSelected || overlay_.tints() ? theme().text : theme().muted);
    numbers_.draw(painter, inside.adjusted(0, split, 0, 0), Qt::AlignLeft, QString::number(position));
    if (const TokenId id = context.idAt(position); id >= 0) {
        numbers_.draw(painter, inside.adjusted(0, split, 0, 0), Qt::AlignRight, '#' + QString::number(id));
    }
}

// The legend stays at the top, and the cells scroll under it.
void RawView::paintKey(QPainter& painter) {
    painter.fillRect(0, 0, viewport()->width(), keyHeight_, theme().surface);
    const double line = (keyHeight_ - 10) / 2.0;
    painter.setPen(theme().muted);
    numbers_.draw(painter, QRectF(rawMargin, 2, 0, line), Qt::AlignLeft,
                  countText(tokenCount(), "token") + ", each above its position and its #id");
    double left = rawMargin;
    for (int kind = 0; const Term& words : rawKinds) {
        paintRawGround(painter, QRectF(left, std::round(line * 1.5) - 1, 16, 11), static_cast<TokenKind>(kind++));
        painter.setPen(theme().muted);
        numbers_.draw(painter, QRectF(left + 21, line + 4, 0, line), Qt::AlignLeft, words.name);
        left += std::ceil(numbers_.widthOf(words.name)) + 34;
    }
}

bool RawView::viewportEvent(QEvent* event) {
    if (event->type() != QEvent::ToolTip) {
        return QAbstractScrollArea::viewportEvent(event);
    }
    const auto* help = static_cast<QHelpEvent*>(event);
    if (const std::optional<int> position = positionAt(help->pos())) {
        QToolTip::showText(help->globalPos(), plainToolTip(describe(*position)), viewport(), cellRect(*position));
    }
    return true;
}

void RawView::showEvent(QShowEvent* /*event*/) {
    revealSelection();
}

void RawView::resizeEvent(QResizeEvent* /*event*/) {
    revealSelection();
}

void RawView::mousePressEvent(QMouseEvent* event) {
    if (const auto position = event->button() == Qt::LeftButton ? positionAt(event->pos()) : std::nullopt) {
        selection_.selectPosition(*context(), *position);
    }
}

void RawView::keyPressEvent(QKeyEvent* event) {
    const int last = tokenCount() - 1;
    const std::optional<int> selected = selectedPosition();
    const auto moved = [&](int offset) { return selected ? std::clamp(*selected + offset, 0, last) : last; };
    std::optional<int> next;
    switch (event->key()) {
    case Qt::Key_Left: next = moved(-1); break;
    case Qt::Key_Right: next = moved(1); break;
    case Qt::Key_Up: next = moved(-columns_); break;
    case Qt::Key_Down: next = moved(columns_); break;
    case Qt::Key_Home: next = 0; break;
    case Qt::Key_End: next = last; break;
    default: QAbstractScrollArea::keyPressEvent(event);
    }
    if (next && last >= 0) {
        selection_.selectPosition(*context(), *next);
    }
}

}  // namespace kvscope
