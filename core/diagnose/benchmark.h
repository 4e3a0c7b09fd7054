// Measures the engine's speed along the path that answers take, with step records and guards on.
#pragma once

#include "protocol/benchmark_plan.h"

#include <stop_token>

namespace kvscope {

class Engine;

// The engine's `parallel` must allow the plan's sequences. Throws an Error or Cancelled.
BenchmarkResult runBenchmark(Engine& engine, const BenchmarkPlan& plan, const std::stop_token& stop);

}  // namespace kvscope
