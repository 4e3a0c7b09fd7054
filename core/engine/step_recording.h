// Turns what comes back from a step into records, and records into captures.
#pragma once

#include "engine/generation.h"

namespace kvscope {

// After a clean step. The caller adds what only it knows: the prompt's length, the time and the generated token.
StepRecord recordOf(const KvCache& cache, const Feed& feed, const StepOutcome& outcome);

// Without its step and text.
GeneratedToken generatedTokenOf(const Model& model, const Sample& sample, const SamplerSettings& sampler);

// With the model and the settings, and no sequences yet.
Capture newCapture(Engine& engine);

// Adds the tokens' text. If there is a fault and the engine has a capture folder, saves it there.
SharedCapture finishCapture(Capture capture, const Engine& engine);

// Of these answers so far, in the steps that they shared, and with the fault of `faulty`, which is null or among them.
SharedCapture captureOf(Engine& engine, const std::vector<Generation*>& generations, Generation* faulty = nullptr);

}  // namespace kvscope
