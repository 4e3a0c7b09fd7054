// Turns what comes back from a step into records, and records into captures.
#pragma once

#include "engine/generation.h"

namespace kvscope {

std::vector<LayerSummary> layerSummariesOf(const ModelSpec& spec);

// Keeps the routes of the last token that the step fed in, and counts those of the others.
ExpertRoutes expertRoutesOf(std::span<const LayerSummary> layers, const StepOutcome& outcome, int fedTokens);

// Records a step that had no fault. The caller adds the prompt's length, the time and the generated token.
StepRecord recordOf(Engine& engine, const Feed& feed, const StepOutcome& outcome);

// The caller fills in the token's `step` and `text`.
GeneratedToken generatedTokenOf(const Model& model, const Sample& sample, const SamplerSettings& sampler);

// Starts a capture with the engine's model and settings, and no sequences yet.
Capture newCapture(Engine& engine);

// Adds the tokens' text. If there is a fault and the engine has a capture folder, saves it there. The faults of served
// requests count as a run of their own, so that a client cannot push out the user's captures.
SharedCapture finishCapture(Capture capture, const Engine& engine, bool isServed = false);

// Captures these answers so far, keeping the steps that they shared. `faulty` is null, or the one whose fault to store.
SharedCapture captureOf(Engine& engine, const std::vector<Generation*>& generations, Generation* faulty = nullptr);

}  // namespace kvscope
