// Matrix products in every weight type, and what is fused into them.
#include "cuda/kernel_table.h"
#include "selftest/kernel_checks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace kvscope::selftest {
namespace {

using enum WeightType;

constexpr int promptRows = 11;  // more than a GPU's matrix-vector kernels take
constexpr int cublasRows = gpu::tensorTileRows + 6;

struct ProductCase {
    enum class Norm { None, Rms, Layer };

    std::vector<WeightType> types;  // fused three at a time
    std::vector<int> tokenCounts;
    int rows = 19;  // the rows of each matrix
    int columns = 256;
    Norm norm = Norm::Rms;
    bool biased = false;
    int adapterRank = 0;
    float softCap = 0;
    bool inGraph = false;
    float inputDeviation = 1;
    bool unsplit = false;
    bool rowScaled = false;
};

// A graph is replayed on new input, so the check fails if the graph does not run again or has kept its old input.
double fusedProductError(DeviceRig& rig, const ProductCase& shape, const std::vector<TestLinear>& linears,
                         const TestNorm& norm, int tokens) {
    const std::size_t inputs = static_cast<std::size_t>(tokens) * shape.columns;
    const std::size_t width = linears.size() * shape.rows;
    auto* input = rig.reserve<float>(inputs);
    ProjectArguments product{input, tokens, norm.onDevice, {}, rig.reserve<float>(tokens * width), shape.softCap};
    std::ranges::transform(linears, product.linears, &TestLinear::onDevice);
    const auto project = [&] { rig.device().project(product); };

    double worst = 0;
    for (int run = 0; run < (shape.inGraph ? 2 : 1); ++run) {
        const Floats values = rig.random(inputs, shape.inputDeviation);
        rig.device().upload(input, std::as_bytes(std::span(values)));
        shape.inGraph ? rig.device().repeat(reinterpret_cast<std::uintptr_t>(input), project) : project();
        Floats expected = referenceProject(referenceNorm(values, norm), linears);
        for (float& value : expected) {
            value = referenceSoftCap(value, shape.softCap);
        }
        worst = std::max(worst, worstRowError(rig.get(product.output, expected.size()), expected, shape.rows));
    }
    return worst;
}

double productError(DeviceRig& rig, const ProductCase& shape) {
    if (shape.unsplit) {
        rig.device().prepare(unsplitLimits);
    }
    const TestNorm norm = shape.norm == ProductCase::Norm::Layer
                              ? rig.layerNorm(shape.columns)
                              : rig.norm(shape.columns, shape.norm == ProductCase::Norm::Rms);
    double worst = 0;
    for (std::size_t first = 0; first < shape.types.size(); first += maxFusedLinears) {
        std::vector<TestLinear> linears;
        for (std::size_t index = first; index < std::min(first + maxFusedLinears, shape.types.size()); ++index) {
            TestLinear linear = rig.linear(shape.rows, shape.columns, shape.types[index], shape.biased);
            linear = shape.rowScaled ? rig.rowScaled(linear) : linear;
            linears.push_back(shape.adapterRank > 0 ? rig.adapted(linear, shape.adapterRank, BF16) : linear);
        }
        for (const int tokens : shape.tokenCounts) {
            worst = std::max(worst, fusedProductError(rig, shape, linears, norm, tokens));
        }
    }
    return worst;
}

double gateError(DeviceRig& rig, int tokens, Activation activation, bool gated, WeightType type = BF16) {
    constexpr int rows = 37;
    const int columns = isQuantised(type) ? 2 * factsOf(type).blockWeights : 72;
    const Floats input = rig.random(static_cast<std::size_t>(columns) * tokens);
    const TestNorm norm = rig.norm(columns);
    const TestLinear gate = rig.linear(rows, columns, type, !gated);
    const TestLinear up = gated ? rig.linear(rows, columns, type, false) : TestLinear{};
    const Floats normed = referenceNorm(input, norm);
    Floats expected = referenceProject(normed, {gate});
    const Floats factors = gated ? referenceProject(normed, {up}) : Floats(expected.size(), 1);
    for (std::size_t index = 0; index < expected.size(); ++index) {
        expected[index] = referenceActivation(activation, expected[index]) * factors[index];
    }
    auto* output = rig.reserve<float>(expected.size());
    rig.device().gate({rig.put(input), tokens, norm.onDevice, gate.onDevice, up.onDevice, activation, output});
    return worstRowError(rig.get(output, expected.size()), expected, rows);
}

double everyGateError(DeviceRig& rig, int tokens) {
    return std::max(
        {gateError(rig, tokens, Activation::GeluTanh, true), gateError(rig, tokens, Activation::GeluTanh, false),
         gateError(rig, tokens, Activation::Silu, false), gateError(rig, tokens, Activation::SquaredRelu, false)});
}

// With `spoilt`, one element of the last token's residual is infinite, which the guard must find.
double residualError(DeviceRig& rig, int tokens, bool postNormed, bool spoilt = false) {
    constexpr int width = 45;
    constexpr int columns = 72;
    constexpr int spoiltColumn = 41;
    const Floats input = rig.random(std::size_t{columns} * tokens);
    Floats before = rig.random(std::size_t{width} * tokens);
    if (spoilt) {
        before[before.size() - width + spoiltColumn] = INFINITY;
    }
    const TestLinear linear = rig.rowScaled(rig.linear(width, columns, BF16, false));
    const TestNorm postNorm = rig.norm(width, postNormed);
    const Step step = plainStep(rig, tokens);
    float* hidden = rig.put(before);
    rig.device().addProjection({step, Operation::FeedForward, testLayer, rig.put(input), linear.onDevice,
                                postNorm.onDevice, rig.reserve<float>(before.size()), hidden});
    if (spoilt) {
        requireFaults(rig, step, {{FaultKind::NonFinite, Operation::FeedForward, testLayer, tokens - 1, spoiltColumn}});
        return residualError(rig, tokens, postNormed);
    }
    requireFaults(rig, step);
    Floats expected = referenceNorm(referenceProject(input, {linear}), postNorm);
    std::ranges::transform(expected, before, expected.begin(), std::plus{});
    return worstRowError(rig.get(hidden, expected.size()), expected, width);
}

std::vector<WeightType> everyWeightType() {
    std::vector<WeightType> types(weightTypeCount);
    std::ranges::generate(types, [next = 0]() mutable { return static_cast<WeightType>(next++); });
    return types;
}

class ProductCheckList {
public:
    explicit ProductCheckList(const DeviceDescription& device) : device_(device) {}

    // The most tokens whose products a GPU computes with a matrix-vector kernel.
    int mostDecodedTokens(bool quantised) const {
        return quantised && device_.fastKernels[TensorProducts] ? gpu::maxQuantisedMatvecRows : gpu::maxMatvecRows;
    }

    void add(std::string name, std::function<double(DeviceRig&)> measure, bool quantised, int tokens, bool quick) {
        KernelCheck& check =
            checks.emplace_back(KernelCheck{std::move(name), floatTolerance, std::move(measure), quick});
        if (device_.id == "cpu") {
            check.allowed = quantised ? roundedInputTolerance : floatTolerance;
        } else if (device_.fastKernels[TensorProducts] && tokens > mostDecodedTokens(quantised)) {
            check.allowed = bfloatProductTolerance;
            check.suspects.set(TensorProducts).set(CublasProducts, !quantised && tokens > gpu::tensorTileRows);
        } else {
            check.suspects.set(QuantisedMatvec, quantised);
        }
    }

    void add(std::string name, const ProductCase& shape, bool quick = false) {
        const bool quantised = std::ranges::any_of(shape.types, isQuantised);
        // Rows of other widths are never multiplied on tensor cores.
        const int tokens = shape.columns % 8 == 0 ? std::ranges::max(shape.tokenCounts) : 1;
        add(std::move(name), [shape](DeviceRig& rig) { return productError(rig, shape); }, quantised, tokens, quick);
    }

    std::vector<KernelCheck> checks;

private:
    const DeviceDescription& device_;
};

// Adds checks of awkward shapes and fused operations, at a token count that has kernels of its own.
void addChecksAt(ProductCheckList& list, const char* use, int tokens) {
    using Norm = ProductCase::Norm;
    const bool prompt = tokens >= promptRows;
    const auto named = [use](const char* subject) { return fmt::format("{}, {}", subject, use); };
    list.add(named("odd widths"), {{F32, F16, BF16}, {tokens}, 23, 131, Norm::None}, prompt);
    list.add(named("wide BF16 rows"), {{BF16, BF16}, {tokens}, 17, fullLimits.columns});
    list.add(named("wide quantised rows"), {{Q8_0, Q4_K}, {tokens}, 17, fullLimits.columns});
    list.add(named("tall matrix"), {{Q4_0}, {tokens}, prompt ? 4109 : 523, 32});
    list.add(named("layer norm, bias and cap"), {{F16, Q5_0}, {tokens}, 19, 96, Norm::Layer, true, 0, 2});
    list.add(named("adapters"), {.types = {BF16, Q4_0, F32}, .tokenCounts = {tokens}, .adapterRank = 12});
    list.add(
        named("row scales"),
        {.types = {BF16, Q8_0, Q4_K}, .tokenCounts = {tokens}, .biased = true, .adapterRank = 4, .rowScaled = true});
    list.add(named("inputs past fp16"),
             {.types = {Q8_0, Q4_K, Q6_K, F16}, .tokenCounts = {tokens}, .norm = Norm::None, .inputDeviation = 1e9F});

    const auto add = [&](const char* subject, bool quick, std::function<double(DeviceRig&)> measure,
                         bool quantised = false) {
        list.add(named(subject), std::move(measure), quantised, tokens, quick);
    };
    add("SiLU gate", tokens == 1 || prompt,
        [=](DeviceRig& rig) { return gateError(rig, tokens, Activation::Silu, true); });
    add("other gates", false, [=](DeviceRig& rig) { return everyGateError(rig, tokens); });
    add(
        "quantised gate", false, [=](DeviceRig& rig) { return gateError(rig, tokens, Activation::Silu, true, Q4_K); },
        true);
    add("residual sum", tokens == 1, [=](DeviceRig& rig) { return residualError(rig, tokens, false); });
    add("post-norm", tokens == 1, [=](DeviceRig& rig) { return residualError(rig, tokens, true); });
    add("guard: non_finite", false, [=](DeviceRig& rig) { return residualError(rig, tokens, false, true); });
}

}  // namespace

std::vector<KernelCheck> productChecks(const DeviceDescription& device) {
    std::vector<WeightType> commonTypes = everyWeightType();
    std::erase_if(commonTypes, std::not_fn(gpu::isCommonQuantisation));

    ProductCheckList list(device);
    list.add("all weight types, one token", {everyWeightType(), {1}}, true);
    list.add("common quantised types, decoding", {commonTypes, {1, gpu::maxQuantisedMatvecRows}}, true);
    list.add("fused products, batch", {.types = {BF16, Q8_0, Q4_K}, .tokenCounts = {3}, .biased = true}, true);
    list.add("unquantised types, batch", {.types = {F32, F16, BF16}, .tokenCounts = {8}, .biased = true}, true);
    list.add("fused products, prompt", {.types = everyWeightType(), .tokenCounts = {promptRows}, .softCap = 2}, true);
    list.add("graph replay", {.types = {Q6_K}, .tokenCounts = {promptRows}, .inGraph = true}, true);
    list.add("BF16, long prompt", {{BF16, BF16}, {cublasRows}, 24, 64}, true);
    list.add("long prompt, unsplit",
             {.types = {Q4_K, Q6_K, BF16}, .tokenCounts = {cublasRows}, .columns = 512, .unsplit = true}, true);

    for (const WeightType type : everyWeightType()) {
        const int block = std::max(factsOf(type).blockWeights, 8);
        const int columns = (520 + block - 1) / block * block;  // an odd number of blocks
        list.add(fmt::format("{}, decoding", factsOf(type).name),
                 {{type}, {1, 3, list.mostDecodedTokens(isQuantised(type))}, 21, columns});
        list.add(fmt::format("{}, prompt", factsOf(type).name), {{type}, {promptRows}, 21, columns});
    }
    list.add("all weight types, in a graph",
             {.types = everyWeightType(), .tokenCounts = {promptRows}, .inGraph = true});

    list.add("all weight types, unsplit",
             {.types = everyWeightType(), .tokenCounts = {33}, .columns = 512, .unsplit = true});

    addChecksAt(list, "decoding", 1);
    addChecksAt(list, "pair", 2);
    addChecksAt(list, "batch", 5);
    addChecksAt(list, "prompt", promptRows);
    list.add("many tokens", {{BF16, Q8_0}, {33, fullLimits.tokens - 3}, 70, 160});
    list.add("many tokens, row scales",
             {.types = {BF16}, .tokenCounts = {cublasRows}, .biased = true, .rowScaled = true});
    list.add("many tokens, in a graph", {.types = {BF16}, .tokenCounts = {cublasRows}, .inGraph = true});
    return std::move(list.checks);
}

}  // namespace kvscope::selftest
