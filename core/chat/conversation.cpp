#include "chat/conversation.h"

#include "chat/conversation_prompt.h"
#include "chat/record_budget.h"

#include <algorithm>
#include <tuple>

namespace kvscope {
namespace {

void markStopped(Turn& turn) {
    if (turn.role == Turn::Role::Assistant && !turn.finish) {
        turn.finish = Finish::Cancelled;
        turn.incomplete = turn.constraint.has_value();
    }
}

// A remote engine may tell the prompt's length and its cached part only at the end of the answer.
void addLateCounts(Turn& turn, const Answer& answer) {
    if (!turn.firstStep || (turn.firstStep->promptTokens != noValue && turn.firstStep->cachedTokens != noValue)) {
        return;
    }
    for (AnswerToken& token : turn.tokens) {
        StepRecord record = *token.record;
        record.promptTokens = answer.promptTokens;
        record.cachedTokens = answer.cachedTokens;
        record.position = answer.promptTokens > 0 ? answer.promptTokens + record.generated->step - 1 : noValue;
        turn.latestStep = token.record = std::make_shared<const StepRecord>(std::move(record));
        turn.firstStep = turn.tokens.front().record;
    }
}

}  // namespace

std::optional<int> Turn::tokenAt(int byte) const {
    const auto found = std::partition_point(tokens.begin(), tokens.end(),
                                            [byte](const AnswerToken& token) { return token.end <= byte; });
    if (found == tokens.end() || byte < found->begin) {
        return std::nullopt;
    }
    return static_cast<int>(found - tokens.begin());
}

std::optional<Thought> thoughtOf(const Turn& turn) {
    if (turn.role == Turn::Role::User || turn.isRecorded || turn.isPlain || turn.text.empty()) {
        return std::nullopt;
    }
    const bool knowsPrompt = !turn.prompts.empty() && !turn.tokens.empty() && turn.tokens.front().begin == 0;
    return findThought(turn.text, knowsPrompt ? turn.prompts.front().get() : nullptr, [&](ByteRange bytes) {
        const std::optional<int> token = turn.tokenAt(static_cast<int>(bytes.begin));
        return token && turn.tokens[*token].end >= static_cast<int>(bytes.end);
    });
}

int Conversation::firstAnswerRow() const {
    const auto question = std::find_if(turns_.rbegin(), turns_.rend(), [](const Turn& turn) {
        return turn.role == Turn::Role::User || turn.isGiven();
    });
    return static_cast<int>(turns_.rend() - question);
}

std::span<const Turn> Conversation::candidates() const {
    return std::span(turns_).subspan(!turns_.empty() && turns_.back().isCandidate ? firstAnswerRow() : rowCount());
}

std::optional<int> Conversation::rowOfSequence(int sequence) const {
    for (int row = firstAnswerRow(); row < rowCount(); ++row) {
        if (turns_[row].sequence == sequence) {
            return row;
        }
    }
    return std::nullopt;
}

std::vector<Message> Conversation::messages(const std::string& systemPrompt) const {
    std::vector<Message> result;
    if (!systemPrompt.empty()) {
        result.push_back({.role = "system", .content = systemPrompt});
    }
    for (const Turn& turn : turns_) {
        if (!turn.spoilsPrompts()) {
            result.push_back(promptMessageOf(turn));
        } else if (!result.empty()) {
            result.pop_back();
        }
    }
    return result;
}

const Turn& Conversation::turnWithId(int id) const {
    const auto hidden = setAside_.find(id);
    return hidden != setAside_.end() ? hidden->second : *std::ranges::lower_bound(turns_, id, {}, &Turn::id);
}

BranchPlace Conversation::placeOf(int row) const {
    if (turns_[row].isCandidate) {
        return {};
    }
    const std::span<const int> siblings = tree_.siblingsOf(turns_[row].id);
    return {.index = static_cast<int>(std::ranges::find(siblings, turns_[row].id) - siblings.begin()),
            .count = static_cast<int>(siblings.size())};
}

void Conversation::addToPath(Turn turn) {
    const int parentRow = (turn.isCandidate ? firstAnswerRow() : rowCount()) - 1;
    turn.id = tree_.nextId();
    tree_.add(turn.id, parentRow < 0 ? BranchTree::root : turns_[parentRow].id);
    turns_.push_back(std::move(turn));
}

void Conversation::moveToPath(const TurnSetAside& turn) {
    turns_.push_back(std::move(setAside_.extract(turn.id).mapped()));
    turns_.back().isCandidate = turn.wasCandidate;
    tree_.choose(turn.id);
}

void Conversation::discard(int id) {
    for (const int gone : tree_.remove(id)) {
        setAside_.erase(gone);
    }
}

void Conversation::append(Turn turn) {
    beginChange(RowChange::Insert, rowCount(), rowCount());
    addToPath(std::move(turn));
    endChange(RowChange::Insert);
}

Turn Conversation::takeLast() {
    beginChange(RowChange::Remove, rowCount() - 1, rowCount() - 1);
    Turn last = std::move(turns_.back());
    turns_.pop_back();
    discard(last.id);
    endChange(RowChange::Remove);
    return last;
}

std::vector<Turn> Conversation::takeAnswers() {
    const auto first = turns_.begin() + firstAnswerRow();
    beginChange(RowChange::Remove, firstAnswerRow(), rowCount() - 1);
    std::vector<Turn> answers(std::make_move_iterator(first), std::make_move_iterator(turns_.end()));
    turns_.erase(first, turns_.end());
    for (const Turn& answer : answers) {
        discard(answer.id);
    }
    endChange(RowChange::Remove);
    return answers;
}

void Conversation::assign(std::vector<Turn> turns, ExpertLoad expertLoad) {
    beginChange(RowChange::Reset, 0, rowCount() - 1);
    turns_.clear();
    setAside_.clear();
    tree_ = {};
    expertLoad_ = std::move(expertLoad);
    for (Turn& turn : turns) {
        addToPath(std::move(turn));
    }
    endChange(RowChange::Reset);
}

void Conversation::assign(BranchTree tree, std::vector<Turn> turns) {
    beginChange(RowChange::Reset, 0, rowCount() - 1);
    turns_.clear();
    setAside_.clear();
    tree_ = std::move(tree);
    expertLoad_ = {};
    for (Turn& turn : turns) {
        setAside_[turn.id] = std::move(turn);
    }
    for (const int id : tree_.pathThrough(BranchTree::root)) {
        moveToPath({.id = id});
    }
    endChange(RowChange::Reset);
}

void Conversation::setAsideFrom(int row) {
    if (row >= rowCount()) {
        return;
    }
    beginChange(RowChange::Remove, row, rowCount() - 1);
    for (Turn& turn : std::span(turns_).subspan(row)) {
        markStopped(turn);
        turn.isCandidate = false;
        setAside_[turn.id] = std::move(turn);
    }
    turns_.erase(turns_.begin() + row, turns_.end());
    endChange(RowChange::Remove);
}

void Conversation::bringBack(std::span<const TurnSetAside> turns) {
    if (turns.empty()) {
        return;
    }
    beginChange(RowChange::Insert, rowCount(), rowCount() + static_cast<int>(turns.size()) - 1);
    for (const TurnSetAside& turn : turns) {
        moveToPath(turn);
    }
    endChange(RowChange::Insert);
}

void Conversation::showBranch(int id) {
    const std::vector<int> path = tree_.pathThrough(id);
    const auto shared = std::ranges::mismatch(path, turns_, {}, {}, &Turn::id).in1;
    setAsideFrom(static_cast<int>(shared - path.begin()));
    std::vector<TurnSetAside> rest;
    for (const int later : std::span(shared, path.end())) {
        rest.push_back({.id = later});
    }
    bringBack(rest);
}

void Conversation::keepCandidate(int candidate) {
    const int first = firstAnswerRow();
    std::vector<int> empty;
    for (const Turn& rival : candidates()) {
        if (&rival != &candidates()[candidate] && rival.text.empty() && !rival.fault) {
            empty.push_back(rival.id);
        }
    }
    const Turn& kept = turns_[first + candidate];
    const TurnSetAside chosen{.id = kept.id};
    const bool isUnderWay = !kept.finish;
    setAsideFrom(first);
    for (const int id : empty) {
        discard(id);
    }
    if (isUnderWay) {
        setAside_[chosen.id].finish.reset();
        setAside_[chosen.id].incomplete = false;
    }
    bringBack({&chosen, 1});
}

void Conversation::open(int row, std::span<const std::string> pieces, const SharedStepRecord& forcedStep) {
    Turn& turn = turns_[row];
    if (!turn.tokens.empty()) {
        turn.text.resize(turn.tokens.front().begin);
    }
    if (forcedStep) {
        turn.tokens.push_back({.record = forcedStep});
    }
    turn.tokens.resize(pieces.size());
    for (std::size_t index = 0; index < pieces.size(); ++index) {
        turn.tokens[index].begin = static_cast<int>(turn.text.size());
        turn.text += pieces[index];
        turn.tokens[index].end = static_cast<int>(turn.text.size());
        turn.latestStep = turn.tokens[index].record;
    }
    turn.finish.reset();
    turn.fault.reset();
    turn.error.reset();
    turn.toolCalls.clear();
    turn.incomplete = turn.isInterrupted = turn.isServed = false;
    announceAnswersChanged();
}

void Conversation::addPrompt(int row, PromptLayout prompt) {
    std::vector<SharedPromptLayout>& prompts = turns_[row].prompts;
    std::erase_if(prompts,
                  [&](const SharedPromptLayout& old) { return old->firstAnswerToken >= prompt.firstAnswerToken; });
    const auto factsOf = [](const PromptLayout& layout) {
        return std::tie(layout.base, layout.sharedTokens, layout.droppedAnswerTokens, layout.ownTokens);
    };
    if (prompts.empty() || factsOf(*prompts.back()) != factsOf(prompt)) {
        prompts.push_back(std::make_shared<const PromptLayout>(std::move(prompt)));
    }
    announceAnswersChanged();
}

void Conversation::addSteps(const std::vector<SharedStepRecord>& records) {
    for (const SharedStepRecord& record : records) {
        const std::optional<int> row = rowOfSequence(record->sequence);
        if (!row) {
            continue;
        }
        Turn& turn = turns_[*row];
        // The last prefill chunk samples the first token, so that step counts as prefill. An answer that branches from
        // another already has tokens before its first step.
        if (turn.tokens.empty() || !turn.firstStep || (turn.writing.tokens == 0 && !turn.latestStep->generated)) {
            turn.reading.tokens += record->fedTokens;
            turn.reading.seconds += record->seconds;
        } else {
            turn.writing.tokens += record->generated ? 1 : 0;
            turn.writing.seconds += record->seconds;
        }
        if (record->generated) {
            const int begin = static_cast<int>(turn.text.size());
            turn.text += record->generated->text;
            turn.tokens.push_back({.begin = begin, .end = static_cast<int>(turn.text.size()), .record = record});
        }
        if (turn.modelName != expertLoadModel_) {
            expertLoadModel_ = turn.modelName;
            expertLoad_ = {};
        }
        expertLoad_.add(*record);
        turn.firstStep = turn.firstStep ? turn.firstStep : record;
        turn.latestStep = record;
    }
    for (SharedCapture& dropped : keepRecordsWithinBudget(turns_, firstAnswerRow(), setAside_)) {
        release(std::move(dropped));
    }
    announceAnswersChanged();
}

void Conversation::addNotice(const std::string& text) {
    for (Turn& turn : lastAnswers()) {
        turn.notices.push_back(text);
    }
    announceAnswersChanged();
}

void Conversation::finish(const Answer& answer) {
    const std::optional<int> row = rowOfSequence(answer.sequence);
    if (!row) {
        return;
    }
    Turn& turn = turns_[*row];
    turn.text = answer.text;
    if (!turn.tokens.empty()) {
        turn.tokens.back().end = static_cast<int>(turn.text.size());  // includes any text that was held back
    }
    addLateCounts(turn, answer);
    turn.finish = answer.finish;
    turn.isInterrupted = false;
    turn.fault = answer.fault;
    turn.error = answer.error;
    turn.seed = answer.seed;
    turn.capture = answer.capture;
    turn.recoveredCapture = answer.recoveredCapture;
    turn.incomplete = answer.incomplete;
    turn.toolCalls = answer.toolCalls;
    if (answer.violation) {
        turn.notices.push_back(*answer.violation);
    }
    // To the engine, the first question of a new chat looks like an edit of the previous chat, which is not worth
    // showing.
    if (answer.cacheMiss && (answer.cacheMiss->cause != CacheMiss::Cause::Edit || firstAnswerRow() > 1)) {
        turn.cacheMiss = answer.cacheMiss;
    }
    announceAnswersChanged();
}

void Conversation::interrupt() {
    for (Turn& turn : lastAnswers()) {
        markStopped(turn);
    }
    announceAnswersChanged();
}

void Conversation::fail(const std::string& error) {
    for (Turn& turn : lastAnswers()) {
        if (!turn.finish) {
            markStopped(turn);
            turn.finish = Finish::Error;
            turn.error = error;
        }
    }
    announceAnswersChanged();
}

void Conversation::forgetDevices() {
    for (Turn& turn : lastAnswers()) {
        turn.layerDevices.clear();
    }
}

}  // namespace kvscope
