#include "engine/logprobs.h"

#include "error.h"

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

TokenLogprob spelledLogprob(const Model& model, TokenId id, double logprob) {
    return {id, std::string(model.tokenizer ? model.tokenizer->bytesOf(id) : ""), static_cast<float>(logprob)};
}

}  // namespace

std::vector<TokenId> likeliestIdsOf(std::span<const float> logits, int count) {
    std::vector<TokenId> ids;
    for (TokenId id = 0; count > 0 && id < std::ssize(logits); ++id) {
        if (std::ssize(ids) < count || logits[id] > logits[ids.back()]) {
            ids.insert(std::ranges::find_if(ids, [&](TokenId other) { return logits[id] > logits[other]; }), id);
            ids.resize(std::min<std::size_t>(ids.size(), count));
        }
    }
    return ids;
}

double logSumExpOf(std::span<const float> logits) {
    const float highest = std::ranges::max(logits);
    double sum = 0;
    for (const float logit : logits) {
        sum += std::exp(logit - highest);
    }
    return highest + std::log(sum);
}

std::vector<ScoredToken> likeliestTokensOf(const Model& model, std::span<const float> logits, double logSum,
                                           int count) {
    std::vector<ScoredToken> top;
    for (const TokenId id : likeliestIdsOf(logits, count)) {
        top.push_back({.id = id,
                       .label = model.tokenizer ? model.tokenizer->labelOf(id) : std::to_string(id),
                       .logit = logits[id],
                       .probability = static_cast<float>(std::exp(logits[id] - logSum))});
    }
    return top;
}

PositionLogprobs logprobsOf(const Model& model, const Sample& sample, int alternatives) {
    // An unlikely token's probability may have rounded to 0, but the likeliest token's never does.
    const double logSum = sample.top[0].logit - std::log(double{sample.top[0].probability});
    PositionLogprobs logprobs{spelledLogprob(model, sample.chosen.id, sample.chosen.logit - logSum)};
    for (const Candidate& candidate : std::span(sample.top).first(alternatives)) {
        if (candidate.id != noValue) {
            logprobs.alternatives.push_back(spelledLogprob(model, candidate.id, candidate.logit - logSum));
        }
    }
    return logprobs;
}

PromptScorer::PromptScorer(const Model& model, std::span<const TokenId> prompt, int alternatives)
    : model_(model), prompt_(prompt.begin(), prompt.end()), alternatives_(alternatives),
      scores_{{{spelledLogprob(model, prompt.front(), 0)}}} {
    for (const TokenId id : prompt) {
        if (id < 0 || id >= model.spec.vocabulary) {
            throw Error("The prompt has id {}, which has no logprob: {} has ids from 0 to {}.", id, model.name,
                        model.spec.vocabulary - 1);
        }
    }
}

void PromptScorer::add(int position, std::span<const float> logits) {
    if (position != scoredTokens() || missingTokens() == 0) {
        return;
    }
    const double logSum = logSumExpOf(logits);
    const TokenId next = prompt_[position + 1];
    PositionLogprobs& scores = scores_.positions.emplace_back();
    scores.token = spelledLogprob(model_, next, logits[next] - logSum);
    for (const TokenId id : likeliestIdsOf(logits, alternatives_)) {
        scores.alternatives.push_back(spelledLogprob(model_, id, logits[id] - logSum));
    }
}

void PromptScorer::rewind(int position) {
    scores_.positions.resize(std::min(position, scoredTokens()) + 1);
}

}  // namespace kvscope
