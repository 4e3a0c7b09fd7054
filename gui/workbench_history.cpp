// The part of workbench.h that deals with branches, and with putting one conversation in the place of another.
#include "workbench.h"

#include <algorithm>

namespace kvscope {

bool Workbench::canEditMessage(int turn) const {
    if (turn < 0 || turn >= conversation_.rowCount() || activity_ == Activity::Answering) {
        return false;
    }
    return conversation_.turns()[turn].role == Turn::Role::Assistant || canSend();
}

void Workbench::editMessage(int turn, const QString& text) {
    if (!canEditMessage(turn)) {
        return;
    }
    const Turn& old = conversation_.turns()[turn];
    if (old.role == Turn::Role::User) {
        Turn edited{.role = Turn::Role::User, .text = text.toStdString(), .isPlain = old.isPlain};
        beginBranch(turn);
        conversation_.append(std::move(edited));
        beginAnswer();
    } else if (old.text != text.toStdString()) {
        Turn edited{.role = Turn::Role::Assistant,
                    .text = text.toStdString(),
                    .isPlain = old.isPlain,
                    .modelName = old.modelName,
                    .contextTokens = old.contextTokens,
                    .finish = Finish::Eos,
                    .isEdited = true};
        beginBranch(turn);
        fork_.reset();
        appendAnswers({std::move(edited)});
        Q_EMIT inspectedStepChanged();
    }
}

void Workbench::regenerateTurn(int turn) {
    if (canSend() && turn >= 0 && turn < conversation_.rowCount()) {
        beginBranch(conversation_.turns()[turn].role == Turn::Role::User ? turn + 1 : turn);
        beginAnswer();
    }
}

void Workbench::switchBranch(int turn, int offset) {
    if (turn < 0 || turn >= conversation_.rowCount()) {
        return;
    }
    const BranchPlace place = conversation_.placeOf(turn);
    if (offset == 0 || place.index + offset < 0 || place.index + offset >= place.count) {
        return;
    }
    const int id = conversation_.tree().siblingsOf(conversation_.turns()[turn].id)[place.index + offset];
    abandonAnswer();
    leaveTurnsFrom(turn);
    conversation_.showBranch(id);
    announcePath();
}

void Workbench::beginBranch(int turn) {
    const int row = std::min(turn, conversation_.firstAnswerRow());  // candidates leave together
    leaveTurnsFrom(row);
    Fork fork{.row = row};
    for (const Turn& shown : std::span(conversation_.turns()).subspan(row)) {
        fork.replaced.push_back({.id = shown.id, .wasCandidate = shown.isCandidate});
    }
    fork_ = std::move(fork);
    conversation_.setAsideFrom(row);
    findLiveTurns();
}

// The turns since the fork are discarded.
void Workbench::undoBranch() {
    const Fork fork = *std::exchange(fork_, std::nullopt);
    leaveTurnsFrom(fork.row);
    takeAnswers();
    while (conversation_.rowCount() > fork.row) {
        conversation_.takeLast();
    }
    conversation_.bringBack(fork.replaced);
    announcePath();
}

bool Workbench::undoEmptyBranch() {
    const auto isEmpty = [](const Turn& turn) {
        return turn.role == Turn::Role::Assistant && turn.text.empty() && turn.tokens.empty() &&
               turn.finish.value_or(Finish::Cancelled) == Finish::Cancelled;
    };
    if (!fork_ || !std::ranges::all_of(std::span(conversation_.turns()).subspan(fork_->row), isEmpty)) {
        return false;
    }
    undoBranch();
    return true;
}

void Workbench::leaveTurnsFrom(int turn) {
    if (shownCapture_ || inspectedFault_ || selectedTurn() >= turn) {
        closeRecording();
    }
    chosenCandidate_.reset();
}

// Ids rise along a path, and those of the turns written since the model was loaded are the highest.
void Workbench::findLiveTurns() {
    const std::vector<Turn>& turns = conversation_.turns();
    firstLiveTurn_ = static_cast<int>(std::ranges::lower_bound(turns, firstLiveId_, {}, &Turn::id) - turns.begin());
}

void Workbench::announcePath() {
    findLiveTurns();
    Q_EMIT candidatesChanged();
    Q_EMIT inspectedStepChanged();
}

void Workbench::newChat() {
    replaceConversation({}, {});
}

void Workbench::replaceConversation(BranchTree tree, std::vector<Turn> turns, const QString& draft) {
    abandonAnswer();
    closeRecording();
    chosenCandidate_.reset();
    Q_EMIT conversationEnding();
    firstLiveId_ = tree.nextId();
    conversation_.assign(std::move(tree), std::move(turns));
    draft_.replace(draft);
    announcePath();
}

void Workbench::replaceSettings(ChatSettings settings, std::optional<Constraint> constraint) {
    chatSettings_ = std::move(settings);
    constraint_ = std::move(constraint);
    Q_EMIT settingsReplaced();
    Q_EMIT answerSettingsChanged();
}

}  // namespace kvscope
