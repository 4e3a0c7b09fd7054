#include "workbench.h"

#include "faults/recording.h"
#include "inspector/inspection.h"
#include "log.h"
#include "wording.h"

#include <algorithm>

namespace kvscope {

Workbench::Workbench(EngineOptions options) : engineOptions_(std::move(options)), inspection_(new Inspection(*this)) {
    connect(&bridge_, &EngineBridge::progressed, this, &Workbench::progressed);
    connect(&bridge_, &EngineBridge::noticed, this, [this](const QString& text) {
        if (activity_ == Activity::Answering) {
            conversation_.addNotice(text.toStdString());
        }
    });
    connect(&bridge_, &EngineBridge::stepped, this, [this](const std::vector<SharedStepRecord>& records) {
        conversation_.addSteps(records);
        if (!hasSelection()) {
            Q_EMIT inspectedStepChanged();
        }
    });
    connect(&bridge_, &EngineBridge::answered, this, &Workbench::endAnswer);
    connect(&bridge_, &EngineBridge::cancelled, this, &Workbench::endCancelled);
    connect(&bridge_, &EngineBridge::failed, this, &Workbench::endWithFailure);
    followSteering();
    followCandidates();
    followLoads();
    followDiagnoses();
    fileThread_.setMaxThreadCount(1);
}

void Workbench::endCancelled() {
    if (activity_ == Activity::Loading) {
        endLoad();
    } else if (activity_ == Activity::Answering) {
        refuseAnswer({});  // its constraint was still being compiled
    } else {
        setActivity(Activity::Idle);
    }
}

void Workbench::endWithFailure(const QString& message) {
    if (activity_ == Activity::Loading) {
        logError(message.toStdString());
        endLoad();
        Q_EMIT loadFailed(message);
    } else if (activity_ == Activity::Answering) {
        // Tokens that a branch has copied come with no step, and an old answer stays ended until it is taken up.
        const auto hasWritten = [this](const Turn& turn) {
            return turn.firstStep && !turn.tokens.empty() && !(continuesInPlace_ && turn.finish);
        };
        if (std::ranges::any_of(std::span(conversation_.turns()).subspan(conversation_.firstAnswerRow()), hasWritten)) {
            conversation_.fail(message.toStdString());
            setActivity(Activity::Idle);
        } else {
            refuseAnswer(message);
        }
    } else {
        Q_EMIT activity_ == Activity::RunningLab ? commandFailed(message) : toolFailed(message);
        setActivity(Activity::Idle);
    }
}

void Workbench::setChatSettings(ChatSettings settings) {
    chatSettings_ = std::move(settings);
    Q_EMIT answerSettingsChanged();
}

void Workbench::setConstraint(std::optional<Constraint> constraint) {
    constraint_ = std::move(constraint);
    Q_EMIT answerSettingsChanged();
}

void Workbench::send(const QString& text) {
    ask({.role = Turn::Role::User, .text = text.toStdString()});
}

void Workbench::ask(Turn question) {
    if (!conversation_.candidates().empty()) {
        Q_EMIT promptRefused("Keep one of the answers first: the chat goes on from that one.",
                             QString::fromStdString(question.text));
    } else if (canSend()) {
        conversation_.append(std::move(question));
        beginAnswer();
    }
}

void Workbench::regenerate() {
    regenerateTurn(conversation_.rowCount() - 1);
}

QString Workbench::settingsProblem() const {
    if (constraint_ && constraint_->text.empty()) {
        return "The constraint is empty. Write one, or choose None in its editor.";
    }
    return chatSettings_.problem.isEmpty() ? QString() : "Settings: " + chatSettings_.problem;
}

Turn Workbench::newAnswer(int question) const {
    return {.role = Turn::Role::Assistant,
            .isPlain = conversation_.turns()[question].isPlain,
            .modelName = titleOf(*model_).toStdString(),
            .contextTokens = model_->contextTokens,
            .layerDevices = model_->layerDevices,
            .constraint = constraint_ ? std::optional(constraint_->kind) : std::nullopt};
}

void Workbench::beginAnswer() {
    closeRecording();
    const Turn answer = newAnswer(conversation_.rowCount() - 1);
    const int count = answer.isPlain ? 1 : answerCount();
    std::vector<Turn> answers(count, answer);
    for (int sequence = 0; sequence < count; ++sequence) {
        answers[sequence].sequence = sequence;
        answers[sequence].isCandidate = count > 1;
    }
    appendAnswers(std::move(answers));
    submitAnswers(count, {});
}

// Has the engine write the last `count` turns.
void Workbench::submitAnswers(int count, AnswerOpening opening) {
    if (const QString problem = settingsProblem(); !problem.isEmpty()) {
        refuseAnswer(problem);
        return;
    }
    std::vector<Message> messages = conversation_.messages(chatSettings_.systemPrompt);
    messages.resize(messages.size() - count);
    AnswerOptions options = chatSettings_.answer;
    options.constraint = constraint_;
    options.opening = std::move(opening);
    if (conversation_.turns().back().isPlain) {
        bridge_.complete(std::move(messages.back().content), options);
    } else if (count > 1) {
        bridge_.answerSeveral(std::move(messages), options, count);
    } else {
        bridge_.answer(std::move(messages), options);
    }
    setActivity(Activity::Answering);
}

void Workbench::refuseAnswer(const QString& reason) {
    if (continuesInPlace_) {
        conversation_.interrupt();
        setActivity(Activity::Idle);
        Q_EMIT promptRefused(reason, {});
        return;
    }
    const int question = conversation_.firstAnswerRow() - 1;
    const bool isNewQuestion = !fork_ || fork_->row <= question;
    const QString draft = isNewQuestion ? QString::fromStdString(conversation_.turns()[question].text) : QString();
    if (!fork_) {
        fork_ = Fork{.row = question};
    }
    undoBranch();
    setActivity(Activity::Idle);
    Q_EMIT promptRefused(reason, draft);
}

void Workbench::abandonAnswer() {
    if (activity_ == Activity::Answering) {
        bridge_.abandon();
        if (!undoEmptyBranch()) {
            conversation_.interrupt();
        }
        setActivity(Activity::Idle);
    }
}

void Workbench::stop() {
    bridge_.stop();
}

std::vector<Turn> Workbench::takeAnswers() {
    const int first = conversation_.firstAnswerRow();
    if (!shownCapture_ && (selectedTurn() >= first || faultToken_)) {
        selectToken(std::nullopt);
    }
    firstLiveTurn_ = std::min(firstLiveTurn_, first);
    chosenCandidate_.reset();
    return conversation_.takeAnswers();
}

void Workbench::appendAnswers(std::vector<Turn> answers) {
    for (Turn& answer : answers) {
        conversation_.append(std::move(answer));
    }
    Q_EMIT candidatesChanged();
}

void Workbench::setActivity(Activity activity) {
    activity_ = activity;
    if (activity != Activity::Answering) {
        fork_.reset();
    }
    Q_EMIT activityChanged();
}

void Workbench::selectToken(std::optional<TokenRef> token) {
    select(token, std::nullopt);
}

void Workbench::select(std::optional<TokenRef> token, std::optional<PromptTokenRef> promptToken) {
    if (token != selected_ || promptToken != selectedInPrompt_ || inspectedFault_) {
        selected_ = token;
        selectedInPrompt_ = promptToken;
        inspectedFault_.reset();
        faultToken_.reset();
        if (hasSelection()) {
            chosenCandidate_ = inspectedCandidate();  // going back to live stays with it
        }
        Q_EMIT selectionChanged();
        Q_EMIT inspectedStepChanged();
    }
}

std::optional<TokenRef> Workbench::tokenBeside(int offset) const {
    if (shown().turns().empty()) {
        return std::nullopt;
    }
    int turn = shown().rowCount() - 1;
    if (hasSelection()) {
        turn = *selectedTurn();
    } else if (const auto candidate = inspectedCandidate()) {
        turn = conversation_.firstAnswerRow() + *candidate;
    } else if (shownCapture_ && shownCapture_->fault) {
        turn = 2 * shownCapture_->fault->sequence + 1;
    }
    const int count = static_cast<int>(shown().turns()[turn].tokens.size());
    const int token = (selected_ ? selected_->token : selectedInPrompt_ ? -1 : count - 1) + offset;
    if (token < 0 || token >= count) {
        return std::nullopt;
    }
    return TokenRef{.turn = turn, .token = token};
}

const Turn* Workbench::liveAnswer() const {
    if (const auto candidate = inspectedCandidate(); candidate && conversation_.firstAnswerRow() >= firstLiveTurn_) {
        if (const Turn& turn = conversation_.candidates()[*candidate]; turn.latestStep) {
            return &turn;
        }
    }
    for (int row = conversation_.rowCount() - 1; row >= firstLiveTurn_; --row) {
        if (const Turn& turn = conversation_.turns()[row]; turn.latestStep) {
            return &turn;
        }
    }
    return nullptr;
}

InspectedStep Workbench::inspectedStep() const {
    InspectedStep step;
    const SharedCapture& capture = inspectedFault_ ? inspectedFault_ : shownCapture_;
    if (capture || model_) {
        const ModelSummary& model = capture ? capture->model : *model_;
        step = {.contextTokens = model.contextTokens,
                .layerWindows = model.layerWindows,
                .layerDevices = model.layerDevices};
    }
    if (inspectedFault_) {
        step.record = lastRecordBeforeFault(*inspectedFault_);
        step.fault = cacheMarkOf(*inspectedFault_);
    } else if (selected_) {
        const Turn& turn = shown().turns()[selected_->turn];
        step.record = turn.tokens[selected_->token].record;
        step.contextTokens = turn.contextTokens;
        step.layerDevices = turn.layerDevices;
    } else if (selectedInPrompt_) {
        // A prompt is read in chunks, so this is the cache as all of it left it.
        const Turn& turn = shown().turns()[selectedInPrompt_->turn];
        const int first = turn.prompts[selectedInPrompt_->prompt]->firstAnswerToken;
        step.record = first < std::ssize(turn.tokens) ? turn.tokens[first].record : turn.latestStep;
        step.contextTokens = turn.contextTokens;
        step.layerDevices = turn.layerDevices;
    } else if (const Turn* turn = shownCapture_ ? &recording_.turns().back() : liveAnswer()) {
        step.record = turn->latestStep;
        step.contextTokens = turn->contextTokens;
    }
    return step;
}

}  // namespace kvscope
