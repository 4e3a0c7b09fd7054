// The commands that change the conversation's messages and branches, and the text that has not been sent yet.
#pragma once

#include "state/answer_stream.h"
#include "state/draft.h"

namespace kvscope {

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
