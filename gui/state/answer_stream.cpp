#include "state/answer_stream.h"

#include "chat/conversation_prompt.h"
#include "common/wording.h"

#include <algorithm>
#include <utility>

namespace kvscope {

AnswerStream::AnswerStream(Requests& requests, const ModelState& model, const AnswerSettings& settings,
                           ConversationModel& conversation, Selection& selection)
    : request_(requests), model_(model), settings_(settings), conversation_(conversation), selection_(selection) {
    request_.on<PromptLaidOut>(this, [this](const PromptLaidOut& laidOut) { adoptLayout(laidOut); });
    request_.on<Notice>(this, [this](const Notice& notice) { conversation_.addNotice(notice.text); });
    request_.on<Answer>(this, [this](const Answer& answer) { finish(answer); });
    connect(&request_, &RequestSlot::ended, this, &AnswerStream::endWithoutAnswer);
    connect(&request_, &RequestSlot::stepped, this, [this](const std::vector<SharedStepRecord>& records) {
        conversation_.addSteps(records);
        selection_.noteAnswerChanged();
        Q_EMIT stepped();
    });
    connect(&requests, &Requests::received, this, [this](const Event& event) {
        if (isRunning() && std::holds_alternative<DeviceChanged>(event.content)) {
            conversation_.forgetDevices();
        }
    });
    // Loading or unloading a model ends the running answer, and clears a pause that was meant for the next one.
    connect(&model, &ModelState::activityChanged, this, [this] {
        abandon();
        end();
    });
}

Turn AnswerStream::newAnswer(int question) const {
    const ModelSummary& model = *model_.summary();
    const std::optional<Constraint>& constraint = settings_.constraint();
    return {.role = Turn::Role::Assistant,
            .isPlain = conversation_.turns()[question].isPlain,
            .modelName = titleOf(model).toStdString(),
            .contextTokens = model.contextTokens,
            .layerDevices = model.layerDevices,
            .constraint = constraint ? std::optional(constraint->kind) : std::nullopt};
}

void AnswerStream::beginBranch(int turn) {
    const int row = std::min(turn, conversation_.firstAnswerRow());  // candidates are set aside together
    selection_.leaveTurnsFrom(row);
    fork_ = Fork{.row = row};
    for (const Turn& shown : std::span(conversation_.turns()).subspan(row)) {
        fork_->replaced.push_back({.id = shown.id, .wasCandidate = shown.isCandidate});
    }
    conversation_.setAsideFrom(row);
}

void AnswerStream::answerLastQuestion() {
    selection_.closeRecording();
    Turn answer = newAnswer(conversation_.rowCount() - 1);
    const int count = answer.isPlain ? 1 : settings_.answerCount();
    answer.isCandidate = count > 1;
    for (; answer.sequence < count; ++answer.sequence) {
        conversation_.append(answer);
    }
    submit(count, {});
}

void AnswerStream::answerFrom(int turn, Turn start, AnswerOpening opening, SharedStepRecord forcedStep) {
    forcedStep_ = std::move(forcedStep);
    selection_.closeRecording();
    beginBranch(turn);
    conversation_.append(std::move(start));
    submit(1, std::move(opening));
}

void AnswerStream::extendLastAnswer(AnswerOpening opening) {
    extendsOldAnswer_ = true;
    selection_.closeRecording();
    selection_.countAsLive(conversation_.rowCount() - 1);
    submit(1, std::move(opening));
}

// Submits the request that generates the last `count` turns.
void AnswerStream::submit(int count, AnswerOpening opening) {
    if (const QString problem = settings_.problem(); !problem.isEmpty()) {
        refuse(problem);
        return;
    }
    std::vector<Message> messages = conversation_.messages(settings_.chatSettings().systemPrompt);
    messages.resize(messages.size() - count);
    Generate command{.prompt = conversation_.turns().back().isPlain ? Prompt(messages.back().content)
                                                                    : Prompt(std::move(messages)),
                     .options = settings_.chatSettings().answer,
                     .count = count,
                     .allowedTokens = allowedTokens_};
    if (!conversation_.turns().back().isPlain) {
        command.prompt.variables = conversation_.variables();
    }
    hasSystemPrompt_ = !settings_.chatSettings().systemPrompt.empty();
    command.options.constraint = settings_.constraint();
    command.options.opening = std::move(opening);
    awaitedAnswers_ = count;
    request_.start(std::move(command));
    selection_.notePathChanged();
    Q_EMIT changed();
}

void AnswerStream::abandon() {
    if (isRunning()) {
        if (!undoEmptyBranch()) {
            conversation_.interrupt();
        }
        end();
    }
}

void AnswerStream::setPaused(bool isPaused) {
    request_.control(isPaused ? Control::Pause : Control::Resume);
    allowedTokens_ = isPaused ? std::optional(0) : std::nullopt;
    Q_EMIT changed();
}

void AnswerStream::allowOneToken() {
    request_.control(Control::StepOneToken);
    allowedTokens_ = 1;
    Q_EMIT changed();
}

void AnswerStream::adoptLayout(PromptLaidOut laidOut) {
    const std::optional<int> row = conversation_.rowOfSequence(laidOut.sequence);
    if (!row) {
        return;
    }
    if (laidOut.openingPieces) {
        selection_.leaveAnswer(*row);
        conversation_.open(*row, *laidOut.openingPieces, std::exchange(forcedStep_, nullptr));
    }
    const std::vector<Turn>& turns = conversation_.turns();
    numberByRows(laidOut.layout, turns, conversation_.firstAnswerRow() - 1, *row, hasSystemPrompt_);
    conversation_.addPrompt(*row, sharingWith(std::move(laidOut.layout), promptBefore(turns, *row)));
    selection_.noteAnswerChanged();
}

void AnswerStream::finish(const Answer& answer) {
    conversation_.finish(answer);
    if (--awaitedAnswers_ == 0) {
        undoEmptyBranch();
        end();
    } else if (conversation_.candidates().empty() && conversation_.turns().back().finish) {
        stop();  // the kept candidate has finished, so the others are no longer needed
    }
    selection_.noteAnswerChanged();
    Q_EMIT answered(answer);
}

// Handles a request that failed, or that was cancelled before it joined the scheduler.
void AnswerStream::endWithoutAnswer(const RequestEnded& ending) {
    // Tokens copied into a branch have no `firstStep`, and a continued answer keeps its old `finish` until it resumes.
    const auto hasWritten = [this](const Turn& turn) {
        return turn.firstStep && !turn.tokens.empty() && !(extendsOldAnswer_ && turn.finish);
    };
    const std::string reason = ending.failure ? ending.failure->message : "";
    if (std::ranges::any_of(std::span(conversation_.turns()).subspan(conversation_.firstAnswerRow()), hasWritten)) {
        ending.failure ? conversation_.fail(reason) : conversation_.interrupt();
        end();
    } else {
        refuse(QString::fromStdString(reason));
    }
}

void AnswerStream::refuse(const QString& reason) {
    QString draft;
    if (extendsOldAnswer_) {
        conversation_.interrupt();
    } else {
        const int question = conversation_.firstAnswerRow() - 1;
        const Fork fork = fork_.value_or(Fork{.row = question});
        draft = fork.row <= question ? QString::fromStdString(conversation_.turns()[question].text) : QString();
        undoBranch(fork);
    }
    end();
    Q_EMIT refused(reason, draft);
}

void AnswerStream::end() {
    request_.abandon();
    fork_.reset();
    forcedStep_.reset();
    extendsOldAnswer_ = false;
    allowedTokens_.reset();
    Q_EMIT changed();
}

// Discards the turns added since the fork, and restores the turns that they replaced.
void AnswerStream::undoBranch(const Fork& fork) {
    selection_.leaveTurnsFrom(fork.row);
    conversation_.takeAnswers();
    while (conversation_.rowCount() > fork.row) {
        conversation_.takeLast();
    }
    conversation_.bringBack(fork.replaced);
    selection_.notePathChanged();
}

bool AnswerStream::undoEmptyBranch() {
    const auto isEmpty = [](const Turn& turn) {
        return turn.role == Turn::Role::Assistant && turn.text.empty() && turn.tokens.empty() &&
               turn.finish.value_or(Finish::Cancelled) == Finish::Cancelled;
    };
    if (!fork_ || !std::ranges::all_of(std::span(conversation_.turns()).subspan(fork_->row), isEmpty)) {
        return false;
    }
    undoBranch(*fork_);
    return true;
}

}  // namespace kvscope
