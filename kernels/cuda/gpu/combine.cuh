// The kernels that work on each token's row with no matrix: norms, gates and sums of groups, and blends of states.
#pragma once

#include "rows.cuh"

namespace kvscope::gpu {

// The operands of one group of one token's columns.
class CombinedGroup {
public:
    struct Element {
        float value, weight, gate, addend;
    };

    explicit __device__ CombinedGroup(const CombineArguments& arguments)
        : arguments_(arguments), input_(groupOf(arguments.input, arguments.inputGroupStride)),
          gate_(groupOf(arguments.gate, arguments.gateUse == GateUse::OnePerGroup ? 1 : arguments.gateGroupStride)),
          addend_(groupOf(arguments.addend, 0)), output_(groupOf(arguments.output, 0)),
          weights_(arguments.weights != nullptr && arguments.weightsPerGroup
                       ? rowOf(arguments.weights, blockY(), arguments.groupColumns)
                       : arguments.weights) {}

    // Calls `use(column, element)` for this thread's columns. The element's gate is the factor that it gives.
    template <typename Use>
    __device__ void forEachElement(Use use) const {
        const bool sharesGate = arguments_.gateUse == GateUse::OnePerGroup;
        forEachLoaded<8>(
            threadInBlock(), arguments_.groupColumns, blockThreads,
            [&](int column) {
                return Element{input_[column], weights_ != nullptr ? weights_[column] : 1,
                               gate_ != nullptr ? gate_[sharesGate ? 0 : column] : 1,
                               addend_ != nullptr ? addend_[column] : 0};
            },
            [&](int column, Element element) {
                element.gate = gate_ != nullptr ? activate(arguments_.activation, element.gate) : 1;
                use(column, element);
            });
    }

    // Every thread of the block must call it.
    __device__ float normFactor() const {
        if (arguments_.norm == GroupNorm::None) {
            return 1;
        }
        const bool clips = arguments_.norm == GroupNorm::Clip;
        const bool gatesFirst = arguments_.gateUse == GateUse::BeforeNorm;
        float squares = 0;
        forEachElement([&](int, const Element& element) {
            const float value = element.value * (gatesFirst ? element.gate : 1) * (clips ? element.weight : 1);
            squares += value * value;
        });
        squares = blockSum(squares);
        return clips ? lesser(arguments_.normConstant / (sqrtf(squares) + 1e-6F), 1.0F)
                     : inverseRms(squares, arguments_.groupColumns, {nullptr, arguments_.normConstant});
    }

    __device__ float* output() const { return output_; }

private:
    __device__ float* groupOf(Columns columns, int groupStride) const {
        const int stride = groupStride != 0 ? groupStride : arguments_.groupColumns;
        return columns.data != nullptr ? rowOf(columns.of(blockX()), blockY(), stride) : nullptr;
    }

    const CombineArguments& arguments_;
    const float* input_;
    const float* gate_;
    const float* addend_;
    float* output_;
    const float* weights_;
};

// A token in x, a group in y. A thread writes only the columns that it alone reads, so the output may be an input.
inline __device__ void combineRows(const CombineArguments& arguments) {
    const CombinedGroup group(arguments);
    const PositionScale& positionScale = arguments.positionScale;
    const float grown =
        positionScale.strength != 0 ? positionScale.at(arguments.step.tokens[blockX()].encodedPosition()) : 1;
    const float factor = group.normFactor() * arguments.inputScale * grown;
    int firstBadColumn = INT32_MAX;
    group.forEachElement([&](int column, const CombinedGroup::Element& element) {
        const float result =
            (element.value * factor * element.weight * element.gate + element.addend) * arguments.scale;
        group.output()[column] = result;
        firstBadColumn = isFinite(result) ? firstBadColumn : lesser(firstBadColumn, column);
    });
    if (arguments.checkedLayer != noValue) {
        firstBadColumn = -blockMax(-firstBadColumn);
        ThreadFaults faults;
        if (firstBadColumn != INT32_MAX && threadInBlock() == 0) {
            faults.note(FaultKind::NonFinite, blockY() * arguments.groupColumns + firstBadColumn);
        }
        faults.report(KernelId::combineRows, arguments.step, blockX(), arguments.operation, arguments.checkedLayer);
    }
}

struct BlendShared {
    float scores[maxBlendedStates];
    float factors[maxBlendedStates];  // of each state's norm, and later of its share of the blend too
};

// A block per row. Its warps score the states in turn.
inline __device__ void blendStates(const BlendArguments& arguments) {
    static_assert(maxBlendedStates <= warpLanes);
    auto& shared = sharedMemory<BlendShared>();
    const int width = arguments.width;
    const int states = arguments.earlierCount + 1;
    const auto stateAt = [&](int state) -> const float* {
        return state < arguments.earlierCount ? rowOf(arguments.earlier.of(blockX()), state, width)
                                              : arguments.latest.of(blockX());
    };
    for (int state = warpInBlock(); state < states; state += blockWarps) {
        const float* values = stateAt(state);
        float squares = 0;
        float dot = 0;
        forEachLoaded<rowLoadDepth>(
            laneInWarp(), width, warpLanes, [&](int column) { return float2{values[column], arguments.query[column]}; },
            [&](int, float2 pair) {
                squares += pair.x * pair.x;
                dot += pair.x * pair.y;
            });
        const float factor = inverseRms(warpSum(squares), width, {nullptr, 1e-6F});
        const float score = warpSum(dot) * factor * rsqrtf(static_cast<float>(width));
        if (laneInWarp() == 0) {
            shared.scores[state] = score;
            shared.factors[state] = factor;
        }
    }
    __syncthreads();
    if (const int state = threadInBlock(); state < warpLanes) {
        const float score = state < states ? shared.scores[state] : -INFINITY;
        const float weight = expf(score - warpMax(score, warpLanes));
        const float share = weight / warpSum(weight);
        if (state < states) {
            shared.factors[state] *= share;
        }
    }
    __syncthreads();
    for (int column = threadInBlock(); column < width; column += blockThreads) {
        float sum = 0;
        forEachLoaded<8>(
            0, states, 1, [&](int state) { return stateAt(state)[column]; },
            [&](int state, float value) { sum += value * shared.factors[state]; });
        rowOf(arguments.output, blockX(), width)[column] = sum;
    }
}

}  // namespace kvscope::gpu
