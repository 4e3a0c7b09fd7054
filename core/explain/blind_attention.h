// Repeats what Transformers computes for left padding, from which the mask hides every key, even its own.
#pragma once

#include "explain/text_tree.h"
#include "layers/step_probe.h"

namespace kvscope {

// PyTorch's fused attention gives such a token zeros. Eager attention adds the same huge negative number to each of its
// scores, and so gives it the mean of all of the call's values.
enum class BlindResult { Zeros, MeanOfValues };

// Follows the chunks of one text, in which the blind tokens come after the others of their call.
class BlindAttention {
public:
    explicit BlindAttention(BlindResult result) : result_(result) {}

    // `chunk` is the step's part of `text`. The probe must not outlive the arguments.
    void addTo(StepProbe& probe, const TextTree& tree, std::span<const int> text, std::span<const int> chunk);

private:
    BlindResult result_;
    std::map<int, std::vector<double>> valueSums_;  // for each layer, of the tokens before the blind ones
};

}  // namespace kvscope
