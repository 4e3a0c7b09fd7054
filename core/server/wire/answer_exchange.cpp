#include "server/wire/answer_exchange.h"

#include "protocol/json_values.h"

#include <algorithm>
#include <chrono>

namespace kvscope {
namespace {

// A stop string that the request does not know is the model's own way to end its turn.
AnswerEnding endingOfAnswer(const Answer& answer, const std::vector<std::string>& stopStrings) {
    if (answer.finish == Finish::Length || answer.finish == Finish::ContextFull) {
        return answer.finish == Finish::Length ? AnswerEnding::TokenLimit : AnswerEnding::FullContext;
    }
    if (!answer.toolCalls.empty() && std::ranges::all_of(answer.toolCalls, &ToolCall::isComplete)) {
        return AnswerEnding::ToolCalls;
    }
    const bool wasAskedFor = answer.finish == Finish::Stop && std::ranges::count(stopStrings, answer.stopString) > 0;
    return wasAskedFor ? AnswerEnding::StopString : AnswerEnding::EndOfTurn;
}

}  // namespace

AnswerExchange::AnswerExchange(WireRequest request)
    : request_(std::move(request)), answersPerPrompt_(request_.commands.front().count),
      givesLogprobs_(request_.commands.front().options.logprobs.has_value()),
      stopStrings_(request_.commands.front().options.stopStrings),
      createdSeconds_(std::chrono::system_clock::to_time_t(std::chrono::system_clock::now())),
      choices_(request_.commands.size() * answersPerPrompt_) {}

std::vector<Command> AnswerExchange::takeCommands() {
    std::vector<Generate> commands = std::exchange(request_.commands, {});
    return {std::make_move_iterator(commands.begin()), std::make_move_iterator(commands.end())};
}

std::string AnswerExchange::take(int command, const Event::Content& event) {
    const int first = command * answersPerPrompt_;
    if (const auto* delta = std::get_if<AnswerDelta>(&event)) {
        addDelta(first + delta->sequence, *delta);
    } else if (const auto* started = std::get_if<AnswerStarted>(&event)) {
        WireUsage& usage = choices_.at(first + started->sequence).usage;
        usage.promptTokens = started->promptTokens;
        usage.cachedTokens = started->cachedTokens;
        begin();
    } else if (const auto* answer = std::get_if<Answer>(&event); answer != nullptr && !httpErrorOf(*answer)) {
        addAnswer(first + answer->sequence, *answer);
    } else if (const auto* logprobs = std::get_if<PromptLogprobs>(&event)) {
        onPromptLogprobs(command, *logprobs);
    } else if (const auto* notice = std::get_if<Notice>(&event)) {
        if (std::ranges::count(request_.notes, notice->text) == 0) {
            request_.notes.push_back(notice->text);
        }
    }
    return hasBegun_ ? std::exchange(unsent_, {}) : "";
}

void AnswerExchange::begin() {
    if (!std::exchange(hasBegun_, true)) {
        onBegin();
    }
}

// Tokens whose text was held back count as reasoning if the piece that follows them is.
void AnswerExchange::addDelta(int index, const AnswerDelta& delta) {
    begin();
    Choice& choice = choices_.at(index);
    if (delta.logprobs) {
        choice.logprobs.push_back(*delta.logprobs);
    }
    if (!delta.pieces.empty()) {
        const int tokens = delta.sampledTokens - std::exchange(choice.attributedTokens, delta.sampledTokens);
        choice.usage.reasoningTokens += delta.pieces.front().kind == AnswerPiece::Kind::Reasoning ? tokens : 0;
    }
    onDelta(index, delta);
}

void AnswerExchange::addAnswer(int index, const Answer& answer) {
    Choice& choice = choices_.at(index);
    choice.usage.promptTokens = answer.promptTokens;
    choice.usage.cachedTokens = answer.cachedTokens;
    begin();
    choice.usage.outputTokens = static_cast<int>(answer.tokens.size());
    choice.cacheMiss = answer.cacheMiss;
    choice.ending = endingOfAnswer(answer, stopStrings_);
    choice.stopString = answer.stopString;
    choice.endsInEos = answer.finish == Finish::Eos;
    if (answer.violation) {
        request_.notes.push_back(*answer.violation);
    }
    onEnd(index);
}

std::string AnswerExchange::finish() {
    if (!std::ranges::all_of(choices_, [](const Choice& choice) { return choice.ending.has_value(); })) {
        throw Error(ErrorKind::Busy, "The server stopped the answer before it was finished. Try again.");
    }
    if (!streams()) {
        return toLine(withNotes(body()));
    }
    closeStream();
    return std::exchange(unsent_, {});
}

std::string AnswerExchange::abort(const HttpError& error) {
    failStream(error);
    return std::exchange(unsent_, {});
}

// The data is ASCII, because some clients also split lines at Unicode's separators.
void AnswerExchange::send(const OrderedJson& data) {
    if (streams()) {
        unsent_.append("data: ").append(data.dump(-1, ' ', true, OrderedJson::error_handler_t::replace)).append("\n\n");
    }
}

void AnswerExchange::sendTyped(const OrderedJson& data) {
    if (streams()) {
        unsent_.append("event: ").append(data.at("type").get_ref<const std::string&>()).append("\n");
        send(data);
    }
}

void AnswerExchange::sendDone() {
    unsent_ += "data: [DONE]\n\n";
}

OrderedJson AnswerExchange::withNotes(OrderedJson reply) const {
    if (!request_.notes.empty()) {
        reply["kvscope"]["notes"] = request_.notes;
    }
    return reply;
}

WireUsage AnswerExchange::usage() const {
    WireUsage sum;
    for (int index = 0; index < std::ssize(choices_); ++index) {
        const WireUsage& own = choices_[index].usage;
        if (index % answersPerPrompt_ == 0) {
            sum.promptTokens += own.promptTokens;
            sum.cachedTokens += own.cachedTokens;
        }
        sum.outputTokens += own.outputTokens;
        sum.reasoningTokens += own.reasoningTokens;
    }
    return sum;
}

}  // namespace kvscope
