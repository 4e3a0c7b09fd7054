// All that the window knows and can do: the model, the conversation, the settings, the faults and the selection.
// Panels read it, call it and follow its signals; they never talk to each other or to the worker.
#pragma once

#include "chat/answer_context.h"
#include "chat/draft.h"
#include "chat/highlights.h"
#include "engine_bridge.h"
#include "faults/fault_list.h"
#include "inspector/cache_spans.h"
#include "state/conversation_model.h"

#include <QThreadPool>

namespace kvscope {

class Inspection;

struct ChatSettings {
    std::string systemPrompt;
    AnswerOptions answer;
    QString problem;  // why the settings as typed cannot be used; messages are refused until it is mended
};

// What opens a model. Each is a path or a hub id.
struct ModelChoice {
    QString source;
    QString adapter;  // empty for none
};

struct ChosenAdapter {
    QString name;
    QString source;
};

// The step that the inspector shows.
struct InspectedStep {
    SharedStepRecord record;                // null when there is none
    int contextTokens = 0;                  // of the model that took the step
    std::vector<int> layerWindows;          // for the rows of a cache without a record
    std::vector<std::string> layerDevices;  // empty when unknown
    std::optional<CacheMark> fault;         // met by the step after this one
};

class Workbench : public QObject {
    Q_OBJECT

public:
    enum class Activity { Idle, Loading, Unloading, Answering, RunningLab, Examining, Comparing };

    explicit Workbench(EngineOptions options);

    Activity activity() const { return activity_; }
    const std::optional<ModelSummary>& model() const { return model_; }
    Inspection& inspection() const { return *inspection_; }
    const ConversationModel& conversation() const { return conversation_; }
    EngineBridge& bridge() { return bridge_; }
    Highlights& highlights() { return highlights_; }
    Draft& draft() { return draft_; }

    // That of the latest load, which may have failed.
    const ModelChoice& requestedChoice() const { return requested_; }

    // That of the model being loaded, else of the one that is loaded, else of the latest unloading or failed load.
    const ModelChoice& currentChoice() const;
    EngineOptions engineOptionsFor(const ModelChoice& choice) const;

    // Empty unless a GPU has been lost, which only a new process can use again.
    const QString& restartReason() const { return restartReason_; }

    // The weights' file was changed or lost under the loaded model.
    bool needsReload() const { return needsReload_; }

    // The model was unloaded, by the user or by a load that did not finish, and no other has taken its place.
    bool isUnloaded() const { return !model_ && !loaded_.source.isEmpty(); }

    // With each of these an answer under way stops, and the chat stays. An adapter without a source finds its base.
    void openModel(const QString& source, const QString& adapter = {});
    void reloadModel();
    void unloadModel();

    // The adapter chosen for this model, whether it is on or off. Another model has none.
    const std::optional<ChosenAdapter>& adapter() const { return adapter_; }
    void openAdapter(const QString& adapter);
    void switchAdapter(bool on);
    void removeAdapter();

    // Reloads the model, if there is one, with the adapter of `options`. The other options hold for later models too.
    void setEngineOptions(EngineOptions options);
    const ChatSettings& chatSettings() const { return chatSettings_; }
    void setChatSettings(ChatSettings settings);

    // These hold for the next answers.
    const std::optional<Constraint>& constraint() const { return constraint_; }
    void setConstraint(std::optional<Constraint> constraint);
    int answerCount() const { return std::min(answerCount_, mostAnswers()); }
    int mostAnswers() const { return engineOptions_.parallel; }
    void setAnswerCount(int count);
    bool samplesGreedily() const;

    bool canSend() const { return model_ && activity_ == Activity::Idle; }
    bool canRegenerate() const { return canSend() && !conversation_.turns().empty(); }
    void send(const QString& text);
    void regenerate();
    void stop();
    void newChat();

    // Each of these makes a sibling of the turn, whose later turns stay with it. An edited question is then answered.
    bool canEditMessage(int turn) const;
    void editMessage(int turn, const QString& text);
    void regenerateTurn(int turn);  // an answer, or a question's answer; it needs canSend()

    // Shows the sibling that is `offset` places from the turn, with its later turns. An answer under way stops.
    void switchBranch(int turn, int offset);

    // For a saved conversation. An answer under way stops.
    void replaceConversation(BranchTree tree, std::vector<Turn> turns, const QString& draft = {});
    void replaceSettings(ChatSettings settings, std::optional<Constraint> constraint);

    // Has the model go on with `text` as it is, with no template, system prompt or earlier turn. It is added to the
    // chat.
    void complete(const QString& text);

    // An answer goes on from its tokens, or from its text if it was edited or another model wrote it. The last one
    // grows where it stands if it would be written as before; any other becomes a new branch.
    bool canContinue(int turn) const;
    void continueAnswer(int turn);

    // A new answer beside the token's own: the same up to there, then `alternative`, one of its step's likeliest.
    // An answer under way stops. `branchProblem` says why it cannot be done; it is empty if it can.
    QString branchProblem(TokenRef token) const;
    void branchFrom(TokenRef token, const ScoredToken& alternative);

    // A pause holds the answer under way, or else the next one, and ends with it. The activity stays Answering.
    bool isPaused() const { return paused_; }
    void pause();
    void resume();

    // Pauses, and lets one more token through. With no answer under way, it continues the last one.
    bool canStepOneToken() const;
    void stepOneToken();

    // Candidates count from 0, and no message can be sent until one is kept. It may still be under way.
    void keepCandidate(int candidate);
    void inspectCandidate(int candidate);

    // That of the selected token or the fault, else the one asked for, else the first that is under way.
    std::optional<int> inspectedCandidate() const;

    // With neither a token selected nor a fault inspected, the inspector is live. Selecting ends the latter.
    const std::optional<TokenRef>& selectedToken() const { return selected_; }
    void selectToken(std::optional<TokenRef> token);

    // The one selected token may be a prompt's instead, and `selectedToken` is then empty. `selectToken` ends it.
    const std::optional<PromptTokenRef>& selectedPromptToken() const { return selectedInPrompt_; }
    void selectPromptToken(PromptTokenRef token);
    bool hasSelection() const { return selected_ || selectedInPrompt_; }
    std::optional<int> selectedTurn() const;  // the row of the answer, for a token of its prompt too

    // These select a token of either kind, if there is one: at a position of a context, or at a byte of a turn's text.
    void selectPosition(const AnswerContext& context, int position);
    void selectText(int turn, int byte);

    // The context of the selected token, else of the answer that the inspector follows.
    std::optional<AnswerContext> inspectedContext() const;

    // Where in it the selected token lies, or else the newest.
    std::optional<int> inspectedPosition() const;

    // The selected token, or the newest, moved by `offset` within its answer. Empty past either end.
    std::optional<TokenRef> tokenBeside(int offset) const;

    // The same, but a prompt's token moves within its context.
    bool canSelectBeside(int offset) const;
    void selectBeside(int offset);

    // The newest answer or the inspected candidate, unless the model has been loaded since.
    const Turn* liveAnswer() const;
    InspectedStep inspectedStep() const;

    // Choosing a fault shows it in the chat if its answer is still there, and else in its recording.
    const FaultList& faults() const { return faults_; }
    void chooseFault(int row);
    bool inspectsFault() const { return inspectedFault_ != nullptr; }
    const std::optional<TurnSpan>& faultToken() const { return faultToken_; }

    // A recording is a capture shown in place of the conversation, which stays as it is. Tokens are those of `shown`.
    const SharedCapture& shownCapture() const { return shownCapture_; }
    const ConversationModel& recording() const { return recording_; }
    const ConversationModel& shown() const { return shownCapture_ ? recording_ : conversation_; }
    void showRecording(const SharedCapture& capture);
    void closeRecording();

    // Shows it, and lists its fault.
    void addCapture(const SharedCapture& capture);

    // Of the recording, or the selected token's answer, or the last answer. Null if that has none.
    SharedCapture captureInView() const;

    // These two work on a thread of their own, since a file may be large.
    void openCapture(const QString& file);
    void saveCapture(const SharedCapture& capture, const QString& file);
    bool hasFileJobs() const { return fileJobs_ > 0; }

    // These do nothing unless the workbench is idle.
    void runLab(const QString& scenario);
    void examine(const ModelChoice& model, std::optional<std::vector<TokenId>> tokens);
    void compare(std::vector<TokenId> tokens, const QString& logitsFile, double tolerance);

Q_SIGNALS:
    void activityChanged();
    void pauseChanged();
    void modelChanged();
    void engineOptionsChanged();
    void answerSettingsChanged();
    void settingsReplaced();    // by another conversation's, which their editors must now show
    void conversationEnding();  // another is about to take its place
    void candidatesChanged();   // they have come or gone, or another branch or conversation is shown
    void progressed(const kvscope::Progress& progress);
    void loadFailed(const QString& message);
    void baseModelNeeded(const QString& adapter, const QString& reason);

    // The conversation is as it was before. `draft` is the message that was refused; empty for a regeneration.
    // `reason` is empty if the user stopped it before it began.
    void promptRefused(const QString& reason, const QString& draft);

    void selectionChanged();
    void inspectedStepChanged();

    void faultChosen(int row);
    void answerCaptured(const QString& fileName);  // a fault has left a capture with the conversation's text
    void recordingChanged();
    void fileJobsChanged();
    void commandFailed(const QString& message);  // a lab run, or the opening or saving of a capture

    // Each comes while the activity is still Examining or Comparing.
    void examined(const kvscope::DoctorReport& report);
    void compared(const kvscope::Comparison& comparison);
    void toolFailed(const QString& message);

private:
    struct Fork {
        int row = 0;
        std::vector<TurnSetAside> replaced;
    };

    void setActivity(Activity activity);
    void ask(Turn question);
    Turn newAnswer(int question) const;
    void beginAnswer();
    void submitAnswers(int count, AnswerOpening opening);
    void select(std::optional<TokenRef> token, std::optional<PromptTokenRef> promptToken);
    void abandonAnswer();
    void refuseAnswer(const QString& reason);
    void endWithFailure(const QString& message);
    void endCancelled();
    std::vector<Turn> takeAnswers();
    void appendAnswers(std::vector<Turn> answers);
    QString settingsProblem() const;

    // Sets aside the turns from this one on, so that the next to be appended is its sibling. They come back if the
    // answer that follows is refused, or is stopped while it is still empty.
    void beginBranch(int turn);
    void undoBranch();
    bool undoEmptyBranch();
    void leaveTurnsFrom(int turn);
    void findLiveTurns();
    void announcePath();

    void followSteering();
    void adoptLayout(PromptLaidOut laidOut);
    void beginSteeredAnswer(int turn, Turn answer, SharedStepRecord forcedStep);
    void setPaused(bool paused);

    void followCandidates();
    void endCandidate(const Answer& answer);

    void followLoads();
    void adoptModel(const ModelSummary& model);
    void endLoad();
    void setModel(std::optional<ModelSummary> model);

    void followDiagnoses();
    void endAnswer(const Answer& answer);
    void noteEnding(const Answer& answer);
    void listFaults(const Answer& answer);
    void noteDeviceLoss(const std::optional<Fault>& fault);
    void addFault(ListedFault fault);
    void inspectFault(const SharedCapture& capture, std::optional<TurnSpan> token);
    void startFileJob(std::function<void()> job);

    EngineOptions engineOptions_;
    ChatSettings chatSettings_;
    std::optional<Constraint> constraint_;
    int answerCount_ = 1;
    Activity activity_ = Activity::Idle;
    std::optional<ModelSummary> model_;
    ModelChoice loaded_;  // of the model last loaded
    ModelChoice requested_;
    std::optional<ChosenAdapter> adapter_;
    QString restartReason_;
    bool needsReload_ = false;
    ConversationModel conversation_;
    std::optional<Fork> fork_;  // where the answer under way branched off
    int firstLiveId_ = 0;       // turns from this id on were written since the model was loaded
    std::optional<int> chosenCandidate_;
    int firstLiveTurn_ = 0;
    std::optional<TokenRef> selected_;
    std::optional<PromptTokenRef> selectedInPrompt_;
    SharedStepRecord forcedStep_;    // of a branch that the engine has yet to take up
    bool continuesInPlace_ = false;  // the answer under way is an old one, which a refusal leaves as it is
    bool paused_ = false;
    FaultList faults_;
    SharedCapture inspectedFault_;
    std::optional<TurnSpan> faultToken_;
    SharedCapture shownCapture_;
    ConversationModel recording_;
    Highlights highlights_;
    Draft draft_;
    int fileJobs_ = 0;
    EngineBridge bridge_;
    Inspection* inspection_;
    QThreadPool fileThread_;  // last, so that a file is whole before the rest goes
};

}  // namespace kvscope
