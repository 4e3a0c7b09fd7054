// The step descriptor's memory, laid out so that a step is one copy to the device and one back.
#pragma once

#include "device.h"

#include <vector>

namespace kvscope {

struct StepOutcome {
    FaultRecord fault;
    Sample sample;
    std::vector<AttendedRange> attended;  // per layer
    const Device* device = nullptr;       // where `fault` comes from
};

class StepBlock {
public:
    StepBlock(Device& device, const WorkLimits& limits, int layerCount);

    static std::size_t bytesFor(const WorkLimits& limits, int layerCount);

    // Uploads the descriptor. The result's addresses depend only on the number of sequences, as a CUDA graph requires.
    Step send(std::span<const StepSequence> sequences, std::span<const StepToken> tokens);

    // Waits for the step to end, and returns one outcome per sequence.
    std::vector<StepOutcome> receive(const Step& step);

private:
    Device& device_;
    int layerCount_;
    std::vector<std::byte> host_;
    Buffer buffer_;
};

}  // namespace kvscope
