#include "diagnose/distribution_distance.h"

#include <cmath>

namespace kvscope {

double distanceBetween(std::span<const float> theirs, std::span<const float> ours) {
    double sum = 0;
    double squares = 0;
    for (std::size_t index = 0; index < theirs.size(); ++index) {
        const double difference = double{theirs[index]} - ours[index];
        sum += difference;
        squares += difference * difference;
    }
    const auto count = static_cast<double>(theirs.size());
    const double variance = squares / count - sum * sum / (count * count);
    return std::isfinite(variance) ? std::sqrt(std::max(variance, 0.0)) : INFINITY;
}

double distanceToleranceOf(Precision theirs, const ModelSummary& ours) {
    return theirs == Precision::Bf16 || ours.deviceId != "cpu" ? 0.5 : theirs == Precision::Fp16 ? 0.1 : 0.05;
}

}  // namespace kvscope
