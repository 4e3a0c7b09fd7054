// The kinds of mixer and feed-forward block that a layer is made of, as plain data.
#pragma once

#include "expert_arguments.h"
#include "recurrent_arguments.h"
#include "row_arguments.h"

#include <variant>
#include <vector>

namespace kvscope {

struct RopeSpec {
    enum class Kind { None, Default, Linear, Llama3, Yarn, LongRope };

    Kind kind = Kind::Default;
    double theta = 10000;
    double factor = 1;
    double lowFrequencyFactor = 1;   // Llama 3 and YaRN: a pair that made fewer turns in the original context is
    double highFrequencyFactor = 4;  // stretched by `factor`, one that made more is kept, and those between are blended
    int originalContextTokens = 0;
    bool roundsBlend = true;           // YaRN: the blend starts and ends at whole pairs
    std::vector<double> divisors;      // they divide each pair's frequency, after all of the above; may be empty
    std::vector<double> longDivisors;  // LongRoPE: used instead for a sequence longer than the original context
    double attentionFactor = 1;        // YaRN and LongRoPE scale the rotated elements of queries and keys by it
    int unrotatedDim = 0;  // partial RoPE treats the elements before a head's last `unrotatedDim` as a smaller head
    int stillPairs = 0;    // proportional RoPE keeps the whole head's frequencies, but does not turn the slowest pairs
};

// What a layer remembers of earlier tokens: pages of keys and values, which may be another layer's, a recurrent state,
// both, or nothing. Code that shows, sizes or checks a cache must use this, and never the kind of mixer.
struct LayerMemory {
    bool attends() const { return kvHeads > 0; }
    bool ownsPages() const { return attends() && sourceLayer == noValue; }

    // These two are of the pages that it attends to, even if they are another layer's.
    std::int64_t pageBytes() const { return layerPageBytes(kvHeads, headDim); }
    std::int64_t tokenBytes() const { return (pageBytes() - pageTagBytes) / pageTokens; }  // without the guards' tags

    std::int64_t stateBytes() const;      // without the guards' tags
    std::int64_t stateSlotBytes() const;  // what it takes in a state slot

    int kvHeads = 0;
    int headDim = 0;
    int windowTokens = 0;                   // 0 if it keeps every token
    int sourceLayer = noValue;              // the layer whose pages it reads in place of its own
    std::vector<std::int64_t> stateFloats;  // for each part of its recurrent state, in the order of their use
};

// The missing half of a layer that has only one operation.
struct NoBlock {};

// A sigmoid gate on attention's result.
enum class OutputGate {
    None,
    WithQueries,  // one for each element; the query projection holds each head's query, and then that head's gate
    PerHead,      // one for each head, from a projection of its own
};

struct AttentionSpec {
    int heads = 0;
    int kvHeads = 0;
    int headDim = 0;
    int windowTokens = 0;  // 0 for full attention
    RopeSpec rope;
    float scale = 1;
    float softCap = 0;
    bool queryKeyNorms = false;
    bool inputBias = false;  // of queries, keys and values
    bool outputBias = false;
    bool interleavedRope = false;  // query and key rows are ordered as in Llama's GGUF files
    OutputGate outputGate = OutputGate::None;
    bool valueNorm = false;       // an RMS norm without weights
    bool valuesFromKeys = false;  // one projection gives both, before their norms
    bool sinks = false;
    PositionScale queryScale;
    int sourceLayer = noValue;  // it has no keys or values, and reads those of this layer, which has the same shapes
};

// A convolution that feeds a matrix for each value head, which the gated delta rule updates.
struct DeltaNetSpec {
    int channels() const { return 2 * keyHeads * keyDim + valueHeads * valueDim; }

    int keyHeads = 0;
    int valueHeads = 0;
    int keyDim = 0;
    int valueDim = 0;
    int taps = 0;
    bool keyHeadsAlternate = false;  // value heads are ordered as in GGUF files; see RecurArguments
};

// A convolution between two gates.
struct ShortConvolutionSpec {
    int channels = 0;
    int taps = 0;
    bool bias = false;
};

struct Mamba2Spec {
    int channels() const { return heads * headDim + 2 * groups * stateDim; }

    int heads = 0;
    int headDim = 0;
    int groups = 0;  // of heads that share their keys, their queries and their norm
    int stateDim = 0;
    int taps = 0;
    bool convolutionBias = false;
    bool projectionBias = false;
    float leastStep = 0;
    float mostStep = FLT_MAX;
};

// Inkling's attention. It reads a blend of earlier blocks (see ModelSpec::blockLayers), convolves its keys, its values
// and its result, and has a bias by distance in place of RoPE. A full layer also blends its queries, keys and values
// each by itself, and computes a part of their convolutions' weights from each token.
struct BlendedAttentionSpec {
    int heads = 0;
    int kvHeads = 0;
    int headDim = 0;
    int windowTokens = 0;
    int hidden = 0;
    int taps = 0;
    int distanceRank = 0;
    int distanceExtent = 0;
    float queryKeyLength = 0;  // longer queries and keys are shortened to this
    float distanceLength = 0;  // and the distance bias's queries to this
    PositionScale queryScale;
};

struct DenseSpec {
    int width = 0;
    Activation activation = Activation::Silu;
    bool gated = true;  // it multiplies two projections
    bool bias = false;
};

// How a dense block that every token passes through joins the routed experts' result.
enum class SharedExpert {
    None,
    Added,
    Gated,   // times the sigmoid of one more logit
    Beside,  // Gemma 4: it is the layer's dense block. Each branch, and the router, has norms of its own
};

struct ExpertsSpec {
    Routing routing;
    int width = 0;  // of one expert
    Gating gating;
    bool gated = true;
    bool bias = false;  // of the router and of the experts' projections
    bool selectionBias = false;
    int latentWidth = 0;  // if set, the experts' input and output are projected to and from this width
    SharedExpert sharing = SharedExpert::None;
    DenseSpec shared;
};

// Inkling's experts, which read a blend of earlier blocks, and whose result is convolved.
struct BlendedExpertsSpec {
    ExpertsSpec experts;
    int hidden = 0;
    int taps = 0;
};

// The mixer lets a token see the tokens before it. The feed-forward block then works on each token alone.
struct LayerSpec {
    LayerMemory memory() const;
    const ExpertsSpec* experts() const;  // null if it has none

    std::variant<AttentionSpec, DeltaNetSpec, ShortConvolutionSpec, Mamba2Spec, BlendedAttentionSpec, NoBlock> mixer;
    std::variant<DenseSpec, ExpertsSpec, BlendedExpertsSpec, NoBlock> feedForward;
};

}  // namespace kvscope
