// The weights of each kind of mixer and feed-forward block, at the addresses in which a device reads them.
//
// Each block normalises its input with `norm`. `postNorm` is for its result, in the models that have one.
#pragma once

#include "model/layer_spec.h"

namespace kvscope {

struct AttentionWeights {
    const AttentionSpec* spec = nullptr;
    Norm norm;
    Linear query;
    Linear key;
    Linear value;
    Norm queryNorm;
    Norm keyNorm;
    const float* inverseFrequencies = nullptr;
    const float* longInverseFrequencies = nullptr;
    const float* sinks = nullptr;
    Linear headGate;
    Linear output;
    Norm postNorm;
};

struct Convolution {
    const float* weights = nullptr;  // [taps, channels]
    const float* bias = nullptr;
    float ownWeightScale = 1;  // see ConvolveArguments
};

// The values that a recurrence has for each head.
struct RecurrenceWeights {
    const float* stepBias = nullptr;
    const float* decayRates = nullptr;
    const float* resultNorm = nullptr;
};

struct DeltaNetWeights {
    const DeltaNetSpec* spec = nullptr;
    Norm norm;
    Linear queryKeyValue;
    Linear gate;
    Linear strength;
    Linear stepSize;
    Convolution convolution;
    RecurrenceWeights recurrence;
    Linear output;
};

struct ShortConvolutionWeights {
    const ShortConvolutionSpec* spec = nullptr;
    Norm norm;
    Linear input;  // the input gate, the output gate and the input
    Convolution convolution;
    Linear output;
    Norm postNorm;
};

struct Mamba2Weights {
    const Mamba2Spec* spec = nullptr;
    Norm norm;
    Linear input;  // the gate, the convolution's channels and the step sizes
    Convolution convolution;
    RecurrenceWeights recurrence;
    const float* skip = nullptr;
    Linear output;
};

// How a projection of Inkling gets its input: a blend of the blocks so far. From a loop's second pass on, a message,
// which is a blend of the pass before, is gated into it.
struct BlendedInput {
    const float* query = nullptr;  // null in the first layer, which reads the embedding
    const float* messageQuery = nullptr;
    Linear gateDown;
    Linear forgetGate;
    Linear messageGate;
    Norm norm;
};

// Inkling's keys, or its values.
struct ConvolvedProjection {
    BlendedInput input;
    Linear linear;
    Linear ownWeights;  // has no rows in a sliding layer
    Convolution convolution;
};

struct BlendedAttentionWeights {
    const BlendedAttentionSpec* spec = nullptr;
    BlendedInput input;  // of the next four projections
    Linear query;
    Linear gate;
    Linear sinks;
    Linear distanceQuery;
    const float* queryWeights = nullptr;
    const float* distanceWeights = nullptr;
    const float* distanceKeys = nullptr;
    ConvolvedProjection key;
    ConvolvedProjection value;
    Linear output;
    Convolution convolution;
};

struct DenseWeights {
    const DenseSpec* spec = nullptr;
    Norm norm;
    Linear gate;
    Linear up;
    Linear down;
    Norm postNorm;
};

struct ExpertsWeights {
    const ExpertsSpec* spec = nullptr;
    Norm norm;
    Norm routerNorm;
    Linear router;
    const float* selectionBias = nullptr;
    const float* expertScales = nullptr;
    Linear toLatent;
    ExpertLinears gate;
    ExpertLinears up;
    ExpertLinears down;
    Linear fromLatent;
    Norm routedNorm;  // of the routed experts' sum
    DenseWeights shared;
    Linear sharedGate;
    Norm postNorm;
};

struct BlendedExpertsWeights {
    const BlendedExpertsSpec* spec = nullptr;
    BlendedInput input;
    ExpertsWeights experts;
    Convolution convolution;
    const float* outputQuery = nullptr;  // of the blend that the head reads; every layer has it, for the logit lens
};

// Gates the layer's own embedding into the residual stream. Its projections have no rows in most models.
struct LayerInputWeights {
    Linear gate;
    Linear output;
    Norm postNorm;
};

struct LayerWeights {
    std::variant<AttentionWeights, DeltaNetWeights, ShortConvolutionWeights, Mamba2Weights, BlendedAttentionWeights,
                 NoBlock>
        mixer;
    std::variant<DenseWeights, ExpertsWeights, BlendedExpertsWeights, NoBlock> feedForward;
    LayerInputWeights layerInput;
    float outputScale = 1;
};

}  // namespace kvscope
