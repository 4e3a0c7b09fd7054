// The arithmetic of sampling that both back ends must share to draw the same tokens.
//
// Top-k, top-p and min-p each come down to a lowest score that is kept. Among the kept tokens, the one with the
// highest score plus Gumbel noise is an exact draw from their softmax, and finding it needs no sort and no running sum.
#pragma once

#include "step.h"

#include <cmath>

namespace kvscope {

KVSCOPE_PORTABLE bool testBit(const std::uint32_t* bits, std::int32_t index) {
    return (bits[index / 32] >> (index % 32) & 1U) != 0;
}

KVSCOPE_PORTABLE float penalise(float logit, float repeatPenalty) {
    return logit > 0 ? logit / repeatPenalty : logit * repeatPenalty;
}

// How many entries of Sample::top are filled. It stays within the list, whatever the descriptor says.
KVSCOPE_PORTABLE int topCountOf(const SamplerSettings& sampler) {
    return sampler.topCount < 1 ? 1 : sampler.topCount > mostTopCandidates ? mostTopCandidates : sampler.topCount;
}

// SplitMix64's finaliser.
KVSCOPE_PORTABLE std::uint64_t scramble(std::uint64_t bits) {
    bits += 0x9E3779B97F4A7C15ULL;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL;
    return bits ^ bits >> 31;
}

// `position` is that of the last token fed in.
KVSCOPE_PORTABLE std::uint32_t noiseBits(std::uint64_t seed, std::int32_t position, std::int32_t id) {
    const std::uint64_t where =
        std::uint64_t{static_cast<std::uint32_t>(position)} << 32 | static_cast<std::uint32_t>(id);
    return static_cast<std::uint32_t>(scramble(scramble(seed) ^ where) >> 32);
}

KVSCOPE_PORTABLE float gumbelNoise(std::uint64_t seed, std::int32_t position, std::int32_t id) {
    // In (0, 1), and finest near 0: that is the end which lets an unlikely token win.
    const float uniform = (static_cast<float>(noiseBits(seed, position, id)) + 0.5F) * 0x1.FFFFFEp-33F;
    return -logf(-log1pf(-uniform));
}

}  // namespace kvscope
