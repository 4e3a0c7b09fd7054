// The commands that continue an answer: from its end, from an alternative token, or one token at a time.
#pragma once

#include "state/answer_stream.h"

namespace kvscope {

class Steering {
public:
    Steering(const ModelState& model, const AnswerSettings& settings, Selection& selection, AnswerStream& stream)
        : model_(model), settings_(settings), selection_(selection), stream_(stream) {}

    // An answer continues from its tokens, or from its text if it was edited or another model generated it. The last
    // answer grows in place if its context size, devices and kind of constraint are unchanged. Others start a branch.
    bool canContinue(int turn) const;
    void continueAnswer(int turn);

    // Generates a sibling answer that is the same up to `token`, and has `alternative` there. A running answer stops.
    void branchFrom(TokenRef token, const ScoredToken& alternative);

    // These explain why no branch can start at `token`, or why `alternative` is not offered. Empty means no problem.
    QString branchProblem(TokenRef token) const;
    QString offerProblem(TokenRef token, const ScoredToken& alternative) const;

    // Stepping pauses generation and samples one more token. If no answer is running, it continues the last one.
    bool canPause() const { return !model_.isRemote(); }
    bool canStepOneToken() const {
        return canPause() && (stream_.isRunning() || canContinue(conversation_.rowCount() - 1));
    }
    void stepOneToken();

private:
    const ModelState& model_;
    const AnswerSettings& settings_;
    Selection& selection_;
    AnswerStream& stream_;
    const ConversationModel& conversation_ = selection_.conversation();
};

}  // namespace kvscope
