// Works out what a model's weights, cache and working memory would take, by the code that sizes them for a real run.
#pragma once

#include "model/model_outline.h"
#include "protocol/memory_plan.h"
#include "protocol/options.h"

namespace kvscope {

// `room` is the memory of the devices that `options` allow. Throws an Error for options that the model would be refused
// with, or that a plan cannot follow.
MemoryPlan planMemory(const ModelOutline& outline, const EngineOptions& options, const MemoryRoom& room);

// The same for this machine, and for a name as findOutline takes it. It starts no GPU. Throws an Error or Cancelled.
MemoryPlan planMemory(const std::string& model, const EngineOptions& options, const std::stop_token& stop = {});

}  // namespace kvscope
