// Runs experts on the CPU for a GPU that has no room for them. Only activations cross between the two.
#pragma once

#include "device.h"

#include <vector>

namespace kvscope {

class HostExperts {
public:
    // `cpu` must outlive this object, which prepares it. Throws DeviceFailure.
    HostExperts(Device& cpu, const WorkLimits& limits);

    // Call this at the start of each step.
    void clearFaults() { faults_.assign(faults_.size(), {}); }

    // The experts' weights are in RAM, and everything else in `arguments` is on `gpu`.
    void run(Device& gpu, ExpertsArguments arguments);

    const Device& device() const { return cpu_; }
    const FaultRecord& faultOf(std::size_t sequence) const { return faults_[sequence]; }

private:
    Device& cpu_;
    std::vector<FaultRecord> faults_;
    std::vector<StepToken> tokens_;
    std::vector<RoutedExpert> routes_;
    std::vector<float> input_;
    std::vector<float> output_;
};

}  // namespace kvscope
