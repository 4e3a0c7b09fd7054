#include "chat/transcript_view.h"

#include "chat/message_editor.h"
#include "chat/transcript_accessible.h"
#include "common/wording.h"
#include "widgets/theme.h"

#include <QApplication>
#include <QClipboard>
#include <QEvent>
#include <QPaintEvent>
#include <QPainter>
#include <QScopedValueRollback>
#include <QScrollBar>

#include <algorithm>
#include <cmath>
#include <utility>

namespace kvscope {
namespace {

constexpr int sideMargin = 24;
constexpr int candidateMargin = 12;
constexpr int turnGap = 10;
constexpr double textScale = 1.08;

}  // namespace

TranscriptView::TranscriptView(const ConversationModel& conversation, std::optional<int> candidate)
    : conversation_(conversation), candidate_(candidate),
      rows_([this](TurnLayout& layout, int turn) { return layout.setTurn(turns()[turn], lookOf(turn)); },
            candidate ? 4 : turnGap) {
    makeTranscriptsAccessible();
    setAccessibleName(candidate ? candidateName(*candidate) : "Conversation");
    setAccessibleDescription("Ctrl+Up and Ctrl+Down move between messages, and Left and Right between tokens.");
    setFrameShape(QFrame::NoFrame);
    setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    viewport()->setMouseTracking(true);
    viewport()->setAttribute(Qt::WA_OpaquePaintEvent);
    verticalScrollBar()->setSingleStep(24);

    connect(&conversation, &ConversationModel::dataChanged, this, [this](const QModelIndex& first) {
        const int turn = std::clamp(first.row() - firstRow(), 0, turnCount());
        refreshFrom(turn);
        if (turn < turnCount() && turns().back().finish) {
            announceTurn(*this, turnCount() - 1, QAccessible::NameChanged);
        }
    });
    connect(&conversation, &ConversationModel::rowsInserted, this, [this] {
        following_ = true;
        refreshFrom(rows_.size());
        announceTurn(*this, -1, QAccessible::ObjectReorder);
    });
    connect(&conversation, &ConversationModel::rowsRemoved, this, [this] { removeFrom(turnCount()); });
    connect(&conversation, &ConversationModel::modelReset, this, [this] {
        following_ = true;
        removeFrom(0);
    });
    rows_.reset(scaledFont(font(), textScale));
    rows_.setWidth(columnWidth());
    refreshFrom(0);
}

int TranscriptView::firstRow() const {
    return candidate_ ? conversation_.firstAnswerRow() + *candidate_ : 0;
}

std::span<const Turn> TranscriptView::turns() const {
    const std::span<const Turn> candidates = conversation_.candidates();
    if (candidate_) {
        return *candidate_ < std::ssize(candidates) ? candidates.subspan(*candidate_, 1) : std::span<const Turn>();
    }
    return std::span(conversation_.turns()).first(conversation_.turns().size() - candidates.size());
}

void TranscriptView::setSources(TranscriptSources sources) {
    sources_ = std::move(sources);
    refreshFrom(0);
}

void TranscriptView::sourcesChanged() {
    if (editedTurn_) {
        editor_->setAllowed(allows(*editedTurn_, TurnCommand::Edit));
    }
    viewport()->update();
}

// The end of a mark moves with each token, usually far out of view, so only a visible change causes a repaint.
void TranscriptView::setMarginMarks(std::vector<MarginMark> marks) {
    const int first = turnAt(0);
    const int last = turnAt(viewport()->height());
    const auto inView = [first, last](std::vector<MarginMark> all) {
        std::erase_if(all, [=](const MarginMark& mark) { return mark.lastTurn < first || mark.firstTurn > last; });
        for (MarginMark& mark : all) {
            mark.explanation.clear();
            mark.endByte = mark.lastTurn > last ? 0 : mark.endByte;
        }
        return all;
    };
    if (inView(marks) != inView(marginMarks_)) {
        viewport()->update();
    }
    marginMarks_ = std::move(marks);
}

TurnLook TranscriptView::lookOf(int turn) const {
    using enum TurnCommand;
    const Turn& shown = turns()[turn];
    const bool isAnswer = shown.role == Turn::Role::Assistant;
    TurnLook look{.place = conversation_.placeOf(firstRow() + turn), .isUnfolded = rows_.isUnfolded(turn)};
    if (isAnswer && !shown.finish) {
        return look;
    }
    if (sources_.allows && look.place.count > 1) {
        look.commands = {PreviousBranch, NextBranch};
    }
    // The branch arrows are outermost, so they stay under the pointer whichever other buttons a branch has.
    std::vector<TurnCommand> others = {Copy};
    if (sources_.allows) {
        others = isAnswer ? std::vector{Copy, Edit, Regenerate, Continue} : std::vector{Copy, Edit};
    }
    look.commands.insert(isAnswer ? look.commands.end() : look.commands.begin(), others.begin(), others.end());
    return look;
}

void TranscriptView::removeFrom(int firstTurn) {
    const auto hasLeft = [firstTurn](const std::optional<TurnSpan>& span) { return span && span->turn >= firstTurn; };
    shownToken_ = hasLeft(shownToken_) ? std::nullopt : shownToken_;
    shownFault_ = hasLeft(shownFault_) ? std::nullopt : shownFault_;
    chosenTurn_ = chosenTurn_ < firstTurn ? chosenTurn_ : std::nullopt;
    const bool losesEditor = editedTurn_ >= firstTurn;
    if (losesEditor) {
        editedTurn_.reset();
        editor_->hide();
        announceEdit();
    }
    forgetPointer();
    rows_.truncate(firstTurn);
    refreshFrom(rows_.size());
    announceTurn(*this, -1, QAccessible::ObjectReorder);
    if (losesEditor && editor_->text() != textBeforeEdit_) {
        Q_EMIT editOrphaned(editor_->text());
    }
}

void TranscriptView::refreshFrom(int firstTurn) {
    const int oldBottom = rows_.totalHeight();
    int unchangedHeight = 0;
    for (int turn = firstTurn; turn < turnCount(); ++turn) {
        if (turn == rows_.size()) {
            rows_.append(turns()[turn]);
        } else if (const int height = rows_.refresh(turn, turns()[turn]); turn == firstTurn) {
            unchangedHeight = height;
        }
    }
    settle();
    const int changedTop = rows_.top(firstTurn) + unchangedHeight;
    viewport()->update(0, changedTop - verticalScrollBar()->value(), viewport()->width(),
                       std::max(oldBottom, rows_.totalHeight()) - changedTop);
}

// Without an anchor, the view stays at the end if it is following the answer, and otherwise keeps its position.
void TranscriptView::settle(std::optional<TurnRows::Anchor> anchor) {
    QScrollBar* bar = verticalScrollBar();
    const int viewHeight = viewport()->height();
    const TurnRows::Anchor steady = rows_.anchorAt(bar->value(), viewHeight);
    if (!anchor && following_ && !shownToken_ && !shownFault_ && !press_ && !editedTurn_) {
        anchor = {.turn = rows_.size(), .y = viewHeight};
    }
    const TurnRows::Settled settled = rows_.settle(anchor.value_or(steady), viewHeight);
    {
        const QScopedValueRollback settling(isSettling_, true);
        bar->setPageStep(viewHeight);
        bar->setMaximum(std::max(0, rows_.totalHeight() - viewHeight));
        bar->setValue(settled.scroll);
    }
    following_ = following_ || settled.scroll == bar->maximum();
    if (settled.measuredAny) {
        viewport()->update();
    } else {
        viewport()->scroll(0, rows_.top(steady.turn) - settled.scroll - steady.y);
    }
    if (editedTurn_) {
        editor_->setGeometry(turnRect(*editedTurn_));
    }
}

void TranscriptView::holdInPlace(int turn, int y) {
    following_ = false;
    settle(TurnRows::Anchor{.turn = turn, .y = y});
    viewport()->update();
}

void TranscriptView::rememberPlace() {
    const bool followsEnd = following_ && !shownToken_ && !shownFault_;
    rememberedPlace_ =
        followsEnd ? std::nullopt : std::optional(rows_.anchorAt(verticalScrollBar()->value(), viewport()->height()));
}

void TranscriptView::returnToPlace() {
    if (const auto place = std::exchange(rememberedPlace_, std::nullopt); place && place->turn < turnCount()) {
        rows_.measure(place->turn);
        holdInPlace(place->turn, place->y);
    }
}

void TranscriptView::scrollContentsBy(int dx, int dy) {
    if (isSettling_) {
        return;
    }
    const int scroll = verticalScrollBar()->value();
    const int viewHeight = viewport()->height();
    following_ = scroll == verticalScrollBar()->maximum();
    viewport()->scroll(dx, dy);
    if (following_ || scroll == 0) {
        settle(TurnRows::Anchor{.turn = following_ ? rows_.size() : 0, .y = viewHeight});
    } else {
        settle();
    }
}

// The scroll bar sits in the margin, so that the text does not wrap anew when it appears.
int TranscriptView::columnWidth() const {
    return std::min(widestColumn, width() - 2 * (candidate_ ? candidateMargin : sideMargin));
}

QPointF TranscriptView::originOf(int turn) const {
    return QPoint((width() - columnWidth()) / 2, rows_.top(turn) - verticalScrollBar()->value());
}

int TranscriptView::turnAt(int viewportY) const {
    return rows_.turnAt(viewportY + verticalScrollBar()->value());
}

TurnSpan TranscriptView::spanOf(TokenRef token) const {
    const AnswerToken& bytes = turns()[token.turn].tokens[token.token];
    return {.turn = token.turn, .begin = bytes.begin, .end = bytes.end};
}

std::optional<TextMark> TranscriptView::markOf(TurnSpan span) const {
    // A token that added no text is part of the character that follows.
    return rows_.contents(span.turn).markOfBytes(span.begin, std::max(span.end, span.begin + 1));
}

QRect TranscriptView::tokenRect(TokenRef token) const {
    return textRect(spanOf(token));
}

QRect TranscriptView::textRect(TurnSpan span) const {
    const auto mark = markOf(span);
    return mark ? rows_.layout(span.turn).characterRect(mark->begin).translated(originOf(span.turn)).toRect() : QRect();
}

QRect TranscriptView::turnRect(int turn) const {
    return {originOf(turn).toPoint(), QSize(columnWidth(), rows_.height(turn))};
}

QRect TranscriptView::buttonRect(int turn, TurnCommand command) const {
    const std::vector<TurnButton>& buttons = rows_.layout(turn).buttons();
    const auto button = std::ranges::find(buttons, command, &TurnButton::command);
    return button == buttons.end() ? QRect() : button->area.translated(originOf(turn)).toRect();
}

void TranscriptView::showText(std::optional<TurnSpan> token) {
    shownToken_ = token;
    if (token) {
        chosenTurn_ = token->turn;
        reveal(*token, 0);
    }
    viewport()->update();
}

void TranscriptView::showFault(std::optional<TurnSpan> span) {
    shownFault_ = span;
    if (span) {
        reveal(*span, 2 * turnGap);
    }
    viewport()->update();
}

QString TranscriptView::faultText() const {
    const auto mark = shownFault_ ? markOf(*shownFault_) : std::nullopt;
    return mark ? rows_.contents(shownFault_->turn).text(mark->begin, mark->end) : QString();
}

QString TranscriptView::textOf(int turn) const {
    return rows_.contents(turn).text({}, TextPosition::last());
}

void TranscriptView::setUnfolded(int turn, bool isUnfolded) {
    const int y = turnRect(turn).top();
    rows_.setUnfolded(turn, isUnfolded);
    rows_.refresh(turn, turns()[turn]);
    anchor_ = cursor_ = {};
    holdInPlace(turn, y);
}

void TranscriptView::reveal(TurnSpan span, int margin) {
    const std::optional<Thought> thought = thoughtOf(turns()[span.turn]);
    if (thought && !rows_.isUnfolded(span.turn) && span.end > thought->begin && span.begin < thought->end) {
        rows_.setUnfolded(span.turn, true);
        rows_.refresh(span.turn, turns()[span.turn]);
        anchor_ = cursor_ = {};
    }
    rows_.measure(span.turn);
    settle();
    QRect area = textRect(span);
    if (area.height() == 0) {  // the span is markup or a line break
        const TurnLayout& layout = rows_.layout(span.turn);
        const auto next = layout.positionOfByte(span.begin);
        area = (next ? layout.characterRect(*next) : QRectF(0, layout.height() - 1, 1, 1))
                   .translated(originOf(span.turn))
                   .toRect();
    }
    area.adjust(0, -margin, 0, margin);
    const int overshoot = std::min(area.top(), 0) + std::max(area.bottom() - viewport()->height(), 0);
    if (overshoot != 0) {
        holdInPlace(span.turn, turnRect(span.turn).top() - overshoot);
    }
}

void TranscriptView::bringIntoView(int turn) {
    rows_.measure(turn);
    settle();
    const QRect area = turnRect(turn).adjusted(0, -turnGap, 0, turnGap);
    const int overshoot = std::min(area.top(), std::max(area.bottom() - viewport()->height(), 0));
    holdInPlace(turn, turnRect(turn).top() - overshoot);
}

void TranscriptView::chooseTurn(int turn) {
    chosenTurn_ = turn;
    showsChoice_ = true;
    bringIntoView(turn);
    announceTurn(*this, turn, QAccessible::Focus);
}

void TranscriptView::resizeEvent(QResizeEvent* /*event*/) {
    rows_.setWidth(columnWidth());
    settle();
    if (shownFault_) {
        reveal(*shownFault_, 2 * turnGap);
    }
    viewport()->update();
}

void TranscriptView::changeEvent(QEvent* event) {
    QAbstractScrollArea::changeEvent(event);
    if (event->type() == QEvent::StyleChange || event->type() == QEvent::FontChange) {
        rows_.reset(scaledFont(font(), textScale));  // the layouts hold colours too
        settle();
    }
}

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
    constexpr int overhang = 6;  // how far the current turn's frame extends beyond the turn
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
        const QPointF corner = button.area.topLeft() + QPointF(1, 1) * (button.area.height() / 2 - 7);
        glyphIcon(glyphOf(button.command, isOn))
            .paint(&painter, {corner.toPoint(), QSize(14, 14)}, Qt::AlignCenter,
                   isEnabled ? QIcon::Normal : QIcon::Disabled);
    }
}

// A mark that ends inside the text gets a stroke before the first character that it does not cover.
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

bool TranscriptView::allows(int turn, TurnCommand command) const {
    const bool changesNothing =
        command == TurnCommand::Copy || command == TurnCommand::CopyCode || command == TurnCommand::Fold;
    return changesNothing || (sources_.allows && sources_.allows(turn, command));
}

std::vector<TurnButton> TranscriptView::usableButtons(int turn) const {
    std::vector<TurnButton> buttons = rows_.layout(turn).buttons();
    std::erase_if(buttons, [this, turn](const TurnButton& button) { return !allows(turn, button.command); });
    return buttons;
}

void TranscriptView::perform(int turn, const TurnButton& button) {
    if (turn >= turnCount() || !allows(turn, button.command)) {
        return;
    }
    const ButtonRef self{.turn = turn, .command = button.command, .passage = button.passage};
    const QString text = QString::fromStdString(turns()[turn].text);
    switch (button.command) {
    case TurnCommand::Copy: copy(self, text); break;
    case TurnCommand::CopyCode: copy(self, rows_.contents(turn).codeFrom(button.passage)); break;
    case TurnCommand::Fold: setUnfolded(turn, !rows_.isUnfolded(turn)); break;
    case TurnCommand::Edit: edit(turn, text); break;
    case TurnCommand::Regenerate:
    case TurnCommand::Continue: Q_EMIT commandRequested(turn, button.command); break;
    case TurnCommand::PreviousBranch:
    case TurnCommand::NextBranch: {
        // The arrows stay under the pointer, as far as the view can scroll.
        const int bottom = turnRect(turn).bottom();
        Q_EMIT commandRequested(turn, button.command);
        if (turn < turnCount()) {
            chosenTurn_ = turn;
            rows_.measure(turn);
            holdInPlace(turn, bottom + 1 - rows_.height(turn));
        }
        break;
    }
    }
}

void TranscriptView::copy(const ButtonRef& button, const QString& text) {
    QApplication::clipboard()->setText(text);
    copiedButton_ = button;
    viewport()->update();
}

void TranscriptView::makeEditor() {
    editor_ = new MessageEditor(viewport());
    connect(editor_, &MessageEditor::heightWanted, this, &TranscriptView::fitEditor);
    connect(editor_, &MessageEditor::textChanged, this, &TranscriptView::announceEdit);
    connect(editor_, &MessageEditor::cancelled, this, &TranscriptView::closeEditor);
    connect(editor_, &MessageEditor::accepted, this, [this] {
        const int turn = *editedTurn_;
        closeEditor();
        Q_EMIT edited(turn, editor_->text());
    });
}

// If an editor with unsent changes is already open, that editor is shown instead of a new one.
void TranscriptView::edit(int turn, const QString& text) {
    if (editor_ == nullptr) {
        makeEditor();
    }
    if (editedTurn_ && editor_->text() != textBeforeEdit_) {
        bringIntoView(*editedTurn_);
        editor_->setFocus();
        return;
    }
    closeEditor();
    forgetPointer();
    editedTurn_ = chosenTurn_ = turn;
    editor_->setAllowed(allows(turn, TurnCommand::Edit));
    editor_->setGeometry(turnRect(turn));
    textBeforeEdit_ = QString::fromStdString(turns()[turn].text);
    editor_->open(text, turns()[turn].role == Turn::Role::User);
    fitEditor();
}

void TranscriptView::fitEditor() {
    if (editedTurn_) {
        rows_.overrideHeight(*editedTurn_, editor_->heightForWidth(columnWidth()));
        editor_->isAncestorOf(QApplication::focusWidget()) ? bringIntoView(*editedTurn_) : settle();
        viewport()->update();
    }
}

void TranscriptView::closeEditor() {
    if (const std::optional<int> turn = std::exchange(editedTurn_, std::nullopt)) {
        setFocus();
        editor_->hide();
        rows_.overrideHeight(*turn, std::nullopt);
        holdInPlace(*turn, turnRect(*turn).top());
        announceEdit();
    }
}

void TranscriptView::announceEdit() {
    const QString text = editor_->text();
    Q_EMIT unsentEditChanged(editedTurn_ && text != textBeforeEdit_ ? text : QString());
}

}  // namespace kvscope
