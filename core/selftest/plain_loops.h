// Each operation as a plain loop in double precision, written from its definition.
#pragma once

#include "selftest/device_rig.h"

namespace kvscope::selftest {

// The worst row's ‖actual - expected‖ / ‖expected‖; infinite if anything is not finite or the sizes differ.
double worstRowError(const Floats& actual, const Floats& expected, int width);

Floats rowsOf(const Floats& rows, int width, int first, int count);

Floats referenceNorm(Floats rows, const TestNorm& norm);

// Each result row is the outputs of all the linears, concatenated.
Floats referenceProject(const Floats& rows, const std::vector<TestLinear>& linears);

float referenceActivation(Activation activation, double x);

float referenceSoftCap(double x, double cap);

struct AttentionShape {
    int heads = 0;
    int kvHeads = 0;
    int headDim = 0;
    int windowTokens = 0;
    bool interleaved = false;
    float softCap = 0;
    int unrotatedDim = 0;
    float rotatedScale = 1;

    int qkvWidth() const { return (heads + 2 * kvHeads) * headDim; }
};

// `qkv` is one whole sequence, from position 0. If there are no frequencies, nothing is rotated.
Floats referenceRotate(Floats qkv, const AttentionShape& shape, const TestNorm& queryNorm, const TestNorm& keyNorm,
                       const Floats& inverseFrequencies);

// Either may be empty.
struct ScoreExtras {
    std::function<double(int position, int head)> sink;
    std::function<double(int position, int head, int distance)> bias;
};

// Returns the attention output for the positions from `firstPosition` on.
Floats referenceAttend(const Floats& rotatedQkv, const AttentionShape& shape, float scale,
                       const std::vector<int>& skippedPositions = {}, int firstPosition = 0,
                       const ScoreExtras& extras = {});

// Returns the ids sorted by descending value. Ties go to the lower id.
std::vector<int> sortedIds(const Floats& values);

std::vector<double> referenceSoftmax(const Floats& logits);

// Returns each token's probability of being sampled. It sorts the tokens, as Transformers does. `bias` may be empty.
std::vector<double> referenceChances(const Floats& logits, const SamplerSettings& sampler,
                                     const std::vector<bool>& seen, const std::vector<bool>& allowed,
                                     const Floats& bias);

}  // namespace kvscope::selftest
