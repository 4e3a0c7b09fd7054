#include "server/request_figures.h"

#include "protocol/capture.h"

#include <algorithm>

namespace kvscope {
namespace {

std::string shownUserAgent(std::string_view userAgent) {
    constexpr std::size_t mostBytes = 80;
    std::string shown(userAgent.substr(0, mostBytes));
    std::ranges::replace_if(shown, [](char byte) { return byte < ' ' || byte > '~'; }, '?');
    return shown;
}

}  // namespace

RequestFigures::RequestFigures(std::uint64_t number, std::string_view route, std::string_view userAgent)
    : request_{.number = number,
               .route = std::string(route),
               .client = shownUserAgent(userAgent),
               .arrival = std::chrono::system_clock::now()} {}

double RequestFigures::secondsTo(ServerClock::time_point time) const {
    return std::chrono::duration<double>(time - arrival_).count();
}

std::optional<double> RequestFigures::secondsPerToken() const {
    double seconds = 0;
    int intervals = 0;
    for (const auto& [key, answer] : answers_) {
        seconds += answer.lastSeconds - answer.firstSeconds;
        intervals += answer.tokens - 1;
    }
    return intervals > 0 ? std::optional(seconds / intervals) : std::nullopt;
}

void RequestFigures::take(const TimedEvent& timed) {
    const auto& [command, content] = timed.event;
    const double seconds = secondsTo(timed.time);
    if (const auto* started = std::get_if<AnswerStarted>(&content)) {
        request_.state = std::max(request_.state, ServedRequest::State::Prefilling);
        request_.queueSeconds = request_.queueSeconds.value_or(seconds);
        if (startedCommands_.insert(command).second) {
            request_.promptTokens += started->promptTokens;
            request_.cachedTokens += started->cachedTokens;
            request_.cacheMiss = request_.cacheMiss ? request_.cacheMiss : started->cacheMiss;
        }
    } else if (const auto* delta = std::get_if<AnswerDelta>(&content)) {
        countTokens(command, delta->sequence, delta->sampledTokens, seconds);
    } else if (const auto* answer = std::get_if<Answer>(&content)) {
        finishes_.push_back(answer->finish);
        if (answer->fault && answer->capture && request_.captureFile.empty()) {
            request_.captureFile = answer->capture->file;
        }
    }
}

void RequestFigures::countTokens(RequestId command, int sequence, int tokens, double seconds) {
    if (tokens == 0) {
        return;
    }
    AnswerTimes& answer = answers_.try_emplace({command, sequence}, AnswerTimes{0, seconds, seconds}).first->second;
    if (tokens <= answer.tokens) {
        return;
    }
    request_.outputTokens += tokens - answer.tokens;
    answer.tokens = tokens;
    answer.lastSeconds = seconds;
    request_.state = ServedRequest::State::Decoding;
    request_.firstTokenSeconds = request_.firstTokenSeconds.value_or(seconds);

    // Each answer's first token comes from its prefill, and does not count towards the speed.
    const int decoded = request_.outputTokens - static_cast<int>(answers_.size());
    if (const double elapsed = seconds - *request_.firstTokenSeconds; decoded > 0 && elapsed > 0) {
        request_.tokensPerSecond = decoded / elapsed;
    }
}

void RequestFigures::setError(const HttpError& error) {
    request_.errorCode = error.code;
    request_.error = error.message;
}

}  // namespace kvscope
