// A model on its devices. It runs steps: ragged batches of prompt chunks and single tokens from any sequences.
#pragma once

#include "engine/placement.h"
#include "engine/sequence.h"
#include "engine/step_block.h"
#include "layers/forward_pass.h"

namespace kvscope {

// Tokens that go on from where a sequence ends.
struct Feed {
    Sequence* sequence = nullptr;
    std::span<const TokenId> tokens;
    int sequenceNumber = 0;  // for reports
};

enum class Sampling { Skip, Draw };

class Decoder {
public:
    // `model` must outlive the decoder. Throws DeviceFailure, before any memory is touched if the model cannot fit, or
    // Cancelled.
    Decoder(Placement placement, Model& model, const ProgressCallback& onProgress = {},
            const std::stop_token& stop = {});
    ~Decoder();

    // It must not outlive the decoder, and no more than CacheShape::sequences may hold pages at once.
    std::unique_ptr<Sequence> makeSequence();

    // One outcome per feed. A sequence whose guard failed goes back to its last good token, and the others advance.
    // All stay as they were if this throws DeviceFailure, or an Error because the weights' file is no longer whole.
    std::vector<StepOutcome> step(std::span<const Feed> feeds, Sampling sampling, const StepProbe& probe = {});

    // Sends [rows, hidden] through the final norm and the head. Throws DeviceFailure.
    void readLogitsOf(std::span<const float> residuals, const LogitsCallback& onRows);

    const Placement& placement() const { return placement_; }
    std::span<const PlacedLayers> parts() const { return placement_.parts; }
    std::span<const MemoryBudget> budgets() const { return budgets_; }  // per part, as they stood before the load
    KvCache& cache() { return cache_; }
    int chunkTokens() const { return placement_.chunkTokens; }
    int stepTokens() const { return limits_.tokens; }  // a chunk, or one token of every sequence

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
