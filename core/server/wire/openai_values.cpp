#include "server/wire/openai_values.h"

#include "protocol/json_values.h"
#include "server/wire/http_errors.h"
#include "utf8.h"

#include <algorithm>

namespace kvscope {
namespace {

OrderedJson tokenLogprobJson(const TokenLogprob& token) {
    return {{"id", token.id},
            {"token", wireTextOf(token)},
            {"logprob", wireLogprobOf(token)},
            {"bytes", std::vector<unsigned char>(token.bytes.begin(), token.bytes.end())}};
}

}  // namespace

std::string wireTextOf(const TokenLogprob& token) {
    if (!findInvalidUtf8(token.bytes)) {
        return token.bytes;
    }
    std::string text = "bytes:";
    for (const char byte : token.bytes) {
        text += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    }
    return text;
}

double wireLogprobOf(const TokenLogprob& token) {
    constexpr float impossible = -9999;
    return asPrinted(token.logprob > impossible ? std::min(token.logprob, 0.0F) : impossible);
}

OrderedJson logprobListJson(std::span<const PositionLogprobs> positions) {
    return jsonListOf(positions, [](const PositionLogprobs& position) {
        OrderedJson entry = tokenLogprobJson(position.token);
        entry["top_logprobs"] = jsonListOf(position.alternatives, tokenLogprobJson);
        return entry;
    });
}

CompletionExchange::CompletionExchange(WireRequest request, CompletionNames names, bool includesUsage)
    : AnswerExchange(std::move(request)), names_(names), includesUsage_(includesUsage) {}

OrderedJson CompletionExchange::envelopeOf(OrderedJson choiceList) const {
    return {{"id", names_.idPrefix + id()}, {"object", names_.object}, {"created", createdSeconds()},
            {"model", modelName()},         {"usage", nullptr},        {"choices", std::move(choiceList)}};
}

OrderedJson CompletionExchange::completionOf(OrderedJson choiceList) const {
    const WireUsage sum = usage();
    OrderedJson reply = envelopeOf(std::move(choiceList));
    reply["usage"] = {{"prompt_tokens", sum.promptTokens},
                      {"completion_tokens", sum.outputTokens},
                      {"total_tokens", sum.promptTokens + sum.outputTokens},
                      {"prompt_tokens_details", {{"cached_tokens", sum.cachedTokens}}},
                      {"completion_tokens_details", {{"reasoning_tokens", sum.reasoningTokens}}}};
    return reply;
}

void CompletionExchange::sendChoice(OrderedJson choice) {
    const bool isLast = !choice.at("finish_reason").is_null();
    OrderedJson chunk = envelopeOf(OrderedJson::array());
    chunk["choices"].push_back(std::move(choice));
    if (!includesUsage_) {
        chunk.erase("usage");
    }
    if (isLast) {
        chunk = withNotes(std::move(chunk));
    }
    send(chunk);
}

OrderedJson CompletionExchange::finishReasonOf(int choice, const char* afterCalls) const {
    const std::optional<AnswerEnding>& ending = choices()[choice].ending;
    if (!ending) {
        return nullptr;
    }
    if (ending == AnswerEnding::TokenLimit || ending == AnswerEnding::FullContext) {
        return "length";
    }
    return ending == AnswerEnding::ToolCalls ? afterCalls : "stop";
}

void CompletionExchange::closeStream() {
    if (includesUsage_) {
        send(completionOf(OrderedJson::array()));
    }
    sendDone();
}

void CompletionExchange::failStream(const HttpError& error) {
    send(errorJson(Dialect::OpenAi, error));
    sendDone();
}

}  // namespace kvscope
