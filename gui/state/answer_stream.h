// The answer that is being written. It sends the request, puts the events into the conversation, and pauses or stops.
#pragma once

#include "state/answer_settings.h"
#include "state/selection.h"

namespace kvscope {

class AnswerStream : public QObject {
    Q_OBJECT

public:
    AnswerStream(Requests& requests, const ModelState& model, const AnswerSettings& settings,
                 ConversationModel& conversation, Selection& selection);

    bool isRunning() const { return request_.isRunning(); }  // even while it is paused
    bool isWriting() const { return isRunning() && !isPaused(); }
    bool canStart() const { return model_.isReady() && !isRunning(); }

    // After `stop` the engine's last tokens still arrive. `abandon` ends the answer at once, as it stands.
    void stop() { request_.cancel(); }
    void abandon();

    // A pause holds the answer under way, or else the next one, and ends with that answer.
    bool isPaused() const { return allowedTokens_.has_value(); }
    void setPaused(bool isPaused);
    void allowOneToken();  // this pauses too

    // ChatState and Steering start answers with the rest, which need a model.

    // An empty answer to the question in this row, from the loaded model and under the present constraint.
    Turn newAnswer(int question) const;

    // Sets aside the turns from this one on, so that the next to be appended is its sibling. They come back if the
    // answer that follows is refused, or is stopped while it is still empty.
    void beginBranch(int turn);
    void answerLastQuestion();

    // Writes a sibling of `turn` that goes on from `start`. `forcedStep`, unless it is null, is the record for the
    // opening's last token, which joins the answer once the engine has said what it adds to the text.
    void answerFrom(int turn, Turn start, AnswerOpening opening, SharedStepRecord forcedStep);
    void extendLastAnswer(AnswerOpening opening);

Q_SIGNALS:
    void changed();  // it has started, ended, paused or resumed, or `canStart` has changed
    void stepped();
    void answered(const kvscope::Answer& answer);

    // The conversation is as it was before. `draft` is the message that was refused, and is empty for a regeneration.
    // `reason` is empty if the user stopped the answer before it began.
    void refused(const QString& reason, const QString& draft);

private:
    struct Fork {
        int row = 0;
        std::vector<TurnSetAside> replaced;
    };

    void submit(int count, AnswerOpening opening);
    void adoptLayout(PromptLaidOut laidOut);
    void finish(const Answer& answer);
    void endWithoutAnswer(const RequestEnded& ending);
    void refuse(const QString& reason);
    void end();
    void undoBranch(const Fork& fork);
    bool undoEmptyBranch();

    RequestSlot request_;
    const ModelState& model_;
    const AnswerSettings& settings_;
    ConversationModel& conversation_;
    Selection& selection_;
    int awaitedAnswers_ = 0;
    std::optional<int> allowedTokens_;  // set during a pause: what an answer that starts now may sample
    std::optional<Fork> fork_;          // where the answer under way branched off
    SharedStepRecord forcedStep_;
    bool extendsOldAnswer_ = false;  // a refusal then leaves that answer as it is
};

}  // namespace kvscope
