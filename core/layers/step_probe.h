// The one hook into a step, for the tools that look inside it or break it on purpose.
#pragma once

#include "device.h"

#include <functional>
#include <span>

namespace kvscope {

using LogitsCallback = std::function<void(std::span<const float>)>;

// Any of these callbacks may be empty.
struct StepProbe {
    // Gets the descriptor after the host's own checks, just before it goes to each device.
    std::function<void(Device&, std::span<StepSequence>, std::span<StepToken>)> editDescriptor;

    // Gets the device's address of the residual stream, [tokens, hidden].
    std::function<void(Device&, int layer, float* hidden)> beforeLayer;

    // Gets logits, a few rows at a time: one row per sequence if the step samples, and otherwise one per token.
    LogitsCallback onLogits;

    // Runs once the layers and the logits have been sent to the device, and may set the sequences' masks.
    std::function<void()> beforeSampling;

    // Gets the layer's output, [tokens, hidden], in the form in which the head would read it.
    std::function<void(Device&, int layer, const float* hidden)> afterLayer;

    // Gets the arguments of a layer's attention, as soon as that has run. It may change the result.
    std::function<void(Device&, const AttendArguments&)> afterAttention;

    // Gets the device's address of the experts that a layer has chosen, [tokens, chosen], before they run.
    std::function<void(Device&, int layer, RoutedExpert* routes)> afterRouting;

    // If so, every layer runs every token, and not in a CUDA graph, which cannot stop between its kernels.
    bool looksInside() const { return beforeLayer || afterLayer || afterAttention || afterRouting; }
};

}  // namespace kvscope
