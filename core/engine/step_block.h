// The step descriptor's memory, laid out so that a step is one copy to the device and one back.
#pragma once

#include "device.h"

#include <vector>

namespace kvscope {

struct StepOutcome {
    FaultRecord fault;
    Sample sample;
    std::vector<AttendedRange> attended;  // per layer; it means nothing for a layer that does not attend

    // Per layer, [the tokens fed in, routes per token]. It means nothing for a layer without experts, and is empty for
    // a model without any.
    std::vector<std::vector<RoutedExpert>> routes;

    const Device* device = nullptr;  // where `fault` comes from
};

class StepBlock {
public:
    StepBlock(Device& device, const WorkLimits& limits, int layerCount);

    static std::size_t bytesFor(const WorkLimits& limits, int layerCount);

    // Uploads the descriptor. The result's addresses depend only on the two counts, as a CUDA graph requires.
    Step send(std::span<const StepSequence> sequences, std::span<const StepToken> tokens);

    // Returns the step that was last sent, with only each sequence's last token. Both report to the same place.
    Step lastTokensOf(Step step) const;

    // Waits for the step to end, and returns one outcome per sequence.
    std::vector<StepOutcome> receive(const Step& step, std::span<const StepSequence> sequences);

private:
    Device& device_;
    int layerCount_;
    int routesPerToken_;
    std::vector<std::byte> host_;
    Buffer buffer_;
};

}  // namespace kvscope
