#include "state/shown_request.h"

#include "common/wording.h"

#include <QScopedValueRollback>

#include <utility>

namespace kvscope {

ShownRequest::ShownRequest(ServedList& list, Selection& selection) : list_(list), selection_(selection) {
    connect(&list, &ServedList::refreshed, this, &ShownRequest::follow);
    connect(&selection, &Selection::recordingChanged, this, [this] {
        if (answer_ && !isBeginning_) {
            answer_.reset();
            watched_ = {};
            turns_ = nullptr;
            list_.log().stopWatching();
            Q_EMIT changed();
        }
    });
}

void ShownRequest::show(AnswerRef answer) {
    std::optional<WatchedAnswer> watched = list_.log().watch(answer);
    if (!watched) {
        return;
    }
    answer_ = answer;
    watched_ = std::move(*watched);
    miss_ = row().prompts == 1 ? row().request.cacheMiss : std::nullopt;
    begin(nullptr);
    apply(std::exchange(watched_.events, {}));
    endWithRequest();
    selection_.noteAnswerChanged();
    Q_EMIT changed();
}

void ShownRequest::close() {
    if (answer_) {
        selection_.closeRecording();
    }
}

// The turns are made again when the layout comes, because the text of a prompt of ids is known only then.
void ShownRequest::begin(PromptLayout* layout) {
    Turn answer{.role = Turn::Role::Assistant, .sequence = watched_.sequence, .isServed = true};
    if (const auto& model = watched_.model) {
        answer.modelName = titleOf(*model).toStdString();
        answer.contextTokens = model->contextTokens;
        answer.layerDevices = model->layerDevices;
    }
    const std::optional<ServedPrompt>& served = watched_.prompt;
    answer.constraint = served ? served->constraint : std::nullopt;
    if (layout != nullptr) {
        answer.notices = turns_->turns().back().notices;
    } else if (served && served->isCut) {
        answer.notices.emplace_back("The prompt was too large to keep whole, so only its start is shown.");
    }
    if (!watched_.hasRecords) {
        answer.notices.emplace_back("This request’s tokens and steps have given way to those of newer ones.");
    }
    Recording recording{.turns = served ? turnsOf(served->prompt, std::move(answer), layout) : std::vector{answer},
                        .model = watched_.model};
    givenStart_ = recording.turns.back().text;
    const QScopedValueRollback beginning(isBeginning_, true);
    turns_ = &selection_.show(std::move(recording));
}

void ShownRequest::apply(std::span<const Event::Content> events) {
    std::vector<SharedStepRecord> records;
    const auto flush = [&] {
        if (!records.empty()) {
            turns_->addSteps(std::exchange(records, {}));
        }
    };
    for (const Event::Content& event : events) {
        if (const auto* record = std::get_if<SharedStepRecord>(&event)) {
            records.push_back(*record);
            continue;
        }
        flush();
        if (const auto* laidOut = std::get_if<PromptLaidOut>(&event); laidOut != nullptr && !context()) {
            PromptLayout layout = laidOut->layout;
            begin(&layout);
            turns_->addPrompt(turns_->rowCount() - 1, std::move(layout));
        } else if (const auto* notice = std::get_if<Notice>(&event)) {
            turns_->addNotice(notice->text);
        } else if (const auto* start = std::get_if<AnswerStarted>(&event); start != nullptr && start->cacheMiss) {
            miss_ = start->cacheMiss;
        } else if (const auto* answer = std::get_if<Answer>(&event)) {
            finish(*answer);
        }
    }
    flush();
}

void ShownRequest::finish(Answer answer) {
    answer.text.insert(0, givenStart_);
    for (ToolCall& call : answer.toolCalls) {
        call.begin += static_cast<int>(givenStart_.size());
        call.end += static_cast<int>(givenStart_.size());
    }
    if (answer.cacheMiss) {
        miss_ = std::exchange(answer.cacheMiss, std::nullopt);  // the request's card explains it
    }
    turns_->finish(answer);
}

// An answer that never began has no Answer, and one that the server cancelled does not say why.
void ShownRequest::endWithRequest() {
    const ServedRequest& request = row().request;
    const Turn& answer = turns_->turns().back();
    if (request.hasEnded() && !answer.finish) {
        request.error.empty() ? turns_->interrupt() : turns_->fail(request.error);
    } else if (request.hasEnded() && !request.error.empty() && !answer.fault && !answer.error) {
        turns_->addNotice(request.error);
    }
}

void ShownRequest::follow(const std::vector<Event::Content>& events) {
    if (!answer_) {
        return;
    }
    const std::optional<int> listed = list_.rowOf(answer_->request);
    if (!listed) {
        close();
        return;
    }
    if (!row().request.hasEnded()) {
        watched_.row = list_.at(*listed);
        apply(events);
        endWithRequest();
        if (!events.empty() || row().request.hasEnded()) {
            selection_.noteAnswerChanged();
        }
    }
    Q_EMIT changed();
}

std::optional<AnswerContext> ShownRequest::context() const {
    return AnswerContext::of(turns_->turns(), turns_->rowCount() - 1, 0);
}

std::optional<AnswerRef> ShownRequest::earlierAnswer() const {
    const auto earlier = miss_ && miss_->diff ? list_.log().find(miss_->diff->earlierRequest) : std::nullopt;
    return earlier != answer_ ? earlier : std::nullopt;
}

bool ShownRequest::canSelectMissedToken() const {
    return miss_ && context() && miss_->token < context()->prompt().size();
}

void ShownRequest::selectMissedToken() {
    if (canSelectMissedToken()) {
        selection_.selectPosition(*context(), miss_->token);
    }
}

QString ShownRequest::continuationProblem() const {
    const std::optional<ServedPrompt>& served = watched_.prompt;
    if (!served || !std::holds_alternative<std::vector<Message>>(served->prompt) || turns_->rowCount() < 2) {
        return "Only a request with messages can be continued as a chat.";
    }
    if (served->isCut) {
        return "The prompt was too large to keep whole.";
    }
    return turns_->turns().back().finish ? "" : "Wait for the answer to end.";
}

std::vector<Turn> ShownRequest::turnsToContinue() const {
    std::vector<Turn> turns = turns_->turns();
    turns.back().sequence = 0;
    // These concern the request's last message alone. In a chat, the model would go on with each question.
    turns.front().variables.erase("continue_final_message");
    turns.front().variables.erase("add_generation_prompt");
    return turns;
}

}  // namespace kvscope
