// The diagnostic tools that run a model. Each throws an Error or Cancelled. protocol/diagnoses.h has what they find.
#pragma once

#include "engine/engine.h"
#include "protocol/command.h"
#include "protocol/diagnoses.h"

namespace kvscope {

// Checks a model for problems, and throws only if its files cannot be read at all. If `loaded` already has this model,
// the checks that run the model take turns on that engine. Otherwise the model is loaded for them.
DoctorReport examineModel(const ExamineModel& request, Engine* loaded = nullptr,
                          const ProgressCallback& onProgress = {}, const std::stop_token& stop = {});

// Injects a known mistake into a run of a real model, and checks that a guard catches it and that decoding recovers.
// The engine's own conversation is left as it was.
LabResult runLab(Engine& engine, std::string_view scenarioName, const std::stop_token& stop = {});

// Runs a capture again, with its tokens forced, and says what differs.
ReplayResult replay(Engine& engine, const Capture& capture, const std::stop_token& stop = {});

// Finds where another engine's logits diverge from ours.
Comparison compareLogits(Engine& engine, const CompareLogits& request, const std::stop_token& stop = {});

// ‖theirs − ours‖ / ‖ours‖, or infinity if that is not finite.
double relativeError(std::span<const double> theirs, std::span<const float> ours);

// Measures the engine's speed along the path that answers take, with step records and guards on. The engine's
// `parallel` must allow the plan's sequences.
BenchmarkResult runBenchmark(Engine& engine, const BenchmarkPlan& plan, const std::stop_token& stop);

}  // namespace kvscope
