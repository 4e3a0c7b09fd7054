// A model on its devices. It runs steps: ragged batches of prefill chunks and decode tokens from any sequences.
#pragma once

#include "engine/placement.h"
#include "engine/sequence.h"
#include "engine/step_block.h"
#include "layers/forward_pass.h"

namespace kvscope {

// The tokens to append to one sequence in a step.
struct Feed {
    Sequence* sequence = nullptr;
    std::span<const TokenId> tokens;
    int sequenceNumber = 0;  // identifies the sequence in faults and step records
};

enum class Sampling { Skip, Draw };

class Decoder {
public:
    // `model` must outlive the decoder. Throws Cancelled or DeviceFailure. If the model cannot fit, the failure comes
    // before the weights are loaded.
    Decoder(Placement placement, Model& model, const ProgressCallback& onProgress = {},
            const std::stop_token& stop = {});
    ~Decoder();

    // The sequence must not outlive the decoder. At most CacheShape::sequences may hold pages at once.
    std::unique_ptr<Sequence> makeSequence();

    // Returns one outcome per feed. A sequence whose guard failed is rewound to its last good token, and the others
    // advance. No sequence changes if this throws DeviceFailure, or an Error because the weights' file has changed.
    std::vector<StepOutcome> step(std::span<const Feed> feeds, Sampling sampling, const StepProbe& probe = {});

    // Sends [rows, hidden] through the final norm and the head. Throws DeviceFailure.
    void readLogitsOf(std::span<const float> residuals, const LogitsCallback& onRows);

    const Placement& placement() const { return placement_; }
    std::span<const PlacedLayers> parts() const { return placement_.parts; }
    std::span<const MemoryBudget> budgets() const { return budgets_; }  // one per part, as measured before the load
    KvCache& cache() { return cache_; }
    int chunkTokens() const { return placement_.chunkTokens; }
    int stepTokens() const { return limits_.tokens; }  // the most tokens in a step: a chunk, or one per sequence

private:
    struct Stage;

    std::vector<StepOutcome> run(std::span<const Feed> feeds, Sampling sampling, const StepProbe& probe);

    Placement placement_;
    const Model& model_;
    WorkLimits limits_;
    std::vector<MemoryBudget> budgets_;
    TokenMask sampleable_;
    KvCache cache_;
    std::vector<std::unique_ptr<Stage>> stages_;  // per part
    std::vector<float> crossing_;                 // the residual stream between two devices
};

}  // namespace kvscope
