#include "engine/sequence.h"

#include <utility>

namespace kvscope {

Sequence::Sequence(std::span<Device* const> devices, std::span<CacheGroup> groups, int contextTokens,
                   int longestShortRope, const TokenMask& allowed, const GenerationConfig& generation)
    : contextTokens_(contextTokens), longestShortRope_(longestShortRope), tables_(groups, contextTokens),
      allowed_(allowed), generation_(generation), seen_(allowed.size()),
      deviceSeen_(*devices.back(), allowed.words().size()), deviceAllowed_(*devices.back(), allowed.words().size()),
      bias_(*devices.back(), allowed.size()) {
    for (Device* device : devices) {
        deviceTables_.emplace_back(*device, tables_.entries().size());
    }
}

bool Sequence::expectLength(int totalTokens) {
    const bool longRope = totalTokens > longestShortRope_;
    if (std::exchange(longRope_, longRope) == longRope || tokens_.empty()) {
        return false;
    }
    rewind(0);
    return true;
}

int Sequence::keepPrefixOf(std::span<const TokenId> wanted) {
    return rewind(commonLength(tokens_, wanted.first(wanted.size() - 1)));
}

int Sequence::rewind(int target) {
    tokens_.resize(tables_.rewind(target));
    rebuildSeen();
    if (tokens_.empty()) {
        bias_.release();
    }
    return tables_.length();
}

int Sequence::sharePrefix(const Sequence& other) {
    tokens_ = other.tokens_;
    longRope_ = other.longRope_;
    return rewind(tables_.sharePrefix(other.tables_, other.tables_.length()));
}

void Sequence::adopt(std::span<const TokenId> text, std::span<const PageReference> pages) {
    tables_.adopt(pages);
    tokens_.assign(text.begin(), text.begin() + tables_.length());
    rebuildSeen();
}

void Sequence::setSampler(const SamplerSettings& sampler, bool isConstrained, int answerStart) {
    sampler_ = sampler;
    isConstrained_ = isConstrained;
    answerStart_ = answerStart;
    bias_.reset();
}

void Sequence::setMask(const TokenMask& mask) {
    const auto suppressedAtStart = drawsFirstToken_ ? generation_.suppressedAtStart : std::span<const TokenId>();
    if (generation_.suppressedTokens.empty() && suppressedAtStart.empty()) {
        deviceAllowed_.assignAtOnce(mask.words());
        return;
    }
    TokenMask narrowed = mask;
    for (const auto ids : {std::span(generation_.suppressedTokens), suppressedAtStart}) {
        std::ranges::for_each(ids, [&](TokenId id) { narrowed.erase(id); });
    }
    deviceAllowed_.assignAtOnce(narrowed.words());
}

// Returns the tokens that are within the repeat penalty's range once `fed` has been added.
TokenMask Sequence::latestTokens(std::span<const TokenId> fed) const {
    TokenMask latest(seen_.size());
    const std::size_t end = tokens_.size() + fed.size();
    for (std::size_t at = end - std::min<std::size_t>(end, generation_.penaltyRangeTokens); at < end; ++at) {
        latest.insert(at < tokens_.size() ? tokens_[at] : fed[at - tokens_.size()]);
    }
    return latest;
}

void Sequence::rebuildSeen() {
    seen_ = TokenMask(seen_.size());
    for (const TokenId id : tokens_) {
        seen_.insert(id);
    }
}

StepSequence Sequence::begin(std::span<const TokenId> fed) {
    isStepAbandoned_ = false;
    // The row gets its memory within the step, so that the scheduler treats a lack of it as it does a lack of pages.
    const float* bias = bias_.update(tokens_, fed);
    tables_.reserve(static_cast<int>(tokens_.size() + fed.size()));
    for (DeviceArray<PageReference>& copy : deviceTables_) {
        copy.assign(tables_.entries());
    }
    for (const TokenId id : fed) {
        seen_.insert(id);
    }
    drawsFirstToken_ = std::cmp_equal(tokens_.size() + fed.size(), answerStart_);
    if (!isConstrained_) {
        setMask(allowed_);
    }
    const bool penalises = sampler_.repeatPenalty != 1;
    if (penalises && generation_.penaltyRangeTokens > 0) {
        deviceSeen_.assign(latestTokens(fed).words());
    } else if (penalises) {
        deviceSeen_.assign(seen_.words());
    }
    return {.tokenCount = static_cast<std::int32_t>(fed.size()),
            .slotLimit = contextTokens_,
            .tableBlocks = tables_.blockCount(),
            .seen = penalises ? deviceSeen_.address() : nullptr,
            .allowed = deviceAllowed_.address(),
            .bias = bias,
            .allowedBits = seen_.size(),
            .sampler = sampler_,
            .longRope = longRope_,
            .measuresBlocked = isConstrained_,
            .state = tables_.state()};
}

void Sequence::commit(std::span<const TokenId> fed) {
    if (isStepAbandoned_) {
        rollBack();
        return;
    }
    tokens_.insert(tokens_.end(), fed.begin(), fed.end());
    tables_.commit(static_cast<int>(tokens_.size()));
}

void Sequence::rollBack() {
    tables_.rollBack();
    rebuildSeen();
}

}  // namespace kvscope
