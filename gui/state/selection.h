// What the user is looking at: the conversation or a recording, and in it a token, a candidate or a fault. With nothing
// selected the inspector is live, which means that it follows the newest token.
#pragma once

#include "chat/answer_context.h"
#include "state/cache_spans.h"
#include "state/conversation_model.h"
#include "state/model_state.h"
#include "state/recording.h"

namespace kvscope {

// The step that the inspector shows.
struct InspectedStep {
    SharedStepRecord record;                // null when there is none
    int contextTokens = 0;                  // the context size of the model that ran the step
    std::vector<LayerSummary> layers;       // gives the cache its rows when there is no record
    std::vector<std::string> layerDevices;  // empty when unknown
    std::optional<CacheMark> fault;         // where the next step faulted
};

class Selection : public QObject {
    Q_OBJECT

public:
    Selection(const ConversationModel& conversation, const ModelState& model);

    // A recording is a capture, a script's run or a served request that is shown in place of the conversation. Turn and
    // token indices refer to `shown`.
    const ConversationModel& conversation() const { return conversation_; }
    const ConversationModel& recording() const { return recording_; }
    const ConversationModel& shown() const { return showsRecording() ? recording_ : conversation_; }
    bool showsRecording() const { return !recording_.turns().empty(); }
    const SharedCapture& shownCapture() const { return shownCapture_; }  // null unless the recording is a capture
    const SharedScriptView& shownScript() const { return script_; }      // null unless it is a script's run
    bool showsFile() const { return shownCapture_ || script_; }
    void showRecording(const SharedCapture& capture);

    // Returns the recording's turns. The caller may let their last answer grow until the next `recordingChanged`.
    Conversation& show(Recording recording);
    void closeRecording();  // this clears the selection too, even if no recording is shown

    // Shows the same run with its news, and keeps the selected step.
    void updateScript(Recording recording);

    // A script's step is selected along with the token that it predicted, if the turns have that token.
    const std::optional<ScriptStep>& selectedScriptStep() const { return scriptStep_; }
    std::optional<ScriptStep> inspectedScriptStep() const;  // the selected one, or else the newest
    void selectScriptStep(ScriptStep step);

    // The selected token belongs either to an answer or to a prompt.
    const std::optional<TokenRef>& selectedToken() const { return selected_; }
    const std::optional<PromptTokenRef>& selectedPromptToken() const { return selectedInPrompt_; }
    bool hasSelection() const { return selected_ || selectedInPrompt_; }
    void selectToken(std::optional<TokenRef> token) { select(token, std::nullopt); }

    // These select the token at a position of a context, or at a byte of a turn's text, if there is one.
    void selectPosition(const AnswerContext& context, int position);
    void selectText(int turn, int byte);

    // Returns the answer token `offset` places from the selected token (or the newest). Empty past either end.
    std::optional<TokenRef> tokenBeside(int offset) const;

    // The selection moves within its answer, or within the whole context if a prompt token is selected.
    bool canSelectBeside(int offset) const;
    void selectBeside(int offset);

    // Returns the candidate with the selected token or the fault, else the chosen one, else the first still running.
    std::optional<int> inspectedCandidate() const;
    void inspectCandidate(int candidate);

    // Shows the fault in the conversation if its answer is still there, and otherwise in its recording.
    void inspectFault(const SharedCapture& capture);
    bool inspectsFault() const { return inspectedFault_ != nullptr; }
    const std::optional<TurnSpan>& faultToken() const { return faultToken_; }

    // Returns the inspected candidate or the newest answer. Null if a model has been loaded since it was generated.
    const Turn* liveAnswer() const;

    // Returns the model of the recording or the fault that is shown, or else the loaded one. It is null if there is
    // neither.
    const ModelSummary* inspectedModel() const;

    // These describe the selected token, or else the newest token of the answer that the inspector follows.
    InspectedStep inspectedStep() const;
    std::optional<AnswerContext> inspectedContext() const;
    std::optional<int> inspectedPosition() const;
    SharedCapture captureInView() const;

    // Code that changes the conversation must call these, to keep the selection valid.
    void leaveTurnsFrom(int turn);  // before these turns are removed or set aside
    void leaveAnswer(int turn);     // before this answer's tokens are replaced
    void countAsLive(int turn);     // when the loaded model continues this older answer
    void notePathChanged();         // after turns are added or removed
    void noteAnswerChanged();       // after the last answer has grown or ended

Q_SIGNALS:
    void changed();  // the selected token or fault has changed, or has been cleared
    void inspectedStepChanged();
    void recordingChanged();

    // These enclose an update of a script's turns through which the reader should stay in the same place.
    void scriptWillGrow();
    void scriptHasGrown();

    void pathChanged();  // another branch or conversation is shown, or candidates were added or removed

private:
    std::optional<int> selectedTurn() const;
    void select(std::optional<TokenRef> token, std::optional<PromptTokenRef> promptToken);
    void markScriptFault();
    void markFault(const SharedCapture& capture, std::optional<TurnSpan> token);

    const ConversationModel& conversation_;
    const ModelState& model_;
    ConversationModel recording_;
    SharedCapture shownCapture_;
    SharedScriptView script_;
    std::optional<ScriptStep> scriptStep_;
    std::shared_ptr<const ModelSummary> recordedModel_;
    std::optional<TokenRef> selected_;
    std::optional<PromptTokenRef> selectedInPrompt_;
    std::optional<int> chosenCandidate_;
    SharedCapture inspectedFault_;
    std::optional<TurnSpan> faultToken_;
    int firstLiveId_ = 0;  // turns with this id or a higher one belong to the loaded model
};

}  // namespace kvscope
