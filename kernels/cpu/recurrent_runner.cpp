#include "cpu/recurrent_runner.h"

#include "cpu/recurrent_rows.h"
#include "cpu/rows.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kvscope {
namespace {

constexpr int channelsPerTask = 1024;  // the weights and the latest rows of so many stay in a core's nearest cache
constexpr int tokensPerTask = 32;

HeadUpdate updateOf(const RecurArguments& arguments, int token, int head, int keyHead) {
    constexpr float softplusIsLinearFrom = 20;
    const float rawSize = arguments.stepSizes.of(token)[head] + arguments.stepBias[head];
    const float size = std::clamp(rawSize > softplusIsLinearFrom ? rawSize : std::log1p(std::exp(rawSize)),
                                  arguments.leastStep, arguments.mostStep);
    const float decay = std::exp(arguments.decayRates[head] * size);
    if (arguments.rule == RecurrenceRule::Mamba2) {
        return {.decay = decay, .valueFactor = size};
    }
    const auto inverseLength = [&](Columns heads) {
        const std::span elements = rowOf(heads.of(token), keyHead, arguments.keyDim);
        return 1 / std::sqrt(dotOfRows(elements, elements.data()) + 1e-6F);
    };
    const float keyFactor = inverseLength(arguments.keys);
    const float valueFactor = keyFactor / (1 + std::exp(-arguments.strengths.of(token)[head]));
    return {.decay = decay,
            .valueFactor = valueFactor,
            .recallFactor = -valueFactor * keyFactor * decay,
            .queryFactor = inverseLength(arguments.queries) / std::sqrt(static_cast<float>(arguments.keyDim))};
}

}  // namespace

RecurrentRunner::RecurrentRunner(Device& device, ThreadPool& pool, FaultSink& faults, const WorkLimits& limits)
    : pool_(pool), faults_(faults), mostTokens_(limits.tokens),
      updates_(device.allocate(scratchBytes(pool.size(), limits))) {}

std::uint64_t RecurrentRunner::scratchBytes(int threads, const WorkLimits& limits) {
    return sizeof(HeadUpdate) * threads * limits.tokens;
}

// Runs every guard before the threads start, so that each is reported once. It also writes the new states' tags, since
// nothing can stop the operation from writing their values.
void RecurrentRunner::findStates(const Step& step, const LayerState& state, Operation operation) {
    before_.assign(step.sequenceCount, nullptr);
    after_.assign(step.tokenCount, nullptr);
    for (int index = 0; index < step.sequenceCount; ++index) {
        const StepSequence& sequence = step.sequences[index];
        const int end = sequence.firstToken + sequence.tokenCount;
        for (int at = sequence.firstToken; at < end; ++at) {
            const StepToken& token = step.tokens[at];
            const auto guarded = [&](const auto& find) {
                FaultSite fault{.operation = operation, .layer = state.layer, .position = token.position};
                const StatePart part = find(fault);
                if (fault.kind != FaultKind::None) {
                    faults_.report(step, index, fault);
                }
                return part;
            };
            if (at == sequence.firstToken) {
                before_[index] =
                    guarded([&](FaultSite& fault) { return findStateBefore(state, sequence, token, fault); }).values;
            }
            const StatePart part =
                guarded([&](FaultSite& fault) { return findStateAfter(state, sequence, token, at == end - 1, fault); });
            if (part.values != nullptr) {
                part.markWrittenBy(token);
                after_[at] = part.values;
            }
        }
    }
}

// A token reads its earlier rows where they lie, in the step's input or in the old state, so tokens are independent.
void RecurrentRunner::convolve(const ConvolveArguments& arguments) {
    findStates(arguments.step, arguments.state, arguments.operation);
    const int tokens = arguments.step.tokenCount;
    const int pieces = divideUp(arguments.channels, channelsPerTask);
    pool_.run(divideUp(tokens, tokensPerTask) * pieces, [&](int task, int) {
        const int firstToken = task / pieces * tokensPerTask;
        const int first = task % pieces * channelsPerTask;
        for (int token = firstToken; token < std::min(tokens, firstToken + tokensPerTask); ++token) {
            convolveToken(arguments, token, first, std::min(arguments.channels, first + channelsPerTask));
        }
    });
}

// The state is [taps - 1, channels], with the oldest row first.
void RecurrentRunner::convolveToken(const ConvolveArguments& arguments, int token, int firstChannel,
                                    int endChannel) const {
    const int channels = arguments.channels;
    const int sequence = arguments.step.tokens[token].sequence;
    const int earlierTokens = token - arguments.step.sequences[sequence].firstToken;
    const std::size_t count = endChannel - firstChannel;

    std::array<ConvolutionTap, maxConvolutionTaps> taps;
    const int firstTap = before_[sequence] != nullptr ? 0 : std::max(arguments.taps - 1 - earlierTokens, 0);
    for (int tap = firstTap; tap < arguments.taps; ++tap) {
        const int behind = arguments.taps - 1 - tap;
        const bool isSaved = behind > earlierTokens;
        taps[tap] = {isSaved ? rowOf(before_[sequence], tap + earlierTokens, channels).data()
                             : arguments.input.of(token - behind),
                     isSaved || arguments.inputGate.data == nullptr ? nullptr : arguments.inputGate.of(token - behind),
                     rowOf(arguments.weights, tap, channels).data()};
    }

    float* output = arguments.output.of(token);
    const bool hasOwnWeights = arguments.ownWeights.data != nullptr;
    const int headChannels = hasOwnWeights ? channels / arguments.heads : channels;
    for (int head = firstChannel / headChannels; head * headChannels < endChannel; ++head) {
        for (int tap = 0; hasOwnWeights && tap < arguments.taps; ++tap) {
            taps[tap].ownWeight =
                arguments.ownWeights.of(token)[(head + 1) * arguments.taps - 1 - tap] * arguments.ownWeightScale;
        }
        convolveChannels(std::span(taps).subspan(firstTap, arguments.taps - firstTap), arguments.bias,
                         std::max(firstChannel, head * headChannels), std::min(endChannel, (head + 1) * headChannels),
                         output);
    }
    if (arguments.appliesSilu) {
        gateRow(Activation::Silu, {output + firstChannel, count}, nullptr);
    }
    if (arguments.outputGate.data != nullptr) {
        multiplyRow({arguments.outputGate.of(token) + firstChannel, count}, output + firstChannel);
    }

    for (int tap = 1; after_[token] != nullptr && tap < arguments.taps; ++tap) {
        float* saved = rowOf(after_[token], tap - 1, channels).data() + firstChannel;
        if (tap < firstTap) {
            std::fill_n(saved, count, 0.0F);
            continue;
        }
        std::copy_n(taps[tap].input + firstChannel, count, saved);
        if (taps[tap].gate != nullptr) {
            multiplyRow({taps[tap].gate + firstChannel, count}, saved);
        }
    }
}

void RecurrentRunner::recur(const RecurArguments& arguments) {
    const Step& step = arguments.step;
    findStates(step, arguments.state, Operation::Recurrence);
    const bool isDelta = arguments.rule == RecurrenceRule::GatedDelta;
    const Columns output{arguments.output, arguments.heads * arguments.valueDim};
    pool_.run(step.sequenceCount * arguments.heads, [&](int task, int thread) {
        const int index = task / arguments.heads;
        const int head = task % arguments.heads;
        const int keyHead =
            arguments.keyHeadsAlternate ? head % arguments.keyHeads : head / (arguments.heads / arguments.keyHeads);
        const StepSequence& sequence = step.sequences[index];
        const std::span updates =
            rowOf(addressOf<HeadUpdate>(updates_), thread, mostTokens_).first(sequence.tokenCount);
        for (int token = 0; token < sequence.tokenCount; ++token) {
            updates[token] = updateOf(arguments, sequence.firstToken + token, head, keyHead);
        }
        const auto own = [&](Columns columns, int firstColumn) {
            return Columns{columns.of(sequence.firstToken) + firstColumn, columns.stride};
        };
        runHead({.keyDim = arguments.keyDim,
                 .valueDim = arguments.valueDim,
                 .recalls = isDelta,
                 .skip = isDelta ? 0 : arguments.skip[head],
                 .queries = own(arguments.queries, keyHead * arguments.keyDim),
                 .keys = own(arguments.keys, keyHead * arguments.keyDim),
                 .values = own(arguments.values, head * arguments.valueDim),
                 .output = own(output, head * arguments.valueDim),
                 .updates = updates,
                 .before = before_[index],
                 .after = after_.data() + sequence.firstToken,
                 .stateOffset = std::int64_t{head} * arguments.keyDim * arguments.valueDim});
    });
}

}  // namespace kvscope
