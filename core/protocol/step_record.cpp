#include "protocol/step_record.h"

namespace kvscope {

LayerRecord emptyRecordOf(const LayerSummary& layer) {
    return {.windowTokens = layer.windowTokens,
            .last = -1,
            .stateBytes = layer.stateBytes,
            .source = layer.source,
            .attends = layer.attends};
}

std::span<const RoutedExpert> ExpertRoutes::of(int layer) const {
    if (layer >= layerCount()) {
        return {};
    }
    const auto row = std::span(routes).subspan(static_cast<std::size_t>(layer) * chosen, chosen);
    return row.front().id == noValue ? row.first(0) : row;
}

std::uint64_t checkpointBytesOf(const StepRecord& record) {
    std::uint64_t stateBytes = 0;
    for (const LayerRecord& layer : record.layers) {
        stateBytes += layer.stateBytes;
    }
    return stateBytes * record.checkpoints.size();
}

}  // namespace kvscope
