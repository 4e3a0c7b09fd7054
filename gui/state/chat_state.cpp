#include "state/chat_state.h"

#include "chat/conversation_prompt.h"

#include <algorithm>

namespace kvscope {
namespace {

Turn editedTurnOf(const Turn& old, const std::string& text) {
    Turn edited{.role = old.role, .text = text, .isPlain = old.isPlain};
    if (old.isGiven()) {
        edited = givenTurnOf({.role = old.givenRole, .content = text, .otherFields = old.givenFields});
    } else if (old.role == Turn::Role::Assistant) {
        edited.modelName = old.modelName;
        edited.contextTokens = old.contextTokens;
        edited.finish = Finish::Eos;
        edited.isEdited = true;
    }
    edited.variables = old.variables;
    return edited;
}

}  // namespace

ChatState::ChatState(ConversationModel& conversation, Selection& selection, AnswerStream& stream)
    : conversation_(conversation), selection_(selection), stream_(stream) {
    connect(&stream, &AnswerStream::refused, this, &ChatState::refused);
}

void ChatState::send(const QString& text, bool isPlain) {
    if (!conversation_.candidates().empty()) {
        Q_EMIT refused("Keep one of the answers first: the chat goes on from that one.", text);
    } else if (stream_.canStart()) {
        conversation_.append({.role = Turn::Role::User, .text = text.toStdString(), .isPlain = isPlain});
        stream_.answerLastQuestion();
    }
}

// A given answer may open the conversation, and then has no prompt.
bool ChatState::canRegenerateTurn(int turn) const {
    return stream_.canStart() && turn >= 0 && turn < conversation_.rowCount() &&
           (turn > 0 || conversation_.turns()[turn].role == Turn::Role::User);
}

void ChatState::regenerateTurn(int turn) {
    if (canRegenerateTurn(turn)) {
        stream_.beginBranch(conversation_.turns()[turn].role == Turn::Role::User ? turn + 1 : turn);
        stream_.answerLastQuestion();
    }
}

bool ChatState::canEditMessage(int turn) const {
    if (turn < 0 || turn >= conversation_.rowCount() || stream_.isRunning()) {
        return false;
    }
    return conversation_.turns()[turn].role == Turn::Role::Assistant || stream_.canStart();
}

void ChatState::editMessage(int turn, const QString& text) {
    if (!canEditMessage(turn)) {
        return;
    }
    const Turn& old = conversation_.turns()[turn];
    Turn edited = editedTurnOf(old, text.toStdString());
    if (old.role == Turn::Role::User) {
        stream_.beginBranch(turn);
        conversation_.append(std::move(edited));
        stream_.answerLastQuestion();
    } else if (old.text != edited.text) {
        const int row = std::min(turn, conversation_.firstAnswerRow());  // candidates are set aside together
        selection_.leaveTurnsFrom(row);
        conversation_.setAsideFrom(row);
        conversation_.append(std::move(edited));
        selection_.notePathChanged();
    }
}

void ChatState::switchBranch(int turn, int offset) {
    if (turn < 0 || turn >= conversation_.rowCount()) {
        return;
    }
    const BranchPlace place = conversation_.placeOf(turn);
    if (offset == 0 || place.index + offset < 0 || place.index + offset >= place.count) {
        return;
    }
    const int id = conversation_.tree().siblingsOf(conversation_.turns()[turn].id)[place.index + offset];
    stream_.abandon();
    selection_.leaveTurnsFrom(turn);
    conversation_.showBranch(id);
    selection_.notePathChanged();
}

void ChatState::keepCandidate(int candidate) {
    if (candidate >= std::ssize(conversation_.candidates())) {
        return;
    }
    selection_.leaveTurnsFrom(conversation_.firstAnswerRow());
    conversation_.keepCandidate(candidate);
    if (conversation_.turns().back().finish) {
        stream_.stop();  // the kept candidate has finished, so the others are no longer needed
    }
    selection_.notePathChanged();
}

void ChatState::replaceConversation(BranchTree tree, std::vector<Turn> turns, const QString& draft) {
    stream_.abandon();
    selection_.closeRecording();
    selection_.leaveTurnsFrom(0);
    Q_EMIT conversationEnding();
    conversation_.assign(std::move(tree), std::move(turns));
    draft_.replace(draft);
    selection_.notePathChanged();
}

}  // namespace kvscope
