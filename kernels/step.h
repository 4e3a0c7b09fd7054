// The step descriptor: which tokens of which sequences a step computes, and what comes back.
//
// Every pointer here is an address on the device. Kernels read tokens, positions and pages through these structs
// and never from their arguments, so a CUDA graph that has frozen its arguments serves every position.
#pragma once

#include "fault_record.h"

#include <cfloat>
#include <cstdint>

namespace kvscope {

struct StepToken {
    std::int32_t id = 0;
    std::int32_t position = 0;  // absolute; it is written into the slot's tag
    std::int32_t sequence = 0;  // index into Step::sequences
    std::int32_t slot = 0;      // where in the sequence's cache it goes; equal to `position` in a sound step
    std::int32_t shift = 0;     // not 0 only where a diagnosis repeats the wrong position that another engine gave it

    // The position that RoPE, a learned table and a query's scale see.
    KVSCOPE_PORTABLE std::int32_t encodedPosition() const { return position + shift; }
};

// An entry of a sequence's page table.
struct PageReference {
    std::int32_t page = noValue;
    std::uint32_t generation = 0;

    bool operator==(const PageReference&) const = default;
};

// How many of the likeliest tokens a sample lists, unless a request asks for more, and the most that it can ask for.
inline constexpr int topCandidateCount = 10;
inline constexpr int mostTopCandidates = 20;

// The samplers run in this order, as in Transformers. Tokens that tie at a cut are all kept.
struct SamplerSettings {
    float repeatPenalty = 1;  // divides a positive logit of a token seen before, multiplies a negative one
    float temperature = 1;    // 0 is greedy: the highest penalised logit, and of equals the lowest id
    std::int32_t topK = 0;    // 0 keeps all
    float topP = 1;           // keeps the fewest likeliest tokens that hold this share of what top-k left
    float minP = 0;           // keeps tokens at least this share as likely as the likeliest
    std::uint64_t seed = 0;
    std::int32_t topCount = topCandidateCount;  // the entries of Sample::top that are filled
};

struct StepSequence {
    std::int32_t firstToken = 0;  // its tokens are adjacent in Step::tokens, in ascending slots
    std::int32_t tokenCount = 0;
    std::int32_t slotLimit = 0;              // at most tableBlocks * pageTokens
    std::int32_t tableBlocks = 0;            // entries per cache group
    const PageReference* tables = nullptr;   // [groups, tableBlocks], indexed by slot / pageTokens
    const std::uint32_t* seen = nullptr;     // a bit per logit, for the repeat penalty; null if there is none
    const std::uint32_t* allowed = nullptr;  // a bit per logit: the tokens that may be sampled
    const float* bias = nullptr;   // a number per logit, added after the repeat penalty; null if there is none
    std::int32_t allowedBits = 0;  // anything but the number of logits is `mask_mismatch`
    SamplerSettings sampler;
    bool longRope = false;         // it is longer than the context that a LongRoPE model was first trained for
    bool measuresBlocked = false;  // fill Sample::blockedProbability
    PageReference state;           // the slot with the recurrent state after the token before its first
};

struct Candidate {
    std::int32_t id = noValue;  // noValue where the vocabulary has fewer tokens than the list
    float logit = 0;
    float probability = 0;  // the model's own softmax, before any sampler or mask
    float score = 0;        // the logit after the penalties and the bias; minus infinity if the mask forbids the token
};

// With these, a token's score tells its chance of being drawn, or which sampler cut it. A greedy choice has no cuts.
struct SamplerCuts {
    float bestScore = 0;
    float topKFloor = -FLT_MAX;  // the lowest score that top-k keeps
    float topPFloor = -FLT_MAX;  // and that top-p then keeps; no lower than the first
    float keptWeight = 1;        // the sum of exp((score - bestScore) / temperature) over what min-p then keeps
};

struct Sample {
    Candidate chosen;
    float entropy = 0;                 // nats, of the model's own softmax
    Candidate top[mostTopCandidates];  // by falling logit, and of equals by rising id
    float blockedProbability = 0;      // of the tokens that the mask forbids, in the model's own softmax
    SamplerCuts cuts;
};

// The slots that a sequence's last token of this step attended to in one layer.
struct AttendedRange {
    std::int32_t first = noValue;
    std::int32_t last = noValue;
};

// One of the experts that a token was routed to.
struct RoutedExpert {
    std::int32_t id = noValue;
    float weight = 0;

    bool operator==(const RoutedExpert&) const = default;
};

struct Step {
    const StepToken* tokens = nullptr;        // [tokenCount]
    const StepSequence* sequences = nullptr;  // [sequenceCount]
    FaultRecord* faults = nullptr;            // [sequenceCount]; the host clears them before each step
    Sample* samples = nullptr;                // [sequenceCount]
    AttendedRange* attended = nullptr;        // [sequenceCount, layerCount]
    std::int32_t tokenCount = 0;
    std::int32_t sequenceCount = 0;
    std::int32_t layerCount = 0;
    std::int32_t routesPerToken = 0;  // 0 for a model without experts
    RoutedExpert* routes = nullptr;   // [layerCount, tokenCount, routesPerToken]
};

}  // namespace kvscope
