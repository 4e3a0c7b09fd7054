// What the user is looking at: the conversation or a recording, and in it a token, a candidate or a fault. With nothing
// selected the inspector is live, which means that it follows the newest token.
#pragma once

#include "chat/answer_context.h"
#include "state/cache_spans.h"
#include "state/conversation_model.h"
#include "state/model_state.h"

namespace kvscope {

// The step that the inspector shows.
struct InspectedStep {
    SharedStepRecord record;                // null when there is none
    int contextTokens = 0;                  // of the model that took the step
    std::vector<int> layerWindows;          // gives the cache its rows when there is no record
    std::vector<std::string> layerDevices;  // empty when unknown
    std::optional<CacheMark> fault;         // where the next step met a fault
};

class Selection : public QObject {
    Q_OBJECT

public:
    Selection(const ConversationModel& conversation, const ModelState& model);

    // A recording is a capture that is shown in place of the conversation. Turns and tokens are those of `shown`.
    const ConversationModel& conversation() const { return conversation_; }
    const ConversationModel& recording() const { return recording_; }
    const ConversationModel& shown() const { return shownCapture_ ? recording_ : conversation_; }
    const SharedCapture& shownCapture() const { return shownCapture_; }
    void showRecording(const SharedCapture& capture);
    void closeRecording();  // this clears the selection too, even if no recording is shown

    // The selected token belongs either to an answer or to a prompt.
    const std::optional<TokenRef>& selectedToken() const { return selected_; }
    const std::optional<PromptTokenRef>& selectedPromptToken() const { return selectedInPrompt_; }
    bool hasSelection() const { return selected_ || selectedInPrompt_; }
    void selectToken(std::optional<TokenRef> token) { select(token, std::nullopt); }

    // These select the token at a position of a context, or at a byte of a turn's text, if there is one.
    void selectPosition(const AnswerContext& context, int position);
    void selectText(int turn, int byte);

    // The answer's token that is `offset` places from the selected or the newest one. Empty past either end.
    std::optional<TokenRef> tokenBeside(int offset) const;

    // These move the selection within its answer, or within its context if the token is a prompt's.
    bool canSelectBeside(int offset) const;
    void selectBeside(int offset);

    // The candidate that has the selected token or the fault, else the chosen one, else the first that is under way.
    std::optional<int> inspectedCandidate() const;
    void inspectCandidate(int candidate);

    // Shows the fault in the conversation if its answer is still there, and otherwise in its recording.
    void inspectFault(const SharedCapture& capture);
    bool inspectsFault() const { return inspectedFault_ != nullptr; }
    const std::optional<TurnSpan>& faultToken() const { return faultToken_; }

    // The inspected candidate or the newest answer. Null if a model has been loaded since that was written.
    const Turn* liveAnswer() const;

    // These describe the selected token, or else the newest token of the answer that the inspector follows.
    InspectedStep inspectedStep() const;
    std::optional<AnswerContext> inspectedContext() const;
    std::optional<int> inspectedPosition() const;
    SharedCapture captureInView() const;

    // Whoever changes the conversation calls these.
    void leaveTurnsFrom(int turn);  // before these turns are removed or set aside
    void leaveAnswer(int turn);     // before this answer's tokens are replaced
    void countAsLive(int turn);     // the loaded model goes on with this old answer
    void notePathChanged();         // turns have come or gone
    void noteAnswerChanged();       // the last answer has grown or ended

Q_SIGNALS:
    void changed();  // another token or fault, or none, is selected
    void inspectedStepChanged();
    void recordingChanged();
    void pathChanged();  // another branch or conversation is shown, or candidates have come or gone

private:
    std::optional<int> selectedTurn() const;
    void select(std::optional<TokenRef> token, std::optional<PromptTokenRef> promptToken);
    void markFault(const SharedCapture& capture, std::optional<TurnSpan> token);

    const ConversationModel& conversation_;
    const ModelState& model_;
    ConversationModel recording_;
    SharedCapture shownCapture_;
    std::optional<TokenRef> selected_;
    std::optional<PromptTokenRef> selectedInPrompt_;
    std::optional<int> chosenCandidate_;
    SharedCapture inspectedFault_;
    std::optional<TurnSpan> faultToken_;
    int firstLiveId_ = 0;  // the loaded model wrote the turns from this id on
};

}  // namespace kvscope
