// Convolutions and recurrences: the guards on their states, and how their work is shared among the threads.
#pragma once

#include "cpu/fault_sink.h"
#include "cpu/thread_pool.h"
#include "device.h"

#include <vector>

namespace kvscope {

class RecurrentRunner {
public:
    // Its scratch memory comes from `device`.
    RecurrentRunner(Device& device, ThreadPool& pool, FaultSink& faults, const WorkLimits& limits);

    static std::uint64_t scratchBytes(int threads, const WorkLimits& limits);

    void convolve(const ConvolveArguments& arguments);
    void recur(const RecurArguments& arguments);

private:
    void findStates(const Step& step, const LayerState& state, Operation operation);
    void convolveToken(const ConvolveArguments& arguments, int token, int firstChannel, int endChannel) const;

    ThreadPool& pool_;
    FaultSink& faults_;
    int mostTokens_;
    Buffer updates_;                    // HeadUpdate: [threads, mostTokens_]
    std::vector<const float*> before_;  // for each sequence of the step, its state, or null for zeros
    std::vector<float*> after_;         // for each token, where the state after it is saved, or null
};

}  // namespace kvscope
