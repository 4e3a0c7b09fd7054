#include "state/selection.h"

#include "state/script_view.h"

#include <algorithm>

namespace kvscope {

Selection::Selection(const ConversationModel& conversation, const ModelState& model)
    : conversation_(conversation), model_(model) {
    const auto forgetLiveTurns = [this] { firstLiveId_ = conversation_.tree().nextId(); };
    connect(&conversation, &ConversationModel::modelReset, this, forgetLiveTurns);
    connect(&model, &ModelState::replaced, this, forgetLiveTurns);
    connect(&model, &ModelState::changed, this, &Selection::inspectedStepChanged);
}

void Selection::showRecording(const SharedCapture& capture) {
    Recording recording = recordingOf(*capture);
    recording.capture = capture;
    recording.model = {capture, &capture->model};
    show(std::move(recording));
}

Conversation& Selection::show(Recording recording) {
    selectToken(std::nullopt);
    shownCapture_ = recording.capture;
    script_ = recording.script;
    recordedModel_ = recording.model;
    recording_.assign(std::move(recording.turns), std::move(recording.expertLoad));
    Q_EMIT recordingChanged();
    markFault(shownCapture_ && shownCapture_->fault ? shownCapture_ : nullptr, recording.faultToken);
    return recording_;
}

void Selection::closeRecording() {
    selectToken(std::nullopt);
    if (showsRecording()) {
        shownCapture_.reset();
        script_.reset();
        recordedModel_.reset();
        recording_.clear();
        Q_EMIT recordingChanged();
        Q_EMIT inspectedStepChanged();
    }
}

void Selection::updateScript(Recording recording) {
    const bool keepsPlace = scriptStep_ ? script_->turnOf(*scriptStep_) == recording.script->turnOf(*scriptStep_)
                                        : recording_.rowCount() <= std::ssize(recording.turns);
    if (keepsPlace) {
        Q_EMIT scriptWillGrow();
    }
    selected_.reset();
    selectedInPrompt_.reset();
    faultToken_.reset();
    script_ = recording.script;
    recording_.assign(std::move(recording.turns));
    if (scriptStep_) {
        selectScriptStep(*scriptStep_);
    } else {
        Q_EMIT changed();
        Q_EMIT inspectedStepChanged();
    }
    if (keepsPlace) {
        Q_EMIT scriptHasGrown();
    }
}

std::optional<ScriptStep> Selection::inspectedScriptStep() const {
    return script_ && !scriptStep_ ? script_->steps.newestStep() : scriptStep_;
}

void Selection::selectScriptStep(ScriptStep step) {
    scriptStep_ = step;
    selected_.reset();
    selectedInPrompt_.reset();
    if (const std::optional<int> position = script_->positionOf(step)) {
        const AnswerContext context = *inspectedContext();
        selected_ = context.answerTokenAt(*position + 1);
        selectedInPrompt_ = context.promptTokenAt(*position + 1);
    }
    markScriptFault();
    Q_EMIT changed();
    Q_EMIT inspectedStepChanged();
}

void Selection::markScriptFault() {
    const bool isBad = scriptStep_ && scriptStep_ == script_->steps.badStep();
    const std::optional<int> position = isBad ? script_->positionOf(*scriptStep_) : std::nullopt;
    faultToken_ = position ? inspectedContext()->spanAt(*position) : std::nullopt;
}

std::optional<int> Selection::selectedTurn() const {
    if (selected_ || selectedInPrompt_) {
        return selected_ ? selected_->turn : selectedInPrompt_->turn;
    }
    return std::nullopt;
}

void Selection::select(std::optional<TokenRef> token, std::optional<PromptTokenRef> promptToken) {
    if (token != selected_ || promptToken != selectedInPrompt_ || inspectedFault_ || (scriptStep_ && !hasSelection())) {
        selected_ = token;
        selectedInPrompt_ = promptToken;
        inspectedFault_.reset();
        scriptStep_.reset();
        if (script_ && hasSelection()) {
            scriptStep_ = script_->stepBefore(*selectedTurn(), *inspectedPosition());
        }
        markScriptFault();
        if (hasSelection()) {
            chosenCandidate_ = inspectedCandidate();  // the inspector stays on this candidate once it is live again
        }
        Q_EMIT changed();
        Q_EMIT inspectedStepChanged();
    }
}

void Selection::selectPosition(const AnswerContext& context, int position) {
    if (position >= 0 && position < context.size()) {
        select(context.answerTokenAt(position), context.promptTokenAt(position));
    }
}

void Selection::selectText(int turn, int byte) {
    const std::vector<Turn>& turns = shown().turns();
    if (const std::optional<int> token = turns[turn].tokenAt(byte)) {
        selectToken(TokenRef{.turn = turn, .token = *token});
        return;
    }
    // The text is selected in the first prompt that contains it: that of its own answer, or of the next answer.
    for (int row = turn; row < std::ssize(turns); ++row) {
        const auto context = AnswerContext::of(turns, row, 0);
        if (const auto positions = context ? context->positionsOf({turn, byte, byte + 1}) : std::nullopt) {
            selectPosition(*context, positions->begin);
            return;
        }
        if (context && row > turn) {
            return;
        }
    }
}

std::optional<TokenRef> Selection::tokenBeside(int offset) const {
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
    } else if (const std::optional<AnswerContext> context = script_ ? inspectedContext() : std::nullopt) {
        turn = context->turn();
    }
    const int count = static_cast<int>(shown().turns()[turn].tokens.size());
    const int newest = scriptStep_ && offset != 0 ? count : count - 1;  // a step with no token comes after the last
    const int token = (selected_ ? selected_->token : selectedInPrompt_ ? -1 : newest) + offset;
    if (token < 0 || token >= count) {
        return std::nullopt;
    }
    return TokenRef{.turn = turn, .token = token};
}

bool Selection::canSelectBeside(int offset) const {
    if (!selectedInPrompt_) {
        return tokenBeside(offset).has_value();
    }
    const int position = selectedInPrompt_->position + offset;
    return position >= 0 && position < inspectedContext()->size();
}

void Selection::selectBeside(int offset) {
    if (selectedInPrompt_) {
        selectPosition(*inspectedContext(), selectedInPrompt_->position + offset);
    } else if (const std::optional<TokenRef> token = tokenBeside(offset)) {
        selectToken(token);
    }
}

std::optional<int> Selection::inspectedCandidate() const {
    const std::span<const Turn> candidates = conversation_.candidates();
    if (candidates.empty() || showsRecording()) {
        return std::nullopt;
    }
    if (hasSelection() || faultToken_) {
        const int candidate = (faultToken_ ? faultToken_->turn : *selectedTurn()) - conversation_.firstAnswerRow();
        return candidate < 0 ? std::nullopt : std::optional(candidate);
    }
    const auto underWay = std::ranges::find_if(candidates, [](const Turn& turn) { return !turn.finish; });
    return chosenCandidate_.value_or(underWay == candidates.end() ? 0 : underWay->sequence);
}

void Selection::inspectCandidate(int candidate) {
    if (candidate < std::ssize(conversation_.candidates()) && !showsRecording()) {
        chosenCandidate_ = candidate;
        selectToken(std::nullopt);
        Q_EMIT inspectedStepChanged();
    }
}

void Selection::inspectFault(const SharedCapture& capture) {
    if (const auto token = findFault(*capture, conversation_.turns())) {
        closeRecording();
        markFault(capture, token);
    } else {
        showRecording(capture);
    }
}

void Selection::markFault(const SharedCapture& capture, std::optional<TurnSpan> token) {
    inspectedFault_ = capture;
    faultToken_ = token;
    Q_EMIT changed();
    Q_EMIT inspectedStepChanged();
}

const Turn* Selection::liveAnswer() const {
    const auto isLive = [this](const Turn& turn) { return turn.id >= firstLiveId_ && turn.latestStep; };
    if (const auto candidate = inspectedCandidate(); candidate && isLive(conversation_.candidates()[*candidate])) {
        return &conversation_.candidates()[*candidate];
    }
    const std::vector<Turn>& turns = conversation_.turns();
    const auto newest = std::find_if(turns.rbegin(), turns.rend(), isLive);
    return newest != turns.rend() ? &*newest : nullptr;
}

const ModelSummary* Selection::inspectedModel() const {
    if (inspectedFault_ || recordedModel_) {
        return inspectedFault_ ? &inspectedFault_->model : recordedModel_.get();
    }
    return model_.summary() ? &*model_.summary() : nullptr;
}

InspectedStep Selection::inspectedStep() const {
    InspectedStep step;
    if (const ModelSummary* model = inspectedModel()) {
        step = {.contextTokens = model->contextTokens, .layers = model->layers, .layerDevices = model->layerDevices};
    }
    if (const std::optional<ScriptStep> scriptStep = inspectedScriptStep()) {
        step.record = script_->steps.cacheRecordOf(scriptStep->call);
        step.fault = script_->steps.cacheMarkOf(scriptStep->call);
    } else if (inspectedFault_) {
        step.record = lastRecordBeforeFault(*inspectedFault_);
        step.fault = cacheMarkOf(*inspectedFault_);
    } else if (hasSelection()) {
        // Prefill runs in chunks, so a prompt token is shown with the KV cache as it was after the whole prompt.
        const Turn& turn = shown().turns()[*selectedTurn()];
        const int token = selected_ ? selected_->token : turn.prompts[selectedInPrompt_->prompt]->firstAnswerToken;
        step.record = token < std::ssize(turn.tokens) ? turn.tokens[token].record : turn.latestStep;
        step.contextTokens = turn.contextTokens;
        step.layerDevices = turn.layerDevices;
    } else if (const Turn* turn = showsRecording() ? &recording_.turns().back() : liveAnswer()) {
        step.record = turn->latestStep;
        step.contextTokens = turn->contextTokens;
    }
    return step;
}

std::optional<AnswerContext> Selection::inspectedContext() const {
    const std::vector<Turn>& turns = shown().turns();
    if (selected_) {
        return AnswerContext::of(turns, selected_->turn, selected_->token);
    }
    if (selectedInPrompt_) {
        return AnswerContext::of(turns, *selectedInPrompt_);
    }
    if (const std::optional<ScriptStep> step = inspectedScriptStep()) {
        return AnswerContext::of(turns, script_->turnOf(*step).value_or(-1));
    }
    if (showsRecording()) {
        return AnswerContext::of(turns, shownCapture_ && shownCapture_->fault ? 2 * shownCapture_->fault->sequence + 1
                                                                              : shown().rowCount() - 1);
    }
    const auto faulted = inspectedFault_ ? std::ranges::find(turns, inspectedFault_, &Turn::capture) : turns.end();
    const Turn* turn = faulted != turns.end() ? &*faulted : liveAnswer();
    return turn != nullptr ? AnswerContext::of(turns, static_cast<int>(turn - turns.data())) : std::nullopt;
}

std::optional<int> Selection::inspectedPosition() const {
    const std::optional<AnswerContext> context = inspectedContext();
    if (!context) {
        return std::nullopt;
    }
    if (selected_) {
        return context->positionOf(selected_->token);
    }
    return selectedInPrompt_ ? selectedInPrompt_->position : context->size() - 1;
}

SharedCapture Selection::captureInView() const {
    if (showsRecording()) {
        return shownCapture_ ? shownCapture_ : recording_.turns().back().capture;
    }
    const std::vector<Turn>& turns = conversation_.turns();
    if (const auto turn = selectedTurn()) {
        return turns[*turn].capture;
    }
    if (const auto candidate = inspectedCandidate()) {
        return conversation_.candidates()[*candidate].capture;
    }
    return turns.empty() ? nullptr : turns.back().capture;
}

void Selection::leaveTurnsFrom(int turn) {
    if (showsRecording() || inspectedFault_ || selectedTurn() >= turn) {
        closeRecording();
    }
    chosenCandidate_.reset();
}

void Selection::leaveAnswer(int turn) {
    if (!showsRecording() && selectedTurn() == turn) {
        selectToken(std::nullopt);
    }
}

void Selection::countAsLive(int turn) {
    firstLiveId_ = std::min(firstLiveId_, conversation_.turns()[turn].id);
}

void Selection::notePathChanged() {
    Q_EMIT pathChanged();
    Q_EMIT inspectedStepChanged();
}

void Selection::noteAnswerChanged() {
    if (!hasSelection()) {
        Q_EMIT inspectedStepChanged();
    }
}

}  // namespace kvscope
