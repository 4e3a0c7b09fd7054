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

    // The text of a message's editor, or nothing while that is closed or unchanged.
    void setEdit(const QString& text) { set(edit_, text); }

    // Both together, as they are saved. An edit thus comes back in the message box. Blank space alone is no draft.
    QString unsentText() const {
        const QString text = edit_.isEmpty() || message_.isEmpty() ? edit_ + message_ : edit_ + '\n' + message_;
        return text.trimmed().isEmpty() ? QString() : text;
    }

    // Another conversation has been opened, and this is its draft.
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

    // The model goes on with a plain text as it is, with no template, system prompt or earlier turn.
    void send(const QString& text, bool isPlain = false);

    // These make a sibling of the turn, whose later turns stay with it. For a question, its answer is regenerated.
    bool canRegenerate() const { return stream_.canStart() && !conversation_.turns().empty(); }
    void regenerate() { regenerateTurn(conversation_.rowCount() - 1); }
    void regenerateTurn(int turn);
    bool canEditMessage(int turn) const;
    void editMessage(int turn, const QString& text);  // an edited question is then answered

    // Shows the sibling that is `offset` places from the turn, with its later turns. An answer under way stops.
    void switchBranch(int turn, int offset);

    // Candidates count from 0. No message can be sent until one is kept, and that one may still be under way.
    void keepCandidate(int candidate);

    // These stop an answer that is under way.
    void newChat() { replaceConversation({}, {}); }
    void replaceConversation(BranchTree tree, std::vector<Turn> turns, const QString& draft = {});

Q_SIGNALS:
    void conversationEnding();                                  // another is about to take its place
    void refused(const QString& reason, const QString& draft);  // see AnswerStream::refused

private:
    ConversationModel& conversation_;
    Selection& selection_;
    AnswerStream& stream_;
    Draft draft_;
};

}  // namespace kvscope
