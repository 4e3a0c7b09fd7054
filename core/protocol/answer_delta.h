// An answer as it is written, parsed into reasoning, reply and tool calls, and with the logprobs of its tokens.
#pragma once

#include "protocol/token_id.h"

#include <optional>
#include <string>
#include <vector>

namespace kvscope {

// The pieces of one kind join up to the finished answer's part of that kind, however the tokens divide it. They hold no
// markers, and none of the white space that sets the parts off. A prompt that is not a conversation has only a Reply.
struct AnswerPiece {
    enum class Kind {
        Reasoning,
        Reply,
        CallStart,  // `text` is the tool's whole name
        Arguments,  // more of the JSON arguments of the latest call
    };

    Kind kind = Kind::Reply;
    std::string text;    // valid UTF-8, and never empty
    std::string callId;  // with CallStart

    bool operator==(const AnswerPiece&) const = default;
};

struct TokenLogprob {
    TokenId id = 0;
    std::string bytes;  // as the tokenizer spells the token, which may be part of a character
    float logprob = 0;  // in the model's own softmax, before any sampler, bias or mask
};

struct PositionLogprobs {
    TokenLogprob token;
    std::vector<TokenLogprob> alternatives;  // the likeliest first; they may include `token`
};

// One comes after each sampled token. Another may come just before the Answer, with the text that was held back.
struct AnswerDelta {
    int sequence = 0;
    int sampledTokens = 0;  // in the whole answer so far
    std::vector<AnswerPiece> pieces;
    std::optional<PositionLogprobs> logprobs;  // of the new token, if the options ask for them
};

// One position for each token of the prompt. Nothing predicts the first, so it has no alternatives and its logprob is
// 0.
struct PromptLogprobs {
    std::vector<PositionLogprobs> positions;
};

}  // namespace kvscope
