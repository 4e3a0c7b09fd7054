// The commands that change the conversation's messages and branches, and the text that has not been sent yet.
#pragma once

#include "state/answer_stream.h"

#include <utility>

namespace kvscope {

// What the user has typed in the open conversation and has not sent.
class Draft : public QObject {
    Q_OBJECT

public:
    // The text of the message box.
    const QString& message() const { return message_; }
    void setMessage(const QString& text) { set(message_, text); }

    // Sets the text of the message editor. It is empty while the editor is closed or unchanged.
    void setEdit(const QString& text) { set(edit_, text); }

    // Joins the edit and the message for saving, so an edit is restored into the message box. Whitespace is no draft.
    QString unsentText() const {
        const QString text = edit_.isEmpty() || message_.isEmpty() ? edit_ + message_ : edit_ + '\n' + message_;
        return text.trimmed().isEmpty() ? QString() : text;
    }

    // Replaces the draft with that of a conversation that has just been opened.
    void replace(const QString& message) {
        message_ = message;
        edit_.clear();
        Q_EMIT replaced();
    }

Q_SIGNALS:
    void typed();
    void replaced();

private:
    void set(QString& part, const QString& text) {
        if (std::exchange(part, text) != text) {
            Q_EMIT typed();
        }
    }

    QString message_;
    QString edit_;
};

class ChatState : public QObject {
    Q_OBJECT

public:
    ChatState(ConversationModel& conversation, Selection& selection, AnswerStream& stream);

    const ConversationModel& conversation() const { return conversation_; }
    Draft& draft() { return draft_; }

    // With `isPlain`, the model completes the text as it is, with no chat template, system prompt or earlier turns.
    void send(const QString& text, bool isPlain = false);

    // Regenerating or editing a turn makes a sibling of it, and later turns stay with the original. If `turn` is a
    // question, `regenerateTurn` regenerates its answer.
    bool canRegenerate() const { return canRegenerateTurn(conversation_.rowCount() - 1); }
    bool canRegenerateTurn(int turn) const;
    void regenerate() { regenerateTurn(conversation_.rowCount() - 1); }
    void regenerateTurn(int turn);
    bool canEditMessage(int turn) const;
    void editMessage(int turn, const QString& text);  // an edited question is then answered

    // Shows the sibling that is `offset` places from `turn`, with its later turns. This stops a running answer.
    void switchBranch(int turn, int offset);

    // Candidates count from 0. No message can be sent until one is kept. The kept one may still be generating.
    void keepCandidate(int candidate);

    // Both functions stop a running answer.
    void newChat() { replaceConversation({}, {}); }
    void replaceConversation(BranchTree tree, std::vector<Turn> turns, const QString& draft = {});

Q_SIGNALS:
    void conversationEnding();                                  // another conversation is about to replace this one
    void refused(const QString& reason, const QString& draft);  // see AnswerStream::refused

private:
    ConversationModel& conversation_;
    Selection& selection_;
    AnswerStream& stream_;
    Draft draft_;
};

}  // namespace kvscope
