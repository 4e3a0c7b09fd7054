// The operations that carry a state from token to token, their checkpoints, and their guards.
#include "selftest/kernel_checks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace kvscope::selftest {
namespace {

constexpr int stateTextTokens = 21;  // it passes the end of a block

// An operation under test. Each token has one row of `inputWidth` floats, from which it takes all of its inputs.
struct Recurrence {
    int inputWidth = 0;
    int outputWidth = 0;
    std::int64_t stateFloats = 0;
    std::function<void(const Step&, const LayerState&, Columns input, float* output)> run;
    std::function<Floats(const Floats& text)> reference;
};

// Runs parts of two texts through state slots, which lie in the second group and at an offset.
class StateTrial {
public:
    struct Chunk {
        int text = 0;
        int first = 0;
        int count = 0;
        int fromSlot = noValue;
        std::array<int, 2> toSlots{noValue, noValue};  // for each block
    };

    StateTrial(DeviceRig& rig, Recurrence operation) : rig_(rig), operation_(std::move(operation)) {
        const std::int64_t partBytes = statePartBytes(operation_.stateFloats);
        // Only the tags are zeroed, so that reading a state that was never written gives a NaN.
        Floats slot(2 * partBytes / sizeof(float), NAN);
        std::fill_n(slot.begin() + partBytes / 4, stateTagBytes / 4, 0.0F);
        for (std::uint32_t generation = 1; generation <= 6; ++generation) {
            slots_.push_back({reinterpret_cast<std::byte*>(rig.put(slot)), generation});
        }
        state_ = {rig.put(slots_), static_cast<int>(slots_.size()), 1, partBytes, testLayer};
        for (Floats& text : texts_) {
            text = rig.random(std::size_t{stateTextTokens} * operation_.inputWidth);
        }
    }

    // Returns the error of the results, or only checks the faults if any are expected.
    double run(const std::vector<Chunk>& chunks, const std::vector<FaultSite>& faults = {}) {
        const auto referenceTo = [](int slot) { return PageReference{slot, static_cast<std::uint32_t>(slot + 1)}; };
        StepPlan plan;
        Floats input;
        Floats expected;
        for (const Chunk& chunk : chunks) {
            StepSequence& sequence = plan.add(chunk.first, chunk.count);
            sequence.slotLimit = 2 * pageTokens;
            sequence.tableBlocks = 2;
            sequence.tables = rig_.put(
                std::vector<PageReference>{{}, {}, referenceTo(chunk.toSlots[0]), referenceTo(chunk.toSlots[1])});
            sequence.state = referenceTo(chunk.fromSlot);
            const Floats& text = texts_[chunk.text];
            std::ranges::copy(rowsOf(text, operation_.inputWidth, chunk.first, chunk.count), std::back_inserter(input));
            std::ranges::copy(rowsOf(operation_.reference(text), operation_.outputWidth, chunk.first, chunk.count),
                              std::back_inserter(expected));
        }
        const Step step = rig_.step(plan);
        auto* output = rig_.reserve<float>(expected.size());
        operation_.run(step, state_, {rig_.put(input), operation_.inputWidth}, output);
        requireFaults(rig_, step, faults);
        return faults.empty() ? worstRowError(rig_.get(output, expected.size()), expected, operation_.outputWidth) : 0;
    }

private:
    DeviceRig& rig_;
    Recurrence operation_;
    std::vector<PageEntry> slots_;
    LayerState state_;
    std::array<Floats, 2> texts_;
};

// A prompt that leaves a checkpoint, a batch that goes on from it, and a return to the checkpoint and to a used state.
double stateError(DeviceRig& rig, Recurrence operation) {
    StateTrial trial(rig, std::move(operation));
    return std::max({trial.run({{0, 0, 19, noValue, {0, 1}}, {1, 0, 1, noValue, {2, noValue}}}),
                     trial.run({{1, 1, 1, 2, {3, noValue}}, {0, 19, 1, 1, {noValue, 4}}}),
                     trial.run({{0, 16, 2, 0, {noValue, 5}}, {1, 2, 17, 3, {noValue, 2}}}),
                     trial.run({{0, 19, 2, 1, {noValue, 3}}, {1, 19, 1, 2, {noValue, 0}}})});
}

double stateGuardError(DeviceRig& rig, Recurrence operation) {
    using enum FaultKind;
    StateTrial trial(rig, std::move(operation));
    const auto fault = [](FaultKind kind, int position, int index, int limit = noValue) {
        return std::vector{FaultSite{kind, Operation::Recurrence, testLayer, position, index, limit}};
    };
    trial.run({{0, 0, 5, noValue, {0, noValue}}});
    trial.run({{0, 5, 1, 77, {1, noValue}}}, fault(StaleState, 5, 77, 6));
    trial.run({{0, 5, 2, 0, {-9, noValue}}}, fault(StaleState, 6, -9, 6));
    trial.run({{0, 5, 1, 4, {1, noValue}}}, fault(CacheNotFilled, 5, 4));
    trial.run({{0, 7, 1, 0, {1, noValue}}}, fault(PositionMismatch, 7, 4, 6));
    trial.run({{0, 5, 1, 0, {noValue, noValue}}}, fault(CacheOverflow, 5, 5, 0));
    return trial.run({{0, 5, 1, 0, {1, noValue}}});
}

// A row has the input, its gate, the output's gate, and the token's own weights. `shape` has no addresses.
Recurrence convolutionOf(DeviceRig& rig, ConvolveArguments shape, bool gated, bool hasOwnWeights) {
    const int channels = shape.channels;
    const int taps = shape.taps;
    const int width = 3 * channels + shape.heads * taps;
    const Floats weights = rig.random(static_cast<std::size_t>(taps) * channels);
    const Floats bias = gated ? rig.random(channels) : Floats(channels);
    shape.weights = rig.put(weights);
    shape.bias = gated ? rig.put(bias) : nullptr;
    const auto run = [=, &rig](const Step& step, const LayerState& state, Columns input, float* output) mutable {
        shape.step = step;
        shape.state = state;
        shape.input = input;
        shape.inputGate = gated ? input.from(channels) : Columns{};
        shape.outputGate = gated ? input.from(2 * channels) : Columns{};
        shape.ownWeights = hasOwnWeights ? input.from(3 * channels) : Columns{};
        shape.output = {output, channels};
        rig.device().convolve(shape);
    };
    const auto reference = [=](const Floats& text) {
        Floats results;
        for (int token = 0; token < stateTextTokens; ++token) {
            const float* row = &text[static_cast<std::size_t>(token) * width];
            for (int channel = 0; channel < channels; ++channel) {
                const float* own = &row[3 * channels + channel / (channels / shape.heads) * taps];
                double sum = bias[channel];
                for (int age = 0; age < taps && age <= token; ++age) {
                    const float* earlier = row - std::ptrdiff_t{age} * width + channel;
                    const double weight = weights[(taps - 1 - age) * channels + channel] +
                                          (hasOwnWeights ? own[age] * shape.ownWeightScale : 0);
                    sum += weight * earlier[0] * (gated ? earlier[channels] : 1);
                }
                sum = shape.appliesSilu ? referenceActivation(Activation::Silu, sum) : sum;
                results.push_back(static_cast<float>(sum * (gated ? row[2 * channels + channel] : 1)));
            }
        }
        return results;
    };
    return {width, channels, std::int64_t{channels} * (taps - 1), run, reference};
}

struct HeadConstants {
    Floats stepBias;
    Floats decayRates;
    Floats skip;
};

// Takes one head's matrix through one token, and appends the head's results. The row is as in matrixRecurrenceOf.
void referenceRecur(const RecurArguments& shape, const HeadConstants& constants, int head, const float* row,
                    std::vector<double>& matrix, Floats& results) {
    const bool isDelta = shape.rule == RecurrenceRule::GatedDelta;
    const std::ptrdiff_t keyDim = shape.keyDim;
    const int keyHead = shape.keyHeadsAlternate ? head % shape.keyHeads : head / (shape.heads / shape.keyHeads);
    const float* query = row + keyHead * keyDim;
    const float* key = query + shape.keyHeads * keyDim;
    const float* values = row + 2 * keyDim * shape.keyHeads;
    const float* perHead = values + std::ptrdiff_t{shape.heads} * shape.valueDim + head;
    const auto inverseLength = [&](const float* vector) {
        return isDelta ? 1 / std::sqrt(std::inner_product(vector, vector + keyDim, vector, 1e-6)) : 1;
    };
    const double queryScale = inverseLength(query) / (isDelta ? std::sqrt(keyDim) : 1);
    const double keyScale = inverseLength(key);
    const double size = std::clamp<double>(std::log1p(std::exp(perHead[0] + constants.stepBias[head])), shape.leastStep,
                                           shape.mostStep);
    const double decay = std::exp(constants.decayRates[head] * size);
    const double strength = referenceActivation(Activation::Sigmoid, perHead[shape.heads]);
    for (int element = 0; element < shape.valueDim; ++element) {
        double* line = &matrix[element * keyDim];
        const double value = values[head * shape.valueDim + element];
        const double recalled = decay * keyScale * std::inner_product(line, line + keyDim, key, 0.0);
        const double update = keyScale * (isDelta ? strength * (value - recalled) : size * value);
        for (int index = 0; index < keyDim; ++index) {
            line[index] = decay * line[index] + update * key[index];
        }
        results.push_back(static_cast<float>(queryScale * std::inner_product(line, line + keyDim, query, 0.0) +
                                             (isDelta ? 0 : constants.skip[head] * value)));
    }
}

// A row has the queries, keys, values, step sizes and strengths. `shape` has no addresses.
Recurrence matrixRecurrenceOf(DeviceRig& rig, RecurArguments shape) {
    const int keyWidth = shape.keyHeads * shape.keyDim;
    const int valueWidth = shape.heads * shape.valueDim;
    const int width = 2 * keyWidth + valueWidth + 2 * shape.heads;
    HeadConstants constants{rig.random(shape.heads), rig.random(shape.heads, 0.2F), rig.random(shape.heads)};
    for (float& rate : constants.decayRates) {
        rate = -std::abs(rate);
    }
    shape.stepBias = rig.put(constants.stepBias);
    shape.decayRates = rig.put(constants.decayRates);
    shape.skip = shape.rule == RecurrenceRule::Mamba2 ? rig.put(constants.skip) : nullptr;
    const auto run = [=, &rig](const Step& step, const LayerState& state, Columns input, float* output) mutable {
        shape.step = step;
        shape.state = state;
        shape.queries = input;
        shape.keys = input.from(keyWidth);
        shape.values = input.from(2 * keyWidth);
        shape.stepSizes = shape.values.from(valueWidth);
        shape.strengths = shape.rule == RecurrenceRule::GatedDelta ? shape.stepSizes.from(shape.heads) : Columns{};
        shape.output = output;
        rig.device().recur(shape);
    };
    const auto reference = [=](const Floats& text) {
        std::vector matrices(shape.heads, std::vector<double>(static_cast<std::size_t>(shape.valueDim) * shape.keyDim));
        Floats results;
        for (std::size_t start = 0; start < text.size(); start += width) {
            for (int head = 0; head < shape.heads; ++head) {
                referenceRecur(shape, constants, head, &text[start], matrices[head], results);
            }
        }
        return results;
    };
    return {width, valueWidth, std::int64_t{valueWidth} * shape.keyDim, run, reference};
}

KernelCheck convolutionCheck(const char* name, const ConvolveArguments& shape, bool gated, bool hasOwnWeights,
                             bool quick = false) {
    return {std::string("convolution, ") + name, floatTolerance,
            [=](DeviceRig& rig) { return stateError(rig, convolutionOf(rig, shape, gated, hasOwnWeights)); }, quick};
}

KernelCheck recurrenceCheck(const char* name, const RecurArguments& shape, bool quick = false) {
    return {name, floatTolerance, [=](DeviceRig& rig) { return stateError(rig, matrixRecurrenceOf(rig, shape)); },
            quick};
}

}  // namespace

std::vector<KernelCheck> recurrentChecks() {
    using enum RecurrenceRule;
    const ConvolveArguments smallConvolution{.channels = 37, .taps = 4, .appliesSilu = true};
    const RecurArguments smallDelta{.heads = 4, .keyHeads = 2, .keyDim = 12, .valueDim = 7};
    return {
        convolutionCheck("SiLU", smallConvolution, false, false, true),
        convolutionCheck("gates and bias", {.channels = 300, .taps = maxConvolutionTaps}, true, false),
        convolutionCheck("a token's own weights", {.channels = 72, .taps = 2, .heads = 3, .ownWeightScale = 0.4F},
                         false, true),
        recurrenceCheck("delta rule", smallDelta),
        recurrenceCheck("delta rule, heads of 128", {.heads = 1, .keyHeads = 1, .keyDim = 128, .valueDim = 40}, true),
        recurrenceCheck("delta rule, alternating heads",
                        {.heads = 4, .keyHeads = 2, .keyDim = 32, .valueDim = 130, .keyHeadsAlternate = true}),
        recurrenceCheck("Mamba-2",
                        {.rule = Mamba2,
                         .heads = 4,
                         .keyHeads = 2,
                         .keyDim = 20,
                         .valueDim = 9,
                         .leastStep = 0.3F,
                         .mostStep = 1.5F},
                        true),
        recurrenceCheck("Mamba-2, the largest state",
                        {.rule = Mamba2, .heads = 1, .keyHeads = 1, .keyDim = maxRecurrentDim, .valueDim = 64}),
        {"guard: state of a convolution", floatTolerance,
         [=](DeviceRig& rig) { return stateGuardError(rig, convolutionOf(rig, smallConvolution, false, false)); }},
        {"guard: state of a recurrence", floatTolerance,
         [=](DeviceRig& rig) { return stateGuardError(rig, matrixRecurrenceOf(rig, smallDelta)); }},
    };
}

}  // namespace kvscope::selftest
