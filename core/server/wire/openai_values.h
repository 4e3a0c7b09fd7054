// The pieces of JSON that OpenAI's three formats have in common.
#pragma once

#include "server/wire/answer_exchange.h"

namespace kvscope {

// The token's text. One that holds part of a character is written as OpenAI does: "bytes:\xe2\x80".
std::string wireTextOf(const TokenLogprob& token);

// JSON has no infinity, so an impossible token gets OpenAI's -9999.
double wireLogprobOf(const TokenLogprob& token);

// A list with each token's `token`, `logprob`, `bytes` and `top_logprobs`, and with its `id` as llama.cpp gives it.
OrderedJson logprobListJson(std::span<const PositionLogprobs> positions);

struct CompletionNames {
    const char* idPrefix;
    const char* object;  // of the body, or of each chunk of a stream
};

// The base of chat completions and of plain ones, which share their envelope, their usage and the end of a stream.
class CompletionExchange : public AnswerExchange {
protected:
    CompletionExchange(WireRequest request, CompletionNames names, bool includesUsage);

    // Returns a whole reply, with its usage.
    OrderedJson completionOf(OrderedJson choiceList) const;

    void sendChoice(OrderedJson choice);

    // Null until the answer has ended.
    OrderedJson finishReasonOf(int choice, const char* afterCalls = "stop") const;

private:
    OrderedJson envelopeOf(OrderedJson choiceList) const;
    void closeStream() final;
    void failStream(const HttpError& error) final;

    CompletionNames names_;
    bool includesUsage_;
};

}  // namespace kvscope
