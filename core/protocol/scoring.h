// What `score` and `diff` take and give: how likely a text is under one set-up, and how far two set-ups are apart.
#pragma once

#include "protocol/answer.h"
#include "protocol/step_record.h"

#include <variant>

namespace kvscope {

// A model, and the options that it runs with. If they name no context, it gets as much as the text needs.
struct SetUp {
    std::string model;  // a path or a hub id
    EngineOptions options;
};

// A text gets the BOS that it would get as a plain prompt. Ids are taken as they are, and need no tokenizer.
using TextOrIds = std::variant<std::string, std::vector<TokenId>>;

struct LabelledTokens {
    std::vector<TokenId> ids;
    std::vector<std::string> labels;  // valid UTF-8, one for each id; there are none without a tokenizer
};

// How one set-up ran the text.
struct SetUpRun {
    ModelSummary model;            // with the weights' bytes and the devices
    std::uint64_t cacheBytes = 0;  // of the keys, values and recurrent state that are held after the last token
    std::optional<Fault> fault;
    SharedCapture capture;  // of the fault, if a guard or the device reported it
};

// After a fault it has no logprobs, and the two figures mean nothing.
struct TextScore {
    LabelledTokens tokens;
    SetUpRun run;
    std::vector<float> logprobs;  // in nats, for each token after the first
    double meanLogprob = 0;
    double perplexity = 0;
};

// The two set-ups' predictions of the token that follows a position.
struct PositionDiff {
    bool topTokensAgree() const { return firstTop.front().id == secondTop.front().id; }

    double kl = 0;                      // KL(first ‖ second), in nats
    std::vector<ScoredToken> firstTop;  // the few likeliest tokens, the likeliest first
    std::vector<ScoredToken> secondTop;
};

// After a fault in either run it has no positions, and the figures mean nothing.
struct SetUpDiff {
    LabelledTokens tokens;
    SetUpRun first;
    SetUpRun second;
    std::vector<PositionDiff> positions;  // one for each token, the last included
    double meanKl = 0;
    double topAgreement = 0;               // the share of positions whose top tokens agree
    std::optional<int> firstDisagreement;  // the first position whose top tokens do not
};

}  // namespace kvscope
