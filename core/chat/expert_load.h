// Counts how many tokens each expert of each layer has been given.
#pragma once

#include "protocol/step_record.h"

#include <span>

namespace kvscope {

// It counts work: a token that is computed again counts again, and one that comes from the cache does not.
class ExpertLoad {
public:
    // Counts every token that the step fed in. A step of a model with another shape starts the count afresh.
    void add(const StepRecord& record);

    std::int64_t tokens() const { return tokens_; }
    int expertCount() const { return experts_; }
    int layerCount() const { return experts_ > 0 ? static_cast<int>(counts_.size()) / experts_ : 0; }

    // The tokens of each expert. They are all 0 in a layer without experts.
    std::span<const int> of(int layer) const {
        return std::span(counts_).subspan(static_cast<std::size_t>(layer) * experts_, experts_);
    }

private:
    std::int64_t tokens_ = 0;
    int experts_ = 0;
    std::vector<int> counts_;  // [layers, experts]
};

}  // namespace kvscope
