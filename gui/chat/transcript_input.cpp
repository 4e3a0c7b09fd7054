// TranscriptView's handling of the mouse and the keyboard.
#include "chat/selection_source.h"
#include "chat/transcript_view.h"
#include "common/wording.h"

#include <QApplication>
#include <QClipboard>
#include <QKeyEvent>
#include <QMenu>
#include <QScrollBar>
#include <QToolTip>

#include <utility>

namespace kvscope {
namespace {

std::optional<TurnCommand> commandOfKey(const QKeyEvent& event) {
    const Qt::Key key = event.key() == Qt::Key_Enter ? Qt::Key_Return : static_cast<Qt::Key>(event.key());
    return commandWithKey(QKeyCombination(event.modifiers() & ~Qt::KeypadModifier, key));
}

}  // namespace

TranscriptView::Position TranscriptView::positionAt(QPoint point) const {
    const int turn = turnAt(point.y());
    return {.turn = turn, .text = rows_.layout(turn).nearestPosition(point - originOf(turn))};
}

std::optional<TurnSpan> TranscriptView::characterAt(QPoint point) const {
    const int turn = turnAt(point.y());
    const auto byte = rows_.layout(turn).sourceByteAt(point - originOf(turn) + QPointF(0.5, 0.5));
    if (!byte || turn == editedTurn_) {
        return std::nullopt;
    }
    return TurnSpan{.turn = turn, .begin = *byte, .end = *byte + 1};
}

std::optional<TokenRef> TranscriptView::tokenAt(QPoint point) const {
    if (const auto character = characterAt(point)) {
        const Turn& turn = turns()[character->turn];
        if (const auto token = turn.tokenAt(character->begin); token && turn.tokens[*token].begin <= character->begin) {
            return TokenRef{.turn = character->turn, .token = *token};
        }
    }
    return std::nullopt;
}

std::optional<TranscriptView::ButtonRef> TranscriptView::buttonAt(QPoint point) const {
    const int turn = turnAt(point.y());
    for (const TurnButton& button : rows_.layout(turn).buttons()) {
        if (turn != editedTurn_ && button.area.contains(point - originOf(turn))) {
            return ButtonRef{.turn = turn, .command = button.command, .passage = button.passage};
        }
    }
    return std::nullopt;
}

QString TranscriptView::tipAt(QPoint point) const {
    if (const auto button = buttonAt(point)) {
        return tipOf(button->command);
    }
    if (const auto character = characterAt(point)) {
        return sources_.tipAt ? sources_.tipAt(character->turn, character->begin) : QString();
    }
    QStringList explanations;
    const int turn = turnAt(point.y());
    for (const MarginMark& mark : marginMarks_) {
        if (mark.firstTurn <= turn && turn <= mark.lastTurn && (point.x() < originOf(turn).x() || isDropped(turn))) {
            explanations << mark.explanation;
        }
    }
    return explanations.join('\n');
}

QString TranscriptView::selectedText() const {
    QStringList parts;
    for (int turn = 0; turn < rows_.size(); ++turn) {
        if (const auto selection = selectionIn(turn)) {
            parts << rows_.contents(turn).text(selection->begin, selection->end);
        }
    }
    return parts.join("\n\n");
}

QString TranscriptView::selectedSource() const {
    QStringList parts;
    for (int turn = 0; turn < rows_.size(); ++turn) {
        if (const auto selection = selectionIn(turn)) {
            parts << sourceOfSelection(turns()[turn], rows_.isUnfolded(turn), selection->begin, selection->end);
        }
    }
    return parts.join("\n\n");
}

void TranscriptView::forgetPointer() {
    hoveredToken_.reset();
    hoveredButton_.reset();
    copiedButton_.reset();
    press_.reset();
    anchor_ = cursor_ = {};
    viewport()->update();
}

bool TranscriptView::event(QEvent* event) {
    // While the view has the focus, a command's key acts on the current message and overrides window shortcuts.
    if (event->type() == QEvent::ShortcutOverride && sources_.allows && hasFocus() &&
        commandOfKey(*static_cast<QKeyEvent*>(event))) {
        event->accept();
        return true;
    }
    if (event->type() == QEvent::FocusIn || event->type() == QEvent::FocusOut) {
        const Qt::FocusReason reason = static_cast<QFocusEvent*>(event)->reason();
        showsChoice_ = showsChoice_ || reason == Qt::TabFocusReason || reason == Qt::BacktabFocusReason;
        viewport()->update();
    }
    return QAbstractScrollArea::event(event);
}

bool TranscriptView::viewportEvent(QEvent* event) {
    if (event->type() != QEvent::ToolTip || rows_.size() == 0) {
        return QAbstractScrollArea::viewportEvent(event);
    }
    const auto* help = static_cast<QHelpEvent*>(event);
    const QString tip = tipAt(help->pos());
    QToolTip::showText(help->globalPos(), tip.isEmpty() ? tip : plainToolTip(tip), viewport(),
                       QRect(help->pos() - QPoint(8, 8), QSize(16, 16)));
    return true;
}

void TranscriptView::leaveEvent(QEvent* /*event*/) {
    hoveredToken_.reset();
    hoveredButton_.reset();
    viewport()->update();
}

void TranscriptView::mousePressEvent(QMouseEvent* event) {
    if (event->button() != Qt::LeftButton || rows_.size() == 0) {
        return;
    }
    const QPoint point = event->pos();
    showsChoice_ = false;
    viewport()->update();
    if (const auto button = buttonAt(point)) {
        perform(button->turn, {.command = button->command, .passage = button->passage});
        return;
    }
    chosenTurn_ = turnAt(point.y());
    press_ = Press{.point = point, .character = characterAt(point), .token = tokenAt(point)};
    anchor_ = cursor_ = positionAt(point);
}

void TranscriptView::mouseMoveEvent(QMouseEvent* event) {
    if (rows_.size() == 0) {
        return;
    }
    const QPoint point = event->pos();
    if (press_ && (point - press_->point).manhattanLength() >= QApplication::startDragDistance()) {
        press_->dragged = true;
    }
    if (press_ && press_->dragged) {
        const int overshoot = std::min(point.y(), 0) + std::max(point.y() - viewport()->height(), 0);
        verticalScrollBar()->setValue(verticalScrollBar()->value() + overshoot);
        cursor_ = positionAt(point);
    }
    const std::optional<TokenRef> token = press_ ? std::nullopt : tokenAt(point);
    const std::optional<ButtonRef> button = press_ ? std::nullopt : buttonAt(point);
    if (press_ || token != hoveredToken_ || button != hoveredButton_) {
        hoveredToken_ = token;
        hoveredButton_ = button;
        copiedButton_ = copiedButton_ == button ? button : std::nullopt;
        viewport()->update();
    }
    const bool isClickable = token || (button && allows(button->turn, button->command));
    viewport()->setCursor(isClickable ? Qt::PointingHandCursor : button ? Qt::ArrowCursor : Qt::IBeamCursor);
}

void TranscriptView::mouseReleaseEvent(QMouseEvent* /*event*/) {
    const std::optional<Press> press = std::exchange(press_, std::nullopt);
    if (!press || press->dragged) {
        return;
    }
    if (press->token) {
        Q_EMIT tokenClicked(*press->token);
    } else if (press->character) {
        Q_EMIT textClicked(press->character->turn, press->character->begin);
    } else {
        Q_EMIT backgroundClicked();
    }
}

// Each press copies the next of a message's code blocks.
void TranscriptView::performOnCurrent(TurnCommand command) {
    const int turn = currentTurn();
    std::vector<TurnButton> buttons = usableButtons(turn);
    std::erase_if(buttons, [command](const TurnButton& button) { return button.command != command; });
    const bool goesOn = copiedButton_ && copiedButton_->turn == turn && copiedButton_->command == command;
    const auto next = std::ranges::upper_bound(buttons, goesOn ? copiedButton_->passage : -1, {}, &TurnButton::passage);
    if (!buttons.empty()) {
        perform(turn, next == buttons.end() ? buttons.front() : *next);
    }
}

void TranscriptView::keyPressEvent(QKeyEvent* event) {
    const int key = event->key();
    if (rows_.size() == 0 || (editedTurn_ && !hasFocus())) {
        event->ignore();  // these are keys that the editor did not handle
    } else if (event->matches(QKeySequence::Copy) && anchor_ != cursor_) {
        QApplication::clipboard()->setText(selectedSource());
    } else if (event->matches(QKeySequence::SelectAll)) {
        anchor_ = {};
        cursor_ = {.turn = rows_.size() - 1, .text = TextPosition::last()};
        viewport()->update();
    } else if (const auto command = commandOfKey(*event)) {
        performOnCurrent(*command);
    } else if ((key == Qt::Key_Up || key == Qt::Key_Down) && event->modifiers().testFlag(Qt::ControlModifier)) {
        chooseTurn(std::clamp(currentTurn() + (key == Qt::Key_Up ? -1 : 1), 0, rows_.size() - 1));
    } else if (key == Qt::Key_Left || key == Qt::Key_Right) {
        Q_EMIT tokenStepRequested(key == Qt::Key_Left ? -1 : 1);
    } else if (key == Qt::Key_Home || key == Qt::Key_End) {
        verticalScrollBar()->setValue(key == Qt::Key_Home ? 0 : verticalScrollBar()->maximum());
    } else {
        QAbstractScrollArea::keyPressEvent(event);
    }
}

void TranscriptView::contextMenuEvent(QContextMenuEvent* event) {
    if (rows_.size() == 0) {
        return;
    }
    const int turn = event->reason() == QContextMenuEvent::Keyboard ? currentTurn() : turnAt(event->y());
    auto* menu = new QMenu(this);
    menu->setObjectName("messageMenu");
    menu->setAttribute(Qt::WA_DeleteOnClose);
    menu->addAction("Copy selection", this, [this] { QApplication::clipboard()->setText(selectedSource()); })
        ->setEnabled(anchor_ != cursor_);
    menu->addAction("Copy selection as shown", this, [this] { QApplication::clipboard()->setText(selectedText()); })
        ->setEnabled(anchor_ != cursor_);

    std::vector<TurnButton> buttons = rows_.layout(turn).buttons();
    if (std::ranges::count(buttons, TurnCommand::Copy, &TurnButton::command) == 0) {
        buttons.push_back({.command = TurnCommand::Copy});  // a running answer has no Copy button yet
    }
    std::ranges::stable_sort(buttons, {}, &TurnButton::command);
    const bool numbersCode = std::ranges::count(buttons, TurnCommand::CopyCode, &TurnButton::command) > 1;
    int codeBlocks = 0;
    for (const TurnButton& button : buttons) {
        const bool isNumbered = numbersCode && button.command == TurnCommand::CopyCode;
        const QString title = titleOf(button.command) + (isNumbered ? QString(" block %1").arg(++codeBlocks) : "");
        const QString key = keyOf(button.command).toString(QKeySequence::NativeText);
        QAction* action = menu->addAction(title + '\t' + key, this, [this, turn, button] { perform(turn, button); });
        action->setObjectName(title);
        action->setEnabled(allows(turn, button.command));
    }
    connect(&conversation_, &ConversationModel::rowsAboutToBeRemoved, menu, &QMenu::close);
    connect(&conversation_, &ConversationModel::modelAboutToBeReset, menu, &QMenu::close);
    menu->popup(event->globalPos());
}

}  // namespace kvscope
