// The operations on a token's own row: combining groups of columns, and blending states.
#include "selftest/kernel_checks.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvscope::selftest {
namespace {

constexpr int rowTokens = 3;
constexpr int firstRowPosition = 14;

// Computes one group from its definition. `shape` has the settings, and none of the addresses.
std::vector<double> referenceGroup(const CombineArguments& shape, const float* input, const float* gates,
                                   const float* weights) {
    std::vector<double> values(input, input + shape.groupColumns);
    const auto multiply = [&values](const auto& factorAt) {
        for (std::size_t index = 0; index < values.size(); ++index) {
            values[index] *= factorAt(index);
        }
    };
    const auto gate = [&](std::size_t index) {
        return referenceActivation(shape.activation, gates[shape.gateUse == GateUse::OnePerGroup ? 0 : index]);
    };
    const auto weight = [weights](std::size_t index) { return weights != nullptr ? weights[index] : 1; };
    const auto squares = [&values] { return std::inner_product(values.begin(), values.end(), values.begin(), 0.0); };
    if (gates != nullptr && shape.gateUse == GateUse::BeforeNorm) {
        multiply(gate);
    }
    if (shape.norm == GroupNorm::Rms) {
        const double root = std::sqrt(squares() / shape.groupColumns + shape.normConstant);
        multiply([&](std::size_t index) { return weight(index) / root; });
    } else if (shape.norm == GroupNorm::Clip) {
        multiply(weight);
        multiply([share = std::min(1.0, shape.normConstant / (std::sqrt(squares()) + 1e-6))](auto) { return share; });
    }
    if (gates != nullptr && shape.gateUse != GateUse::BeforeNorm) {
        multiply(gate);
    }
    return values;
}

double referencePositionScale(const PositionScale& scale, int position) {
    const double spans = scale.inSteps ? 1 + std::floor(position / static_cast<double>(scale.tokens))
                                       : std::max(1.0, (position + 1.0) / scale.tokens);
    return 1 + scale.strength * std::log(spans);
}

struct CombineParts {
    bool weights = false;
    bool gate = false;
    bool addend = false;
    bool inPlace = false;
};

// The inputs lie in rows that are wider than their columns, and the output's padding must stay as it was.
double combineError(DeviceRig& rig, CombineArguments shape, const CombineParts& parts) {
    const int columns = shape.groupColumns;
    const int stride = 2 * shape.groups * columns + 5;
    const auto rows = [&] { return rig.random(std::size_t{rowTokens} * stride); };
    const Floats input = rows();
    const Floats gates = rows();
    const Floats addend = rows();
    const Floats weights = rig.random(static_cast<std::size_t>(shape.groups) * columns);
    Floats expected = parts.inPlace ? input : rows();
    StepPlan plan;
    plan.add(firstRowPosition, rowTokens);
    shape.step = rig.step(plan);
    shape.output = {rig.put(expected), stride};
    shape.input = parts.inPlace ? shape.output : Columns{rig.put(input), stride};
    shape.gate = parts.gate ? Columns{rig.put(gates), stride} : Columns{};
    shape.addend = parts.addend ? Columns{rig.put(addend), stride} : Columns{};
    shape.weights = parts.weights ? rig.put(weights) : nullptr;
    rig.device().combine(shape);
    requireFaults(rig, shape.step);

    const int gateStride = shape.gateUse == GateUse::OnePerGroup ? 1 : std::max(shape.gateGroupStride, columns);
    for (int token = 0; token < rowTokens; ++token) {
        const double factor = shape.inputScale * referencePositionScale(shape.positionScale, firstRowPosition + token);
        for (int group = 0; group < shape.groups; ++group) {
            const int start = token * stride;
            const std::vector<double> values =
                referenceGroup(shape, &input[start + group * std::max(shape.inputGroupStride, columns)],
                               parts.gate ? &gates[start + group * gateStride] : nullptr,
                               parts.weights ? &weights[shape.weightsPerGroup ? group * columns : 0] : nullptr);
            for (int at = start + group * columns; const double value : values) {
                expected[at] = static_cast<float>((value * factor + (parts.addend ? addend[at] : 0)) * shape.scale);
                ++at;
            }
        }
    }
    return worstRowError(rig.get(shape.output.data, expected.size()), expected, stride);
}

KernelCheck combineCheck(const char* name, const CombineArguments& shape, const CombineParts& parts,
                         bool quick = false) {
    return {std::string("rows, ") + name, floatTolerance,
            [=](DeviceRig& rig) { return combineError(rig, shape, parts); }, quick};
}

double combineGuardError(DeviceRig& rig) {
    constexpr int width = 70;
    constexpr int spoiltColumn = 41;
    Floats values = rig.random(std::size_t{rowTokens} * width);
    values[width + spoiltColumn] = NAN;
    const Columns rows{rig.put(values), width};
    const Step step = plainStep(rig, rowTokens);
    rig.device().combine(
        {.step = step, .input = rows, .groupColumns = width, .output = rows, .checkedLayer = testLayer});
    requireFaults(rig, step, {{FaultKind::NonFinite, Operation::FeedForward, testLayer, 1, spoiltColumn}});
    return 0;
}

double blendError(DeviceRig& rig, int earlierCount, int width) {
    const int stride = (earlierCount + 2) * width;
    const Floats states = rig.random(std::size_t{rowTokens} * stride, 3);
    const Floats query = rig.random(width, 2);
    const TestNorm plain{{nullptr, 1e-6F}, Floats(width, 1)};
    Floats expected;
    for (int token = 0; token < rowTokens; ++token) {
        Floats own = rowsOf(states, stride, token, 1);
        own.erase(own.end() - 2 * std::ptrdiff_t{width}, own.end() - width);  // the gap before the latest state
        own = referenceNorm(own, plain);
        Floats scores;
        for (auto state = own.begin(); state != own.end(); state += width) {
            scores.push_back(
                static_cast<float>(std::inner_product(query.begin(), query.end(), state, 0.0) / std::sqrt(width)));
        }
        const std::vector<double> shares = referenceSoftmax(scores);
        for (int column = 0; column < width; ++column) {
            double sum = 0;
            for (std::size_t state = 0; state < shares.size(); ++state) {
                sum += shares[state] * own[state * width + column];
            }
            expected.push_back(static_cast<float>(sum));
        }
    }
    const Columns earlier{rig.put(states), stride};
    auto* output = rig.reserve<float>(expected.size());
    rig.device().blend({rowTokens, width, earlier, earlierCount, earlier.from(stride - width), rig.put(query), output});
    return worstRowError(rig.get(output, expected.size()), expected, width);
}

}  // namespace

std::vector<KernelCheck> rowChecks() {
    using enum GroupNorm;
    return {
        combineCheck(
            "norm, then gate",
            {.groups = 3, .groupColumns = 37, .norm = Rms, .normConstant = 0.05F, .activation = Activation::Silu},
            {.weights = true, .gate = true, .inPlace = true}, true),
        combineCheck("gate, then norm",
                     {.groups = 2,
                      .groupColumns = 300,
                      .norm = Rms,
                      .normConstant = 0.05F,
                      .weightsPerGroup = true,
                      .activation = Activation::Silu,
                      .gateUse = GateUse::BeforeNorm},
                     {.weights = true, .gate = true}),
        combineCheck("interleaved heads",
                     {.inputGroupStride = 48, .groups = 5, .groupColumns = 24, .gateGroupStride = 48}, {.gate = true}),
        combineCheck("a gate for each head", {.groups = 9, .groupColumns = 16, .gateUse = GateUse::OnePerGroup},
                     {.gate = true, .addend = true}),
        combineCheck("scaled sum of a wide row",
                     {.groupColumns = 2600,
                      .norm = Rms,
                      .normConstant = 1e-6F,
                      .activation = Activation::Tanh,
                      .inputScale = -1,
                      .scale = 0.7F},
                     {.gate = true, .addend = true, .inPlace = true}),
        combineCheck("clipped heads",
                     {.groups = 8,
                      .groupColumns = 9,
                      .norm = Clip,
                      .normConstant = 3,
                      .weightsPerGroup = true,
                      .positionScale = {0.4F, 15}},
                     {.weights = true}),
        combineCheck(
            "scale by position",
            {.groups = 2, .groupColumns = 32, .activation = Activation::GeluTanh, .positionScale = {0.3F, 5, true}},
            {.gate = true, .inPlace = true}),
        {"guard: non_finite, rows", exactTolerance, combineGuardError},
        {"blend of states", floatTolerance, [](DeviceRig& rig) { return blendError(rig, 3, 45); }, true},
        {"blend of one and of many states", floatTolerance,
         [](DeviceRig& rig) { return std::max(blendError(rig, 0, 600), blendError(rig, maxBlendedStates - 1, 300)); }},
    };
}

}  // namespace kvscope::selftest
