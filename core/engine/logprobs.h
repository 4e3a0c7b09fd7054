// The logprobs that a request asks for: of each sampled token, and of the tokens of its prompt.
#pragma once

#include "model/model.h"
#include "protocol/answer_delta.h"
#include "protocol/step_record.h"
#include "step.h"

namespace kvscope {

// Returns the top ids, the most likely first. Ties go to the lowest id, as in the samplers.
std::vector<TokenId> likeliestIdsOf(std::span<const float> logits, int count);

// What is taken off each logit to make it a logprob.
double logSumExpOf(std::span<const float> logits);

// The tokens of likeliestIdsOf, with their probabilities. Without a tokenizer, a token's label is its id.
std::vector<ScoredToken> likeliestTokensOf(const Model& model, std::span<const float> logits, double logSum, int count);

// The sample must hold at least that many candidates, if the vocabulary does.
PositionLogprobs logprobsOf(const Model& model, const Sample& sample, int alternatives);

// Collects a prompt's logprobs from the logits of its tokens. The KV cache holds no logits, so every token is computed.
class PromptScorer {
public:
    // `model` must outlive the scorer. Throws an Error for an id outside the vocabulary.
    PromptScorer(const Model& model, std::span<const TokenId> prompt, int alternatives);

    // The number of leading positions whose logits have been taken in. The last position's are never needed.
    int scoredTokens() const { return static_cast<int>(scores_.positions.size()) - 1; }
    int missingTokens() const { return static_cast<int>(prompt_.size() - scores_.positions.size()); }

    // Does nothing for a position that has been scored already.
    void add(int position, std::span<const float> logits);

    // Forgets the logits from this position on, because the step that gave them has failed.
    void rewind(int position);

    PromptLogprobs take() { return std::move(scores_); }

private:
    const Model& model_;
    std::vector<TokenId> prompt_;
    int alternatives_;
    PromptLogprobs scores_;
};

}  // namespace kvscope
