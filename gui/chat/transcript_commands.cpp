// The part of transcript_view.h that carries out a message's commands, and holds its editor.
#include "chat/message_editor.h"
#include "chat/transcript_view.h"

#include <QApplication>
#include <QClipboard>

namespace kvscope {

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

// An editor whose text has changed stays, and is shown instead.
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
