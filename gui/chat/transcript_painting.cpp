// The part of transcript_view.h that paints.
#include "chat/transcript_view.h"
#include "widgets/theme.h"

#include <QPaintEvent>
#include <QPainter>

#include <algorithm>

namespace kvscope {

std::optional<TextMark> TranscriptView::selectionIn(int turn) const {
    const auto [first, last] = std::minmax(anchor_, cursor_);
    if (first == last || turn < first.turn || turn > last.turn) {
        return std::nullopt;
    }
    return TextMark{.begin = turn == first.turn ? first.text : TextPosition{},
                    .end = turn == last.turn ? last.text : TextPosition::last(),
                    .color = theme().textSelection};
}

std::vector<TextMark> TranscriptView::marksIn(int turn) const {
    std::vector<TextMark> marks;
    if (const auto selection = selectionIn(turn)) {
        marks.push_back(*selection);
    }
    const auto add = [&](std::optional<TurnSpan> span, const QColor& color) {
        if (auto mark = span && span->turn == turn ? markOf(*span) : std::nullopt) {
            mark->color = color;
            marks.push_back(*mark);
        }
    };
    add(shownFault_, blend(theme().danger, theme().surface, 0.45F));
    if (hoveredToken_ && hoveredToken_->token < std::ssize(turns()[hoveredToken_->turn].tokens)) {
        add(spanOf(*hoveredToken_), blend(theme().tokenHighlight, theme().surface, 0.4F));
    }
    add(shownToken_, theme().tokenHighlight);
    return marks;
}

bool TranscriptView::isDropped(int turn) const {
    return std::ranges::any_of(marginMarks_, [this, turn](const MarginMark& mark) {
        const bool isWhole = turn < mark.lastTurn || mark.endByte >= std::ssize(turns()[turn].text);
        return mark.kind == MarginMark::Kind::Dropped && mark.firstTurn <= turn && turn <= mark.lastTurn && isWhole;
    });
}

void TranscriptView::paintEvent(QPaintEvent* event) {
    QPainter painter(viewport());
    painter.fillRect(event->rect(), theme().surface);
    painter.setRenderHint(QPainter::Antialiasing);
    constexpr int overhang = 6;  // of the frame round the chosen turn
    const int lastTurn = std::min(turnAt(event->rect().bottom() + overhang), rows_.size() - 1);
    for (int turn = turnAt(event->rect().top()); turn <= lastTurn; ++turn) {
        if (turn != editedTurn_) {
            painter.setTransform(QTransform::fromTranslate(originOf(turn).x(), originOf(turn).y()));
            paintTurn(painter, turn, QRectF(event->rect()).translated(-originOf(turn)));
        }
    }
}

void TranscriptView::paintTurn(QPainter& painter, int turn, const QRectF& visible) const {
    const TurnLayout& layout = rows_.layout(turn);
    if (showsChoice_ && hasFocus() && turn == currentTurn()) {
        painter.setPen(theme().accent);
        painter.setBrush(Qt::NoBrush);
        painter.drawRoundedRect(QRectF(0, 0, columnWidth(), layout.height()).adjusted(-7.5, -4.5, 7.5, 2.5), 8, 8);
    }
    layout.paintGround(painter, visible);
    paintButtons(painter, turn, visible);
    if (sources_.layersIn) {
        const auto [begin, end] = layout.bytesIn(visible);
        for (const MarkLayer& layer : sources_.layersIn({.turn = turn, .begin = begin, .end = end})) {
            layout.paintMarks(painter, visible, layer);
        }
    }
    const bool wasDropped = isDropped(turn);
    painter.setOpacity(wasDropped ? 0.6 : 1);
    layout.paintText(painter, visible, marksIn(turn));
    painter.setOpacity(1);
    if (wasDropped) {
        layout.paintRemark(painter, "Dropped from the context");
    }
    paintMargin(painter, turn, visible);
}

void TranscriptView::paintButtons(QPainter& painter, int turn, const QRectF& visible) const {
    for (const TurnButton& button : rows_.layout(turn).buttons()) {
        if (!button.area.intersects(visible)) {
            continue;
        }
        const ButtonRef self{.turn = turn, .command = button.command, .passage = button.passage};
        const bool isEnabled = allows(turn, button.command);
        if (isEnabled && self == hoveredButton_) {
            painter.setPen(Qt::NoPen);
            painter.setBrush(button.command == TurnCommand::CopyCode ? theme().border : theme().raised);
            painter.drawRoundedRect(button.area, 6, 6);
        }
        const bool isOn = button.command == TurnCommand::Fold ? rows_.isUnfolded(turn) : self == copiedButton_;
        paintCommandIcon(painter, button.area, button.command, {.isEnabled = isEnabled, .isOn = isOn});
    }
}

// A mark that ends inside the text has a stroke before the first character that it leaves out.
void TranscriptView::paintMargin(QPainter& painter, int turn, const QRectF& visible) const {
    const TurnLayout& layout = rows_.layout(turn);
    for (const MarginMark& mark : marginMarks_) {
        if (turn < mark.firstTurn || turn > mark.lastTurn) {
            continue;
        }
        QRectF bar(candidate_ ? -8 : -15, 0, 3, rows_.top(turn + 1) - rows_.top(turn));
        if (turn == mark.lastTurn) {
            bar.setBottom(layout.height() - TurnLayout::buttonSize);
            if (const auto next = layout.positionOfByte(mark.endByte)) {
                const QRectF character = layout.characterRect(*next);
                bar.setBottom(character.bottom());
                painter.fillRect(QRectF(std::round(character.left()) - 1, character.top(), 2, character.height()),
                                 colorOf(mark.kind));
            }
        }
        paintMarginBar(painter, bar & visible.adjusted(-1, -1, 1, 1), mark.kind);
    }
}

}  // namespace kvscope
