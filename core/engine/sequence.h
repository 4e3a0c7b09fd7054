// One text being decoded: its tokens so far, the KV cache pages that hold them, and how its next token is sampled.
#pragma once

#include "cache/page_tables.h"
#include "engine/bias_row.h"
#include "layers/device_array.h"
#include "model/config.h"
#include "protocol/options.h"

namespace kvscope {

// Returns the length of the common prefix.
inline int commonLength(std::span<const TokenId> left, std::span<const TokenId> right) {
    return static_cast<int>(std::mismatch(left.begin(), left.end(), right.begin(), right.end()).first - left.begin());
}

// A set of token ids, stored as one bit per logit.
class TokenMask {
public:
    explicit TokenMask(int size) : size_(size), words_((size + 31) / 32) {}

    // An id outside the vocabulary is ignored.
    void insert(TokenId id) {
        if (id >= 0 && id < size_) {
            words_[id / 32] |= 1U << id % 32;
        }
    }

    void erase(TokenId id) {
        if (id >= 0 && id < size_) {
            words_[id / 32] &= ~(1U << id % 32);
        }
    }

    bool contains(TokenId id) const { return (words_[id / 32] >> id % 32 & 1U) != 0; }
    int size() const { return size_; }
    std::span<std::uint32_t> words() { return words_; }
    std::span<const std::uint32_t> words() const { return words_; }

private:
    int size_;
    std::vector<std::uint32_t> words_;
};

class Sequence {
public:
    // Only tokens that are in `allowed` and that `generation` does not suppress can be sampled. Sampling runs on the
    // last device. The devices, the groups, `allowed` and `generation` must outlive the sequence.
    Sequence(std::span<Device* const> devices, std::span<CacheGroup> groups, int contextTokens, int longestShortRope,
             const TokenMask& allowed, const GenerationConfig& generation);

    // The tokens whose keys and values have been computed.
    std::span<const TokenId> tokens() const { return tokens_; }

    // Sets the text's full length, including tokens not yet fed in. LongRoPE's frequencies depend on that length, so a
    // KV cache that was computed with the other frequencies is dropped. Returns whether it was dropped.
    bool expectLength(int totalTokens);

    // Rewinds the KV cache to its common prefix with `wanted`, leaving out the last token of `wanted`, whose logits are
    // still needed. Returns how many tokens are kept.
    int keepPrefixOf(std::span<const TokenId> wanted);

    // Rewinds as PageTables::rewind does, and returns the new length.
    int rewind(int target);

    // Takes over as many of `other`'s pages as can be shared, and returns how many tokens they hold.
    int sharePrefix(const Sequence& other);

    // Replaces the KV cache with full pages that hold a prefix of `text`. `pages` is as for PageTables::adopt.
    void adopt(std::span<const TokenId> text, std::span<const PageReference> pages);

    // Sets the tokens that a constrained sequence may sample. Call it between a step's layers and its sampling.
    void setMask(const TokenMask& mask);

    bool hasLongRope() const { return longRope_; }
    PageTables& tables() { return tables_; }

    // `answerStart` is the position of the answer's first token, or 0 if this sequence will not sample that token.
    void setSampler(const SamplerSettings& sampler, bool isConstrained = false, int answerStart = 0);

    // Call it after `setSampler`, which clears them. The penalties count the tokens from `promptTokens` on.
    void setAdjustments(const LogitAdjustments& adjustments, int promptTokens) {
        bias_.reset(adjustments, promptTokens);
    }

    // A step that feeds in `fed` is a transaction: call `begin`, and then `commit` or `rollBack`.
    StepSequence begin(std::span<const TokenId> fed);  // leaves `tables` unset; see tablesOn
    const PageReference* tablesOn(std::size_t device) const { return deviceTables_[device].address(); }
    void commit(std::span<const TokenId> fed);
    void rollBack();

    // Makes the current step's `commit` roll back instead.
    void abandonStep() { isStepAbandoned_ = true; }
    bool isStepAbandoned() const { return isStepAbandoned_; }

private:
    void rebuildSeen();
    TokenMask latestTokens(std::span<const TokenId> fed) const;

    int contextTokens_;
    int longestShortRope_;
    bool longRope_ = false;
    std::vector<TokenId> tokens_;
    PageTables tables_;
    SamplerSettings sampler_;
    bool isConstrained_ = false;
    int answerStart_ = 0;
    bool drawsFirstToken_ = false;  // the current step samples the answer's first token
    bool isStepAbandoned_ = false;
    const TokenMask& allowed_;
    const GenerationConfig& generation_;
    TokenMask seen_;
    std::vector<DeviceArray<PageReference>> deviceTables_;
    DeviceArray<std::uint32_t> deviceSeen_;
    DeviceArray<std::uint32_t> deviceAllowed_;
    BiasRow bias_;
};

}  // namespace kvscope
