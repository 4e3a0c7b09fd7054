#include "chat/expert_load.h"

#include <algorithm>
#include <limits>

namespace kvscope {

void ExpertLoad::add(const StepRecord& record) {
    const ExpertRoutes& step = record.experts;
    if (step.routes.empty()) {
        return;
    }
    if (step.experts != experts_ || step.layerCount() != layerCount()) {
        tokens_ = 0;
        experts_ = step.experts;
        counts_.assign(static_cast<std::size_t>(step.layerCount()) * experts_, 0);
    }
    const auto count = [this](std::size_t index, int tokens) {  // a capture's counts may add up to any number
        counts_[index] += std::min(tokens, std::numeric_limits<int>::max() - counts_[index]);
    };
    tokens_ += record.fedTokens;
    for (std::size_t index = 0; index < step.earlierCounts.size(); ++index) {
        count(index, step.earlierCounts[index]);
    }
    for (int layer = 0; layer < step.layerCount(); ++layer) {
        for (const RoutedExpert& route : step.of(layer)) {
            count(static_cast<std::size_t>(layer) * experts_ + route.id, 1);
        }
    }
}

}  // namespace kvscope
