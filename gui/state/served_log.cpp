#include "state/served_log.h"

#include "protocol/capture.h"
#include "state/fault_list.h"
#include "text/tokenizer/characters.h"

#include <algorithm>
#include <utility>

namespace kvscope {
namespace {

// No text has this many bytes for each of its tokens, so a larger prompt is bound to be refused.
constexpr std::int64_t mostBytesPerToken = 64;
constexpr std::int64_t mostRefusedBytes = 64 << 10;
constexpr std::size_t longestServedError = 2000;

bool isRecordEvent(const Event::Content& event) {
    return std::holds_alternative<SharedStepRecord>(event) || std::holds_alternative<PromptLaidOut>(event);
}

// Empty for an event that concerns every answer of its command.
std::optional<int> sequenceOfEvent(const Event::Content& event) {
    if (const auto* record = std::get_if<SharedStepRecord>(&event)) {
        return (*record)->sequence;
    }
    return std::visit(
        [](const auto& content) -> std::optional<int> {
            if constexpr (requires { content.sequence; }) {
                return content.sequence;
            }
            return std::nullopt;
        },
        event);
}

// The bytes that stay when the request loses its records.
std::int64_t textBytesOf(const Event::Content& event) {
    constexpr std::size_t missBytes = 2048;  // a diff, or a fault's message
    std::size_t bytes = sizeof(RequestUpdate::CommandEvent);
    if (const auto* answer = std::get_if<Answer>(&event)) {
        bytes += missBytes + answer->text.size() * (answer->toolCalls.empty() ? 1 : 2) +
                 answer->toolCalls.size() * sizeof(ToolCall) + answer->tokens.size() * sizeof(TokenId);
    } else if (const auto* notice = std::get_if<Notice>(&event)) {
        bytes += notice->text.size();
    } else if (std::holds_alternative<AnswerStarted>(event)) {
        bytes += missBytes;
    } else {
        return 0;
    }
    return static_cast<std::int64_t>(bytes);
}

std::int64_t recordBytesOf(const Event::Content& event, const StepRecord* previous) {
    constexpr auto slotBytes = static_cast<std::int64_t>(2 * sizeof(RequestUpdate::CommandEvent));  // a vector doubles
    if (const auto* record = std::get_if<SharedStepRecord>(&event)) {
        return slotBytes + heldBytesOf(**record, previous);
    }
    if (const auto* laidOut = std::get_if<PromptLaidOut>(&event)) {
        return slotBytes + static_cast<std::int64_t>(laidOut->layout.ownTokens.capacity() * sizeof(PromptToken));
    }
    const auto* answer = std::get_if<Answer>(&event);
    return answer == nullptr ? 0
                             : (answer->capture ? heldBytesOf(*answer->capture) : 0) +
                                   (answer->recoveredCapture ? heldBytesOf(*answer->recoveredCapture) : 0);
}

void dropCapturesOf(Event::Content& event) {
    if (auto* answer = std::get_if<Answer>(&event)) {
        answer->capture = answer->recoveredCapture = nullptr;
    }
}

}  // namespace

bool ServedLog::Watch::covers(const RequestUpdate::CommandEvent& event) const {
    return event.command == command && sequenceOfEvent(event.event.content).value_or(sequence) == sequence &&
           (hasRecords || !isRecordEvent(event.event.content));
}

void ServedLog::noteNewServer() {
    const std::lock_guard lock(mutex_);
    earlierServersRequests_ = newestNumber_;
}

void ServedLog::setModel(const std::optional<ModelSummary>& model) {
    const std::lock_guard lock(mutex_);
    model_ = model ? std::make_shared<const ModelSummary>(*model) : nullptr;
    news_.needsReload.reset();
}

void ServedLog::add(RequestUpdate update) {
    std::unique_lock lock(mutex_);
    const std::uint64_t number = update.request.number += earlierServersRequests_;
    newestNumber_ = std::max(newestNumber_, number);
    if (std::string& error = update.request.error; error.size() > longestServedError) {
        repairUtf8(std::string_view(error).substr(0, longestServedError)).append("…").swap(error);
    }
    const auto [found, isNew] = entries_.try_emplace(number);
    Entry& entry = found->second;
    entry.row.request = std::move(update.request);
    entry.hasChanged = true;
    if (isNew) {
        open(entry, std::move(update.commands));
    }
    for (RequestUpdate::CommandEvent& event : update.events) {
        keep(entry, std::move(event));
    }
    if (entry.row.request.state == ServedRequest::State::Refused) {
        cutPrompts(entry, mostRefusedBytes / std::max(1, entry.row.prompts));
    }
    stayWithinLimits();
    if (!std::exchange(hasAnnounced_, true)) {
        lock.unlock();
        onNews_();
    }
}

void ServedLog::open(Entry& entry, std::vector<Generate> commands) {
    entry.model = model_;
    entry.row.question = commands.empty() ? "" : questionOf(commands.front().prompt);
    entry.row.prompts = static_cast<int>(commands.size());
    entry.ids.resize(commands.size());
    for (Generate& command : commands) {
        entry.row.answers += command.count;
        entry.prompts.push_back(servedPromptOf(std::move(command)));
    }
    // One request may use an eighth of the room, so that it cannot push all the others out.
    const std::int64_t fitting = std::max(mostRefusedBytes, model_ ? mostBytesPerToken * model_->contextTokens : 0);
    cutPrompts(entry, std::min(fitting, limits_.textBytes / 8 / std::max(1, entry.row.prompts)));
}

void ServedLog::cutPrompts(Entry& entry, std::int64_t mostBytesEach) {
    for (ServedPrompt& prompt : entry.prompts) {
        cutToSize(prompt, mostBytesEach);
    }
    countText(entry);
}

void ServedLog::countText(Entry& entry) {
    std::int64_t bytes = 0;
    for (const ServedPrompt& served : entry.prompts) {
        bytes += heldBytesOf(served.prompt);
    }
    for (const RequestUpdate::CommandEvent& event : entry.events) {
        bytes += textBytesOf(event.event.content);
    }
    textBytes_ += bytes - std::exchange(entry.textBytes, bytes);
}

void ServedLog::noteTrouble(const Entry& entry, const Answer& answer) {
    for (const SharedCapture& capture : {answer.recoveredCapture, answer.capture}) {
        if (capture && capture->fault && news_.faults.size() < mostServedFaults) {
            news_.faults.push_back({entry.row.request.number, capture});
        }
    }
    if (answer.fault && answer.fault->kind == FaultKind::DeviceLost) {
        news_.deviceLoss = answer.fault;
    }
    // A constraint that takes too long is an error too, so a later answer can show that the weights are sound.
    if (model_ && entry.model == model_ && (answer.finish == Finish::Error || !answer.tokens.empty())) {
        news_.needsReload = answer.finish == Finish::Error;
    }
}

void ServedLog::keep(Entry& entry, RequestUpdate::CommandEvent event) {
    Event::Content& content = event.event.content;
    if (event.command < std::ssize(entry.ids)) {
        entry.ids[event.command] = event.event.request;
    }
    const std::int64_t textBytes = textBytesOf(content);
    if (textBytes == 0 && !isRecordEvent(content)) {
        return;
    }
    if (const auto* answer = std::get_if<Answer>(&content)) {
        noteTrouble(entry, *answer);
    }
    if (watch_.request == entry.row.request.number && watch_.covers(event)) {
        news_.events.push_back(content);
    }
    if (!entry.hasRecords) {
        if (isRecordEvent(content)) {
            return;
        }
        dropCapturesOf(content);
    }
    const std::int64_t recordBytes = recordBytesOf(content, entry.latestStep.get());
    entry.recordBytes += recordBytes;
    recordBytes_ += recordBytes;
    entry.textBytes += textBytes;
    textBytes_ += textBytes;
    if (const auto* record = std::get_if<SharedStepRecord>(&content)) {
        entry.latestStep = *record;
    }
    entry.events.push_back(std::move(event));
}

void ServedLog::dropRecords(Entry& entry) {
    std::erase_if(entry.events, [](const auto& event) { return isRecordEvent(event.event.content); });
    entry.events.shrink_to_fit();
    for (RequestUpdate::CommandEvent& event : entry.events) {
        dropCapturesOf(event.event.content);
    }
    entry.latestStep.reset();
    entry.hasRecords = false;
    recordBytes_ -= std::exchange(entry.recordBytes, 0);
}

std::map<std::uint64_t, ServedLog::Entry>::iterator ServedLog::erase(std::map<std::uint64_t, Entry>::iterator entry) {
    textBytes_ -= entry->second.textBytes;
    recordBytes_ -= entry->second.recordBytes;
    return entries_.erase(entry);
}

// A request that is under way keeps its row, and the server limits the number of those.
void ServedLog::stayWithinLimits() {
    for (auto entry = entries_.begin(); entry != entries_.end() && recordBytes_ > limits_.recordBytes; ++entry) {
        if (entry->second.recordBytes > 0 && entry->first != watch_.request) {
            dropRecords(entry->second);
        }
    }
    if (recordBytes_ > limits_.recordBytes) {
        dropRecords(entries_.at(watch_.request));  // the window has its own copy of the answer that it shows
    }
    for (auto entry = entries_.begin();
         entry != entries_.end() && (entries_.size() > limits_.requests || textBytes_ > limits_.textBytes);) {
        entry =
            entry->second.row.request.hasEnded() && entry->first != watch_.request ? erase(entry) : std::next(entry);
    }
    for (auto entry = entries_.rbegin(); entry != entries_.rend() && textBytes_ > limits_.textBytes; ++entry) {
        if (entry->first != watch_.request) {
            cutPrompts(entry->second, 0);
        }
    }
}

void ServedLog::clearEnded() {
    const std::lock_guard lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end();) {
        entry = entry->second.row.request.hasEnded() ? erase(entry) : std::next(entry);
    }
}

ServedNews ServedLog::takeNews() {
    const std::lock_guard lock(mutex_);
    ServedNews news = std::exchange(news_, {});
    news.numbers.reserve(entries_.size());
    for (auto& [number, entry] : entries_) {
        news.numbers.push_back(number);
        if (std::exchange(entry.hasChanged, false)) {
            news.changed.push_back(entry.row);
        }
    }
    hasAnnounced_ = false;
    return news;
}

std::optional<WatchedAnswer> ServedLog::watch(AnswerRef answer) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(answer.request);
    if (found == entries_.end()) {
        return std::nullopt;
    }
    const Entry& entry = found->second;
    WatchedAnswer watched{.row = entry.row, .model = entry.model, .hasRecords = entry.hasRecords};
    watch_ = {.request = answer.request, .hasRecords = entry.hasRecords};
    news_.events.clear();
    for (const ServedPrompt& prompt : entry.prompts) {
        if (answer.answer < prompt.count) {
            watched.prompt = prompt;
            watched.sequence = watch_.sequence = prompt.firstSequence + answer.answer;
            break;
        }
        answer.answer -= prompt.count;
        ++watch_.command;
    }
    for (const RequestUpdate::CommandEvent& event : entry.events) {
        if (watch_.covers(event)) {
            watched.events.push_back(event.event.content);
        }
    }
    return watched;
}

void ServedLog::stopWatching() {
    const std::lock_guard lock(mutex_);
    watch_ = {};
    news_.events.clear();
}

std::optional<AnswerRef> ServedLog::find(RequestId request) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [number, entry] : entries_) {
        int answer = 0;
        for (std::size_t command = 0; command < entry.ids.size() && request != 0; ++command) {
            if (entry.ids[command] == request) {
                return AnswerRef{number, answer};
            }
            answer += entry.prompts[command].count;
        }
    }
    return std::nullopt;
}

std::int64_t ServedLog::heldBytes() const {
    const std::lock_guard lock(mutex_);
    return textBytes_ + recordBytes_;
}

}  // namespace kvscope
