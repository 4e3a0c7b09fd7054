// Streams the current answer: sends its request, adds the events to the conversation, and pauses or stops it.
#pragma once

#include "state/answer_settings.h"
#include "state/selection.h"

namespace kvscope {

class AnswerStream : public QObject {
    Q_OBJECT

public:
    AnswerStream(Requests& requests, const ModelState& model, const AnswerSettings& settings,
                 ConversationModel& conversation, Selection& selection);

    bool isRunning() const { return request_.isRunning(); }  // also true while the answer is paused
    bool isWriting() const { return isRunning() && !isPaused(); }
    bool canStart() const { return model_.isReady() && !isRunning(); }

    // After `stop`, the engine's last tokens still arrive. `abandon` ends the answer at once and drops them.
    void stop() { request_.cancel(); }
    void abandon();

    // A pause applies to the running answer, or to the next one if none is running. It ends when that answer ends.
    bool isPaused() const { return allowedTokens_.has_value(); }
    void setPaused(bool isPaused);
    void allowOneToken();  // also pauses the answer

    // ChatState and Steering use the functions below to start answers. A model must be loaded.

    // Returns an empty answer to the question in this row, labelled with the loaded model and the current constraint.
    Turn newAnswer(int question) const;

    // Sets aside `turn` and all later turns, so that the next turn appended is a sibling of `turn`. They are restored
    // if the new answer is refused, or is stopped while it is still empty.
    void beginBranch(int turn);
    void answerLastQuestion();

    // Generates a sibling of `turn` that continues from `start`. `forcedStep`, if not null, is the record for the last
    // token of `opening`. That token is added to the answer once the engine has reported its text.
    void answerFrom(int turn, Turn start, AnswerOpening opening, SharedStepRecord forcedStep);
    void extendLastAnswer(AnswerOpening opening);

Q_SIGNALS:
    void changed();  // the answer has started, ended, paused or resumed, or `canStart` has changed
    void stepped();
    void answered(const kvscope::Answer& answer);

    // The request was refused, and the conversation has been restored. `draft` is the refused message, or empty for a
    // regeneration. `reason` is empty if the user stopped the answer before it began.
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
    bool hasSystemPrompt_ = false;      // the running answer's prompt has the system prompt of the settings
    std::optional<int> allowedTokens_;  // set while paused: how many tokens a new answer may sample
    std::optional<Fork> fork_;          // where the running answer branched off
    SharedStepRecord forcedStep_;
    bool extendsOldAnswer_ = false;  // if true, a refusal leaves the existing answer in place
};

}  // namespace kvscope
