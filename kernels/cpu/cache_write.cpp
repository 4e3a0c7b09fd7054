#include "cpu/cache_write.h"

#include "cpu/rows.h"

#include <array>

namespace kvscope {
namespace {

constexpr float largestHalf = 65504;

void normaliseAndRotate(const RotateAndStoreArguments& arguments, const StepToken& token, float* row) {
    const std::size_t headDim = arguments.cache.headDim;
    const bool isLong =
        arguments.longInverseFrequencies != nullptr && arguments.step.sequences[token.sequence].longRope;
    const float* frequencies = isLong ? arguments.longInverseFrequencies : arguments.inverseFrequencies;
    const std::size_t pairs = (headDim - arguments.unrotatedDim) / 2;
    std::array<float, maxHeadDim / 2> cosines;
    std::array<float, maxHeadDim / 2> sines;
    if (frequencies != nullptr) {
        cosinesAndSines(static_cast<float>(token.encodedPosition()), {frequencies, pairs}, cosines.data(),
                        sines.data());
        scaleRow(std::span(cosines).first(pairs), arguments.rotatedScale);
        scaleRow(std::span(sines).first(pairs), arguments.rotatedScale);
    }
    const int keyHeads = arguments.cache.isBorrowed ? 0 : arguments.cache.kvHeads;
    for (int head = 0; head < arguments.heads + keyHeads; ++head) {
        const std::span values(row + head * headDim, headDim);
        normaliseRow(values, head < arguments.heads ? arguments.queryNorm : arguments.keyNorm, values.data());
        if (frequencies != nullptr) {
            rotatePairs(values.first(2 * pairs), arguments.interleaved, cosines.data(), sines.data());
        }
    }
}

}  // namespace

void rotateAndStoreToken(const RotateAndStoreArguments& arguments, int tokenIndex, FaultSink& faults) {
    const Step& step = arguments.step;
    const LayerCache& cache = arguments.cache;
    const StepToken token = step.tokens[tokenIndex];
    const std::size_t headDim = cache.headDim;
    const std::size_t queryWidth = arguments.heads * headDim;
    const std::size_t keyWidth = cache.kvHeads * headDim;
    float* row = arguments.qkv + headDim * tokenIndex * projectedHeads(cache, arguments.heads);
    normaliseAndRotate(arguments, token, row);
    if (cache.isBorrowed) {
        return;
    }

    FaultSite fault{.operation = Operation::CacheWrite, .layer = cache.layer, .position = token.position};
    const LayerPage page = findPage(cache, step.sequences[token.sequence], token.slot, fault);
    if (page.tags == nullptr) {
        faults.report(step, token.sequence, fault);
        return;
    }
    const std::span keysAndValues(row + queryWidth, 2 * keyWidth);
    for (std::span unchecked = keysAndValues; const auto offset = findBeyond(unchecked, largestHalf);) {
        fault.kind = FaultKind::NonFinite;
        fault.index = static_cast<std::int32_t>(&unchecked[*offset] - row);
        faults.report(step, token.sequence, fault);
        unchecked[*offset] = 0;
        unchecked = unchecked.subspan(*offset + 1);
    }

    const std::size_t slot = token.slot % pageTokens;
    for (int head = 0; head < cache.kvHeads; ++head) {
        const std::size_t headOffset = head * headDim * pageTokens;
        std::array<std::uint16_t, maxHeadDim> key;
        narrowRowToHalf(keysAndValues.subspan(head * headDim, headDim), key.data());
        for (std::size_t i = 0; i < headDim; ++i) {
            page.keys[headOffset + i * pageTokens + slot] = key[i];
        }
        narrowRowToHalf(keysAndValues.subspan(keyWidth + head * headDim, headDim),
                        page.values + headOffset + slot * headDim);
    }
    page.tags[slot] = {token.position, page.generation};
}

}  // namespace kvscope
