#include "remote/remote_answer.h"

#include "chat/thought_block.h"
#include "protocol/step_record.h"
#include "remote/remote_queries.h"
#include "step.h"
#include "text/thinking_tags.h"
#include "text/tokenizer/characters.h"
#include "utf8.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

namespace kvscope {
namespace {

constexpr float untold = std::numeric_limits<float>::quiet_NaN();
constexpr std::size_t mostRemoteAlternatives = 21;  // vLLM adds the chosen token to the 20 that may be asked for
constexpr std::size_t longestRemoteToken = 1024;
constexpr std::size_t mostRemoteAnswerBytes = 16 << 20;
constexpr std::size_t mostRemoteAnswerTokens = 1 << 18;
constexpr std::size_t mostRemoteCalls = 1024;

std::string remoteText(const Json& json) {
    return json.is_string() ? json.get<std::string>() : std::string();
}

const Json& remoteItem(const Json& list, std::size_t index) {
    static const Json null;
    return list.is_array() && index < list.size() ? list[index] : null;
}

// OpenAI spells a part of a character as in "bytes:\xe2\x80".
std::string remoteBytesOf(const std::string& text) {
    constexpr std::string_view prefix = "bytes:";
    if (!text.starts_with(prefix) || text.size() % 4 != prefix.size() % 4 || text == prefix) {
        return text;
    }
    std::string bytes;
    for (std::size_t at = prefix.size(); at < text.size(); at += 4) {
        unsigned char byte = 0;
        const char* end = text.data() + at + 4;
        if (text.compare(at, 2, "\\x") != 0 || std::from_chars(end - 2, end, byte, 16).ptr != end) {
            return text;
        }
        bytes += static_cast<char>(byte);
    }
    return bytes;
}

TokenLogprob remoteToken(const std::string& text, const Json& logprob) {
    const double value = logprob.is_number() ? std::clamp(logprob.get<double>(), -9999.0, 0.0) : untold;
    return {noValue, remoteBytesOf(text.substr(0, longestRemoteToken)), static_cast<float>(value)};
}

// Reads {"token": "a", "bytes": [97], "logprob": -0.1}, to which llama.cpp adds "id".
TokenLogprob remoteChatToken(const Json& entry) {
    std::string text;
    const Json& bytes = member(entry, "bytes");
    for (std::size_t index = 0; bytes.is_array() && index < bytes.size(); ++index) {
        text += static_cast<char>(remoteCount(bytes[index]));
    }
    TokenLogprob token =
        remoteToken(text.empty() ? remoteText(member(entry, "token")) : text, member(entry, "logprob"));
    token.id = remoteCount(member(entry, "id"));
    return token;
}

// A chat completion has a list of entries. A completion has a list for each field, but llama.cpp's has entries too.
std::vector<PositionLogprobs> remoteTokensIn(const Json& choice) {
    const Json& logprobs = member(choice, "logprobs");
    const Json& entries = member(logprobs, "content");
    const Json& texts = member(logprobs, "tokens");
    std::vector<PositionLogprobs> tokens(entries.is_array() ? entries.size() : texts.is_array() ? texts.size() : 0);
    const Json& ids = member(choice, "token_ids");
    for (std::size_t index = 0; index < tokens.size(); ++index) {
        auto& [token, alternatives] = tokens[index];
        if (entries.is_array()) {
            token = remoteChatToken(entries[index]);
            const Json& top = member(entries[index], "top_logprobs");
            std::transform(top.begin(), top.end(), std::back_inserter(alternatives), remoteChatToken);
        } else {
            token = remoteToken(remoteText(texts[index]), remoteItem(member(logprobs, "token_logprobs"), index));
            const Json& top = remoteItem(member(logprobs, "top_logprobs"), index);
            for (auto item = top.begin(); top.is_object() && item != top.end(); ++item) {
                alternatives.push_back(remoteToken(item.key(), item.value()));
            }
        }
        if (ids.size() == tokens.size()) {
            token.id = remoteCount(remoteItem(ids, index));
        }
        std::erase_if(alternatives, [](const TokenLogprob& other) { return std::isnan(other.logprob); });
        std::ranges::stable_sort(alternatives, std::greater(), &TokenLogprob::logprob);
        alternatives.resize(std::min(alternatives.size(), mostRemoteAlternatives));
        alternatives.shrink_to_fit();
        for (TokenLogprob& other : alternatives) {
            if (other.id == noValue && other.bytes == token.bytes && other.logprob == token.logprob) {
                other.id = token.id;
            }
        }
    }
    return tokens;
}

ScoredToken scoredRemoteToken(const TokenLogprob& token) {
    return {.id = token.id,
            .label = token.bytes.empty() ? "(no text)" : replaceInvalidUtf8(token.bytes, byteTokenName),
            .logit = untold,
            .probability = std::exp(token.logprob)};
}

}  // namespace

RemoteAnswer::RemoteAnswer(const RemoteConnection& connection, const RemoteEngine& engine, const Generate& command,
                           int index, const RequestLink& link)
    : connection_(connection), engine_(engine), command_(command), link_(link),
      route_(isConversation(command.prompt) ? "/v1/chat/completions" : "/v1/completions"), options_(command.options),
      answer_{.promptTokens = noValue,
              .cachedTokens = noValue,
              .seed = *command.options.sampling.seed + index,
              .sequence = command.firstSequence + index} {
    options_.sampling.seed = answer_.seed;
    if (command.isInspected && !options_.logprobs) {
        options_.logprobs = topCandidateCount;
    }
    body_ = remoteAnswerBody(engine, command.prompt, options_);
}

void RemoteAnswer::run() {
    try {
        while (!hasFinished_) {
            try {
                request();
            } catch (const RemoteRefusal& refusal) {
                if (!leaveOutRefused(refusal)) {
                    throw;
                }
            }
        }
    } catch (const Cancelled&) {
        answer_.finish = hasFinished_ ? answer_.finish : Finish::Cancelled;
    } catch (const std::exception& exception) {
        if (!hasFinished_) {  // otherwise the answer is whole, and only its counts are missing
            failure_ = failureOf(exception);
        }
    }
}

// The usage does not change the answer, and neither do logprobs that only the inspector wanted.
bool RemoteAnswer::leaveOutRefused(const RemoteRefusal& refusal) {
    if (!refusal.isAboutLogprobs || command_.options.logprobs || body_.erase("logprobs") == 0) {
        return refusal.isAboutStreamOptions && body_.erase("stream_options") > 0;
    }
    body_.erase("top_logprobs");
    if (answer_.sequence == command_.firstSequence) {
        link_.post(Notice{fmt::format("This answer has no logprobs, since {}", refusal.what())});
    }
    return true;
}

void RemoteAnswer::request() {
    lastToken_ = std::chrono::steady_clock::now();
    const bool isWhole =
        connection_.stream(route_, body_, [this](const Json& chunk) { takeChunk(chunk); }, link_.stop.get_token());
    if (hasFinished_) {
        return;
    }
    if (isWhole && !isCompletion_) {
        connection_.refuseReply(route_, "is no completion");
    }
    if (!isWhole || !hasStarted_) {
        throw Error("{} ended its reply before the answer was finished. Check the server's log, and ask again.",
                    connection_.address());
    }
    // The server marked the end, but gave no reason for it.
    const int sampled = std::max(toldTokens_, static_cast<int>(answer_.tokens.size()));
    takeFinish(options_.maxTokens && sampled >= *options_.maxTokens ? "length" : "stop", {});
}

void RemoteAnswer::takeChunk(const Json& chunk) {
    const Json& choices = member(chunk, "choices");
    isCompletion_ = isCompletion_ || choices.is_array();
    takeCounts(chunk);
    const Json& choice = remoteItem(choices, 0);
    if (!choice.is_object() || hasFinished_) {
        return;
    }
    if (!std::exchange(hasStarted_, true)) {
        link_.post(AnswerStarted{answer_.sequence, answer_.promptTokens, answer_.cachedTokens});
    }
    const Json& delta = member(choice, choice.contains("delta") ? "delta" : "message");
    const std::string reasoning = remoteText(member(delta, "reasoning_content"));
    write(AnswerPiece::Kind::Reasoning, reasoning.empty() ? remoteText(member(delta, "reasoning")) : reasoning);
    for (const Json& part : member(delta, "content")) {  // a list of typed parts, or just a text
        write(AnswerPiece::Kind::Reasoning, remoteText(member(remoteItem(member(part, "thinking"), 0), "text")));
        write(AnswerPiece::Kind::Reply, remoteText(part.is_object() ? member(part, "text") : part));
    }
    write(AnswerPiece::Kind::Reply, remoteText(member(delta, "refusal")) + remoteText(member(choice, "text")));
    takeCalls(member(delta, "tool_calls"));
    std::vector<PositionLogprobs> tokens = remoteTokensIn(choice);
    if (answer_.text.size() + callBytes_ > mostRemoteAnswerBytes || calls_.size() > mostRemoteCalls ||
        answer_.tokens.size() + tokens.size() > mostRemoteAnswerTokens) {
        throw Error("The answer of {} is past the limit of {} tokens, 16 MiB or {} tool calls. Give --max-tokens.",
                    connection_.address(), mostRemoteAnswerTokens, mostRemoteCalls);
    }
    // Text that comes with the finish and with no token of its own had been held back, so the last token wrote it.
    if (!tokens.empty() || !hasLogprobs_ || member(choice, "finish_reason").is_null()) {
        postTokens(std::move(tokens));
    }
    takeFinish(remoteText(member(choice, "finish_reason")), choice);
}

void RemoteAnswer::takeCounts(const Json& chunk) {
    const auto take = [](int& count, int told) { count = told != noValue ? told : count; };
    const Json& timings = member(chunk, "timings");  // llama.cpp's
    const int cached = remoteCount(member(timings, "cache_n"));
    const int computed = remoteCount(member(timings, "prompt_n"));
    if (const int sampled = remoteCount(member(timings, "predicted_n"));
        cached != noValue && computed != noValue && sampled > 0) {
        answer_.promptTokens = cached + computed;
        answer_.cachedTokens = cached;
        toldTokens_ = sampled;
    }
    const Json& usage = member(chunk, "usage");
    take(answer_.promptTokens, remoteCount(member(usage, "prompt_tokens")));
    take(answer_.cachedTokens, remoteCount(member(member(usage, "prompt_tokens_details"), "cached_tokens")));
    take(toldTokens_, remoteCount(member(usage, "completion_tokens")));
}

void RemoteAnswer::takeCalls(const Json& calls) {
    for (std::size_t place = 0; calls.is_array() && place < calls.size(); ++place) {
        const Json& piece = calls[place];
        const int index = remoteCount(member(piece, "index"));
        const std::string id = remoteText(member(piece, "id"));
        const std::string name = remoteText(member(member(piece, "function"), "name"));
        const Json& given = member(member(piece, "function"), "arguments");
        const std::string arguments = given.is_object() ? given.dump() : remoteText(given);
        // Some servers give no index, or the same one to every call. A name then starts a call, or one with a new id.
        if (index == noValue && !calls_.empty()) {
            callPlaces_[index] = calls_.size() - 1;
        }
        auto [known, isNew] = callPlaces_.try_emplace(index, calls_.size());
        if (!isNew && !name.empty()) {
            const std::string& knownId = calls_[known->second].id;
            isNew = id.empty() || knownId.empty() ? index == noValue : id != knownId;
        }
        if (isNew) {
            known->second = calls_.size();
            calls_.emplace_back();
        }
        ToolCall& call = calls_[known->second];
        call.id = id.empty() ? call.id : id;
        call.name += name == call.name ? "" : name;
        call.arguments += arguments;
        callBytes_ += id.size() + name.size() + arguments.size();
    }
}

void RemoteAnswer::takeFinish(const std::string& reason, const Json& choice) {
    if (reason.empty()) {
        return;
    }
    if (isOneOf(reason, {"abort", "error", "content_filter"})) {
        throw Error("{} broke the answer off, with the reason \"{}\".", connection_.address(), reason);
    }
    hasFinished_ = true;
    // vLLM and SGLang name the stop string. Other servers say "stop" for one of those and for an EOS alike.
    const char* stopKey = engine_.kind == ServerKind::Sglang ? "matched_stop" : "stop_reason";
    answer_.stopString = remoteText(member(choice, stopKey));
    const bool mayBeString = reason == "stop" && !options_.stopStrings.empty() && !choice.contains(stopKey);
    answer_.finish = reason == "length"                           ? Finish::Length
                     : mayBeString || !answer_.stopString.empty() ? Finish::Stop
                                                                  : Finish::Eos;
}

void RemoteAnswer::write(AnswerPiece::Kind kind, const std::string& text) {
    if (text.empty()) {
        return;
    }
    if (kind == AnswerPiece::Kind::Reply) {
        closeThought();
    } else if (answer_.text.empty()) {
        answer_.text = knownThinkingTags[0].opening;
        answer_.thought = Thought{.begin = static_cast<int>(answer_.text.size())};
    }
    answer_.text += text;
    if (answer_.thought && !answer_.thought->isClosed) {
        answer_.thought->end = answer_.thought->reply = static_cast<int>(answer_.text.size());
    }
    if (command_.givesDeltas) {
        pieces_.push_back({kind, text});
    }
}

void RemoteAnswer::closeThought() {
    if (answer_.thought && !std::exchange(answer_.thought->isClosed, true)) {
        answer_.text += knownThinkingTags[0].closing;
        answer_.thought->reply = static_cast<int>(answer_.text.size());
    }
}

// Shares the new text and the time among a chunk's tokens. Text without logprobs counts as one token.
void RemoteAnswer::postTokens(std::vector<PositionLogprobs> tokens) {
    const std::string& text = answer_.text;
    if (tokens.empty() && postedBytes_ == text.size()) {
        return;
    }
    const auto now = std::chrono::steady_clock::now();
    const double seconds = std::chrono::duration<double>(now - std::exchange(lastToken_, now)).count();
    if (tokens.empty()) {
        postToken(std::nullopt, text.size(), seconds);
    }
    for (const PositionLogprobs& token : tokens) {
        const std::string& bytes = token.token.bytes;
        const bool isNext = std::string_view(text).substr(postedBytes_).starts_with(bytes) && !findInvalidUtf8(bytes);
        hasLogprobs_ = true;
        postToken(token, &token == &tokens.back() ? text.size() : postedBytes_ + (isNext ? bytes.size() : 0),
                  seconds / static_cast<double>(tokens.size()));
    }
}

void RemoteAnswer::postToken(const std::optional<PositionLogprobs>& token, std::size_t textEnd, double seconds) {
    const std::string text = answer_.text.substr(postedBytes_, textEnd - postedBytes_);
    const int step = static_cast<int>(answer_.tokens.size());
    const int promptTokens = answer_.promptTokens;
    postedBytes_ = textEnd;
    endsWithSilentToken_ = text.empty();
    answer_.tokens.push_back(token ? token->token.id : noValue);
    if (command_.isInspected) {
        const auto record = std::make_shared<StepRecord>();
        record->position = promptTokens > 0 ? promptTokens + step - 1 : noValue;
        record->fedTokens = step > 0 ? 1 : 0;  // the first token's time includes the server's queue
        record->promptTokens = promptTokens;
        record->cachedTokens = answer_.cachedTokens;
        record->seconds = seconds;
        record->sequence = answer_.sequence;
        record->request = link_.id;
        GeneratedToken& generated = record->generated.emplace();
        generated.step = step;
        generated.chosen = scoredRemoteToken(token ? token->token : remoteToken(text, nullptr));
        generated.entropy = untold;
        generated.text = text;
        if (token) {
            std::ranges::transform(token->alternatives, std::back_inserter(generated.top), scoredRemoteToken);
        }
        link_.post(SharedStepRecord(record));
    }
    if (command_.givesDeltas) {
        AnswerDelta delta{answer_.sequence, step + 1, std::exchange(pieces_, {})};
        if (const std::optional<int> wanted = command_.options.logprobs; wanted && token) {
            delta.logprobs = token;
            delta.logprobs->alternatives.resize(std::min<std::size_t>(token->alternatives.size(), *wanted));
        }
        link_.post(std::move(delta));
    }
}

void RemoteAnswer::writeCalls() {
    std::string& text = answer_.text;
    for (ToolCall& call : calls_) {
        if (call.name.empty()) {
            continue;
        }
        closeThought();
        const bool isWhole = hasFinished_ && answer_.finish != Finish::Length;
        call.arguments = call.arguments.empty() && isWhole ? "{}" : call.arguments;
        call.id = call.id.empty() ? fmt::format("call{:05}", answer_.toolCalls.size()) : call.id;
        call.isComplete = trimmed(call.arguments).starts_with('{') && Json::accept(call.arguments);
        answer_.incomplete = answer_.incomplete || !call.isComplete;
        text += text.empty() || text.ends_with('\n') ? "" : "\n";
        call.begin = static_cast<int>(text.size());
        text += fmt::format(R"({{"name": {}, "arguments": {}{})", Json(call.name).dump(), call.arguments,
                            call.isComplete ? "}" : "");
        call.end = static_cast<int>(text.size());
        pieces_.push_back({AnswerPiece::Kind::CallStart, call.name, call.id});
        if (!call.arguments.empty()) {
            pieces_.push_back({AnswerPiece::Kind::Arguments, call.arguments});
        }
        answer_.toolCalls.push_back(std::move(call));
    }
}

// Servers leave out tokens that add no text. If that is more than the last one, the places of the ids are not known.
void RemoteAnswer::settleTokens() {
    std::vector<TokenId>& tokens = answer_.tokens;
    if (!hasFinished_ || toldTokens_ <= 0) {
        return;
    }
    const bool lacksOnlyLast =
        answer_.finish != Finish::Length && !endsWithSilentToken_ && std::ssize(tokens) + 1 == toldTokens_;
    if (std::ssize(tokens) != toldTokens_ && !lacksOnlyLast) {
        tokens.clear();
    }
    tokens.resize(toldTokens_, noValue);
    const bool fillsContext = engine_.contextTokens > 0 && answer_.promptTokens + toldTokens_ >= engine_.contextTokens;
    if (answer_.finish == Finish::Length && fillsContext && toldTokens_ != options_.maxTokens) {
        answer_.finish = Finish::ContextFull;
    }
}

// A server may ignore a schema without a word, which shows if the reply is not even JSON.
void RemoteAnswer::checkConstraint() {
    if (!options_.constraint || !answer_.toolCalls.empty()) {
        return;
    }
    const bool isSchema = options_.constraint->kind == Constraint::Kind::JsonSchema;
    const bool isJson =
        isSchema && Json::accept(answer_.thought ? answer_.thought->replyIn(answer_.text) : answer_.text);
    if (answer_.finish != Finish::Eos) {
        answer_.incomplete = !isJson && (isSchema || answer_.finish != Finish::Stop);
    } else if (isSchema && !isJson) {
        answer_.violation = "The answer is not JSON, so the server did not apply the schema.";
    }
}

void RemoteAnswer::finish() {
    if (failure_) {
        answer_.finish = Finish::Error;
        answer_.error = failure_->message;
    }
    settleTokens();
    if (answer_.finish == Finish::Eos) {
        closeThought();
    }
    if (!answer_.thought && isConversation(command_.prompt)) {
        answer_.thought = findThought(answer_.text);  // a server without a reasoning parser leaves the tags in
    }
    writeCalls();
    checkConstraint();
    if (command_.givesDeltas && !pieces_.empty()) {
        link_.post(AnswerDelta{answer_.sequence, static_cast<int>(answer_.tokens.size()), std::move(pieces_)});
    }
    link_.post(std::move(answer_));
}

}  // namespace kvscope
