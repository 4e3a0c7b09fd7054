// One text being decoded: its tokens so far, the pages that hold them, and how its next token is drawn.
#pragma once

#include "cache/page_tables.h"
#include "layers/device_array.h"
#include "model/config.h"

namespace kvscope {

// How many tokens both start with.
inline int commonLength(std::span<const TokenId> left, std::span<const TokenId> right) {
    return static_cast<int>(std::mismatch(left.begin(), left.end(), right.begin(), right.end()).first - left.begin());
}

// A bit per logit.
class TokenMask {
public:
    explicit TokenMask(int size) : size_(size), words_((size + 31) / 32) {}

    // An id without a logit is left out.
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
    // Only tokens in `allowed` that `generation` does not suppress are ever drawn. The last device draws them. All
    // arguments must outlive it.
    Sequence(std::span<Device* const> devices, std::span<CacheGroup> groups, int contextTokens, int longestShortRope,
             const TokenMask& allowed, const GenerationConfig& generation);

    // The tokens whose keys and values have been computed.
    std::span<const TokenId> tokens() const { return tokens_; }

    // Tells it how long its text is, fed in or not. LongRoPE turns every position by frequencies that follow from
    // that, so a cache that was computed with the other ones is dropped. Returns whether one was.
    bool expectLength(int totalTokens);

    // Keeps as much of the cache as `wanted` starts with, short of its last token, whose logits are still needed.
    // Returns how many tokens that is.
    int keepPrefixOf(std::span<const TokenId> wanted);

    // As PageTables::rewind.
    int rewind(int target);

    // Takes over as many of `other`'s pages as can be shared, and returns how many tokens they hold.
    int sharePrefix(const Sequence& other);

    // Starts again from whole pages that hold the start of `text`, as for PageTables::adopt.
    void adopt(std::span<const TokenId> text, std::span<const PageReference> pages);

    // For a constrained sequence, between a step's layers and its sampling: the tokens that it may draw.
    void setMask(const TokenMask& mask);

    bool hasLongRope() const { return longRope_; }
    PageTables& tables() { return tables_; }

    // `answerStart` is the position of an answer's first token, or 0 if that is not to be drawn.
    void setSampler(const SamplerSettings& sampler, bool isConstrained = false, int answerStart = 0);

    // The transaction of a step that feeds in `fed`: `begin`, then `commit` or `rollBack`.
    StepSequence begin(std::span<const TokenId> fed);  // without its tables, which each device has a copy of
    const PageReference* tablesOn(std::size_t device) const { return deviceTables_[device].address(); }
    void commit(std::span<const TokenId> fed);
    void rollBack();

    // Makes the `commit` of the step under way a `rollBack`.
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
    bool drawsFirstToken_ = false;  // in the step that is under way
    bool isStepAbandoned_ = false;
    const TokenMask& allowed_;
    const GenerationConfig& generation_;
    TokenMask seen_;
    std::vector<DeviceArray<PageReference>> deviceTables_;
    DeviceArray<std::uint32_t> deviceSeen_;
    DeviceArray<std::uint32_t> deviceAllowed_;
};

}  // namespace kvscope
