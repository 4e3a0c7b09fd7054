#include "explain/blind_attention.h"

#include <algorithm>

namespace kvscope {

void BlindAttention::addTo(StepProbe& probe, const TextTree& tree, std::span<const int> text,
                           std::span<const int> chunk) {
    const auto isBlind = [&tree](int node) { return tree[node].isBlind; };
    const auto sighted = std::ranges::find_if(text, isBlind) - text.begin();
    const auto blind = std::ranges::count_if(text, isBlind);
    if (blind == 0 || tree[chunk.front()].depth >= sighted + blind) {
        return;
    }
    probe.afterAttention = [=, this, &tree](Device& device, const AttendArguments& attention) {
        const LayerCache& cache = attention.cache;
        const std::size_t headDim = cache.headDim;
        const std::size_t rowWidth = headDim * projectedHeads(cache, attention.heads);
        const bool takesMean = result_ == BlindResult::MeanOfValues && !cache.isBorrowed;
        std::vector<float> values(cache.kvHeads * headDim);
        std::vector<float> output(attention.heads * headDim);
        std::vector<double>& sums = valueSums_[cache.layer];
        sums.resize(values.size());
        for (std::size_t row = 0; row < chunk.size() && tree[chunk[row]].depth < sighted + blind; ++row) {
            if (takesMean) {
                device.download(std::as_writable_bytes(std::span(values)),
                                attention.qkv + (row + 1) * rowWidth - values.size());
            }
            if (!isBlind(chunk[row])) {
                std::ranges::transform(sums, values, sums.begin(), std::plus());
                continue;
            }
            // The blind tokens have one id and see the same, so each has the values of this one.
            for (std::size_t index = 0; index < output.size(); ++index) {
                const std::size_t shared =
                    index / headDim / (attention.heads / cache.kvHeads) * headDim + index % headDim;
                output[index] = static_cast<float>((sums[shared] + double{values[shared]} * blind) / (sighted + blind));
            }
            device.upload(attention.output + row * output.size(), std::as_bytes(std::span(output)));
        }
    };
}

}  // namespace kvscope
