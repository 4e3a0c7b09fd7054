// The commands that make an answer go on: from its end, from another token, or by one token at a time.
#pragma once

#include "state/answer_stream.h"

namespace kvscope {

class Steering {
public:
    Steering(const ModelState& model, const AnswerSettings& settings, Selection& selection, AnswerStream& stream)
        : model_(model), settings_(settings), selection_(selection), stream_(stream) {}

    // An answer goes on from its tokens, or from its text if it was edited or another model wrote it. The last answer
    // grows in place if its context size, devices and kind of constraint still hold. Any other becomes a new branch.
    bool canContinue(int turn) const;
    void continueAnswer(int turn);

    // Writes a sibling answer that is the same up to `token`, and has `alternative` there. An answer under way stops.
    void branchFrom(TokenRef token, const ScoredToken& alternative);

    // These say why no branch can start at the token, and why the user is not offered this one. Empty means no problem.
    QString branchProblem(TokenRef token) const;
    QString offerProblem(TokenRef token, const ScoredToken& alternative) const;

    // Pauses, and lets one more token through. With no answer under way, it continues the last one.
    bool canStepOneToken() const { return stream_.isRunning() || canContinue(conversation_.rowCount() - 1); }
    void stepOneToken();

private:
    const ModelState& model_;
    const AnswerSettings& settings_;
    Selection& selection_;
    AnswerStream& stream_;
    const ConversationModel& conversation_ = selection_.conversation();
};

}  // namespace kvscope
