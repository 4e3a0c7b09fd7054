// What follows a step's faults: their captures, the move to the CPU, and forgetting pages that may be bad. A capture
// holds its sequences' text, so the user's own answers share one, and each served request has one to itself.
#pragma once

#include "engine/generation.h"

namespace kvscope {

// `faulty` met a fault of its own. `running` are all the answers that have a sequence.
void afterFault(Engine& engine, Generation& faulty, const std::vector<Generation*>& running);

// The device has failed every sequence of the step. If the CPU takes over, their faults become recovered ones.
void afterDeviceFailure(Engine& engine, const Fault& fault, const std::vector<Generation*>& running);

}  // namespace kvscope
