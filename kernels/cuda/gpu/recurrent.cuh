// The kernels that carry a state from token to token: the causal convolution, and the recurrence of a matrix.
#pragma once

#include "rows.cuh"

namespace kvscope::gpu {

// The states around one token of a step. Every block of the token finds the same ones, but only one `leads`: it marks
// the state that the token leaves, and reports the guards that fail.
class TokenStates {
public:
    __device__ TokenStates(const Step& step, const LayerState& state, int token)
        : step_(step), state_(state), sequence_(step.sequences[step.tokens[token].sequence]), token_(token) {}

    __device__ int earlierTokens() const { return token_ - sequence_.firstToken; }  // of its sequence, in this step

    // The state that its sequence starts the step from, or null for zeros.
    __device__ const float* findBefore() {
        FaultSite refusal;
        const StatePart part = findStateBefore(state_, sequence_, step_.tokens[sequence_.firstToken], refusal);
        if (earlierTokens() == 0) {
            note(refusal);
        }
        return part.values;
    }

    // Where the state after the token is kept, or null if nowhere.
    __device__ float* findAfter(bool leads) {
        FaultSite refusal;
        const StepToken& token = step_.tokens[token_];
        const bool isLast = earlierTokens() == sequence_.tokenCount - 1;
        const StatePart part = findStateAfter(state_, sequence_, token, isLast, refusal);
        if (leads && part.values != nullptr) {
            part.markWrittenBy(token);
        }
        note(refusal);
        return part.values;
    }

    __device__ void report(KernelId kernel, Operation operation, bool leads) const {
        if (leads) {
            faults_.report(kernel, step_, token_, operation, state_.layer);
        }
    }

private:
    __device__ void note(const FaultSite& refusal) {
        if (refusal.kind != FaultKind::None) {
            faults_.note(refusal.kind, refusal.index, refusal.limit);
        }
    }

    const Step& step_;
    const LayerState& state_;
    const StepSequence& sequence_;
    int token_;
    ThreadFaults faults_;
};

// A token in x, a thread per channel in y. A token reads the inputs of the tokens before it and not their results, so
// all tokens run at once. The state is [taps - 1, channels], with the newest row first.
inline __device__ void convolveTokens(const ConvolveArguments& arguments) {
    const int channels = arguments.channels;
    const int taps = arguments.taps;
    const int token = blockX();
    const int channel = blockY() * blockThreads + threadInBlock();
    if (channel >= channels) {
        return;
    }
    TokenStates states(arguments.step, arguments.state, token);
    const int earlier = states.earlierTokens();
    const float* before = earlier < taps - 1 ? states.findBefore() : nullptr;
    float* after = states.findAfter(channel == 0);

    const auto gated = [channel](float value, Columns gate, int row) {
        return gate.data != nullptr ? value * gate.of(row)[channel] : value;
    };
    const auto inputAt = [&](int age) {
        if (age <= earlier) {
            return gated(arguments.input.of(token - age)[channel], arguments.inputGate, token - age);
        }
        return before != nullptr ? rowOf(before, age - earlier - 1, channels)[channel] : 0;
    };
    const auto weightAt = [&](int age) {
        const float weight = rowOf(arguments.weights, taps - 1 - age, channels)[channel];
        if (arguments.ownWeights.data == nullptr) {
            return weight;
        }
        const int head = channel / (channels / arguments.heads);
        return weight + arguments.ownWeightScale * rowOf(arguments.ownWeights.of(token), head, taps)[age];
    };
    float sum = arguments.bias != nullptr ? arguments.bias[channel] : 0;
    forEachLoaded<4>(
        0, taps, 1, [&](int age) { return float2{inputAt(age), weightAt(age)}; },
        [&](int age, float2 term) {
            sum += term.x * term.y;
            if (after != nullptr && age < taps - 1) {
                rowOf(after, age, channels)[channel] = term.x;
            }
        });
    sum = arguments.appliesSilu ? activate(Activation::Silu, sum) : sum;
    arguments.output.of(token)[channel] = gated(sum, arguments.outputGate, token);
    states.report(KernelId::convolveTokens, arguments.operation, channel == 0);
}

// The rows of a head's state do not depend on each other. Eight lanes keep one row in their registers for a whole
// chunk, each lane every eighth element, so the state is read once and written only where it is to be kept. All that
// does not depend on the state is worked out for a stage of tokens at once, and waits in shared memory.
inline constexpr int stateRowLanes = blockThreads / recurrenceBlockRows;

struct RecurrentToken {
    float decay;
    float gain;   // of the update
    float* kept;  // where the state after the token goes, or null
};

template <int KeyDim>
struct RecurrenceStage {
    static constexpr int tokens = 2048 / KeyDim;

    // Normed if the rule says so, and padded with zeros. Within each 32 elements, a lane's four are neighbours.
    float keys[tokens][KeyDim];
    float queries[tokens][KeyDim];
    float values[tokens][recurrenceBlockRows];
    RecurrentToken facts[tokens];
};

// Stages one token's key or query with one warp. If `length` is not 0, the vector is scaled to it.
template <int KeyDim>
__device__ void stageVector(const float (&loaded)[KeyDim / warpLanes], float length, float (&staged)[KeyDim]) {
    float factor = 1;
    if (length != 0) {
        float squares = 0;
        KVSCOPE_UNROLL
        for (const float element : loaded) {
            squares += element * element;
        }
        factor = length * rsqrtf(warpSum(squares) + 1e-6F);
    }
    const int place = laneInWarp() % stateRowLanes * (warpLanes / stateRowLanes) + laneInWarp() / stateRowLanes;
    KVSCOPE_UNROLL
    for (int held = 0; held < KeyDim / warpLanes; ++held) {
        staged[held * warpLanes + place] = loaded[held] * factor;
    }
}

// The warps take the tokens in turn.
template <int KeyDim>
__device__ void stageKeys(const RecurArguments& arguments, int firstToken, int tokens, RecurrenceStage<KeyDim>& stage) {
    struct LanePart {
        float key[KeyDim / warpLanes];
        float query[KeyDim / warpLanes];
    };
    const int keyDim = arguments.keyDim;
    const int keyHead =
        arguments.keyHeadsAlternate ? blockY() % arguments.keyHeads : blockY() / (arguments.heads / arguments.keyHeads);
    const float keyLength = arguments.rule == RecurrenceRule::GatedDelta ? 1 : 0;
    const auto load = [&](int token) {
        LanePart part{};
        KVSCOPE_UNROLL
        for (int held = 0; held < KeyDim / warpLanes; ++held) {
            if (const int element = held * warpLanes + laneInWarp(); element < keyDim) {
                part.key[held] = rowOf(arguments.keys.of(firstToken + token), keyHead, keyDim)[element];
                part.query[held] = rowOf(arguments.queries.of(firstToken + token), keyHead, keyDim)[element];
            }
        }
        return part;
    };
    forEachLoaded<RecurrenceStage<KeyDim>::tokens / blockWarps>(
        warpInBlock(), tokens, blockWarps, load, [&](int token, const LanePart& part) {
            stageVector(part.key, keyLength, stage.keys[token]);
            stageVector(part.query, keyLength * rsqrtf(static_cast<float>(keyDim)), stage.queries[token]);
        });
}

inline __device__ RecurrentToken findRecurrentToken(KernelId kernel, const RecurArguments& arguments, int token) {
    const int head = blockY();
    const bool leads = head == 0 && blockZ() == 0;
    TokenStates states(arguments.step, arguments.state, token);
    float* kept = states.findAfter(leads);
    states.report(kernel, Operation::Recurrence, leads);

    const float rawSize = arguments.stepSizes.of(token)[head] + arguments.stepBias[head];
    const float softplus = rawSize > 20 ? rawSize : log1pf(expf(rawSize));  // above 20 they are equal in fp32
    const float size = clamped(softplus, arguments.leastStep, arguments.mostStep);
    const bool isDelta = arguments.rule == RecurrenceRule::GatedDelta;
    return {expf(arguments.decayRates[head] * size), isDelta ? sigmoid(arguments.strengths.of(token)[head]) : size,
            kept};
}

// One lane's share of a row of the state, which lies in memory as [heads, valueDim, keyDim].
template <int KeyDim>
class StateRow {
public:
    __device__ StateRow(const RecurArguments& arguments, int row, const float* before)
        : keyDim_(row < arguments.valueDim ? arguments.keyDim : 0),
          start_((blockY() * arguments.valueDim + row) * arguments.keyDim) {
        if (before != nullptr) {
            forEachStored([&](float& element, int index) { element = before[index]; });
        }
    }

    __device__ void save(float* kept) {
        forEachStored([&](float element, int index) { kept[index] = element; });
    }

    // All lanes of the warp must call it.
    __device__ float dot(const float* staged) {
        float sums[4] = {};  // four chains, since each token waits for the one before
        forEachTerm(staged, [&](float element, float factor, int chain) { sums[chain] += element * factor; });
        return warpSum((sums[0] + sums[1]) + (sums[2] + sums[3]), stateRowLanes);
    }

    __device__ void update(float decay, float change, const float* stagedKey) {
        forEachTerm(stagedKey, [&](float& element, float key, int) { element = element * decay + change * key; });
    }

private:
    static constexpr int laneElements = KeyDim / stateRowLanes;

    template <typename Use>
    __device__ void forEachStored(Use use) {
        KVSCOPE_UNROLL
        for (int held = 0; held < laneElements; ++held) {
            if (const int element = held * stateRowLanes + threadInBlock() % stateRowLanes; element < keyDim_) {
                use(elements_[held], start_ + element);
            }
        }
    }

    template <typename Use>
    __device__ void forEachTerm(const float* staged, Use use) {
        KVSCOPE_UNROLL
        for (int held = 0; held < laneElements; held += 4) {
            float factors[4];
            loadFloats(staged + (held * stateRowLanes + threadInBlock() % stateRowLanes * 4), factors);
            KVSCOPE_UNROLL
            for (int i = 0; i < 4; ++i) {
                use(elements_[held + i], factors[i], i);
            }
        }
    }

    int keyDim_;  // 0 for a row past the head's last
    int start_;
    float elements_[laneElements] = {};
};

template <int KeyDim>
__device__ void recur(KernelId kernel, const RecurArguments& arguments) {
    using Stage = RecurrenceStage<KeyDim>;
    auto& stage = sharedMemory<Stage>();
    const StepSequence& sequence = arguments.step.sequences[blockX()];
    const int endToken = sequence.firstToken + sequence.tokenCount;
    const int rowInBlock = threadInBlock() / stateRowLanes;
    const int laneInRow = threadInBlock() % stateRowLanes;
    const int row = blockZ() * recurrenceBlockRows + rowInBlock;
    const bool isStateRow = row < arguments.valueDim;
    const int column = blockY() * arguments.valueDim + row;  // among a token's values and results
    const bool isDelta = arguments.rule == RecurrenceRule::GatedDelta;
    const float skip = isDelta ? 0 : arguments.skip[blockY()];

    TokenStates first(arguments.step, arguments.state, sequence.firstToken);
    const float* before = first.findBefore();
    first.report(kernel, Operation::Recurrence, column == 0 && laneInRow == 0);
    StateRow<KeyDim> state(arguments, row, before);

    for (int firstToken = sequence.firstToken; firstToken < endToken; firstToken += Stage::tokens) {
        const int tokens = lesser(endToken - firstToken, Stage::tokens);
        stageKeys(arguments, firstToken, tokens, stage);
        for (int token = laneInRow; token < tokens; token += stateRowLanes) {
            stage.values[token][rowInBlock] = isStateRow ? arguments.values.of(firstToken + token)[column] : 0;
        }
        if (threadInBlock() < tokens) {
            stage.facts[threadInBlock()] = findRecurrentToken(kernel, arguments, firstToken + threadInBlock());
        }
        __syncthreads();
        for (int token = 0; token < tokens; ++token) {
            const RecurrentToken facts = stage.facts[token];
            const float value = stage.values[token][rowInBlock];
            const float recalled = isDelta ? facts.decay * state.dot(stage.keys[token]) : 0;
            state.update(facts.decay, facts.gain * (value - recalled), stage.keys[token]);
            const float result = state.dot(stage.queries[token]) + skip * value;
            if (isStateRow && laneInRow == 0) {
                rowOf(arguments.output, firstToken + token,
                      std::int64_t{arguments.heads} * arguments.valueDim)[column] = result;
            }
            if (facts.kept != nullptr) {
                state.save(facts.kept);
            }
        }
        __syncthreads();
    }
}

inline __device__ void recur128(const RecurArguments& arguments) {
    recur<128>(KernelId::recur128, arguments);
}

inline __device__ void recur256(const RecurArguments& arguments) {
    recur<maxRecurrentDim>(KernelId::recur256, arguments);
}

}  // namespace kvscope::gpu
