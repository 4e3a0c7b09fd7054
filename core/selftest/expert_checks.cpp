// Choosing experts, running them, and the guard on their ids.
#include "selftest/kernel_checks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace kvscope::selftest {
namespace {

double routeError(DeviceRig& rig, const Routing& routing, bool isBiased) {
    constexpr int tokens = 5;
    const int stride = routing.experts + 1;
    Floats logits = rig.random(std::size_t{tokens} * stride, 1.5F);
    std::fill_n(logits.begin(), stride, 0.25F);  // in the first row, all tie
    const Floats bias = isBiased ? rig.random(routing.experts, 0.2F) : Floats(routing.experts);
    const Floats scales = isBiased ? rig.random(routing.experts) : Floats(routing.experts, 1);
    auto* output = rig.reserve<RoutedExpert>(std::size_t{tokens} * routing.chosen);
    rig.device().route({tokens,
                        {rig.put(logits), stride},
                        routing,
                        isBiased ? rig.put(bias) : nullptr,
                        isBiased ? rig.put(scales) : nullptr,
                        output});

    Floats actual;
    Floats expected;
    for (int token = 0; token < tokens; ++token) {
        Floats row = rowsOf(logits, stride, token, 1);
        row.pop_back();
        std::vector<double> scores = referenceSoftmax(row);
        for (int id = 0; id < routing.experts; ++id) {
            if (routing.scoring == ExpertScoring::Sigmoid) {
                scores[id] = referenceActivation(Activation::Sigmoid, row[id]);
            }
            row[id] = static_cast<float>(scores[id] + bias[id]);
        }
        std::vector<int> ids = sortedIds(row);
        ids.resize(routing.chosen);
        double total = routing.epsilon;
        for (const int id : ids) {
            total += scores[id];
        }
        const auto routes = rig.get(output + std::ptrdiff_t{token} * routing.chosen, routing.chosen);
        if (!std::ranges::equal(routes, ids, {}, &RoutedExpert::id)) {
            throw Mismatch(fmt::format("token {} was routed to other experts than the best", token));
        }
        for (const RoutedExpert& route : routes) {
            actual.push_back(route.weight);
            expected.push_back(static_cast<float>(scores[route.id] / (routing.renormalises ? total : 1) *
                                                  routing.scale * scales[route.id]));
        }
    }
    return worstRowError(actual, expected, routing.chosen);
}

double damagedRouteError(DeviceRig& rig) {
    for (const ExpertScoring scoring : {ExpertScoring::Softmax, ExpertScoring::Sigmoid}) {
        const Routing routing{.experts = 6, .chosen = 4, .scoring = scoring};
        auto* output = rig.reserve<RoutedExpert>(routing.chosen);
        rig.device().route(
            {1, {rig.put(Floats{NAN, NAN, INFINITY, NAN, -INFINITY, NAN}), 6}, routing, nullptr, nullptr, output});
        std::set<int> ids;
        for (const RoutedExpert& route : rig.get(output, routing.chosen)) {
            ids.insert(route.id);
        }
        if (std::ssize(ids) != routing.chosen || *ids.begin() < 0 || *ids.rbegin() >= routing.experts) {
            throw Mismatch("logits that are not finite gave experts that repeat or do not exist");
        }
    }
    return 0;
}

double referenceGating(const Gating& gating, double gate, double up) {
    const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
    if (gating.kind == Gating::Kind::Clamped) {
        const double held = std::min<double>(gate, gating.gateLimit);
        return held * sigmoid(gating.sharpness * held) * (std::clamp<double>(up, -gating.upLimit, gating.upLimit) + 1);
    }
    if (gating.kind == Gating::Kind::Capped) {
        return referenceSoftCap(gate, gating.gateLimit) * sigmoid(gate) * referenceSoftCap(up, gating.upLimit);
    }
    return referenceActivation(gating.activation, gate) * up;
}

struct ExpertsCase {
    WeightType type = WeightType::BF16;
    int tokens = 1;
    int columns = 40;
    int width = 24;
    Gating gating;
    bool gated = true;
    bool biasedAndScaled = false;
    bool isSpoilt = false;  // the last token's first expert does not exist
};

constexpr int testExperts = 5;
constexpr int testRoutes = 3;

// One projection of every expert, on the device and for the reference.
struct TestExperts {
    TestExperts(DeviceRig& rig, const ExpertsCase& trial, int rows, int columns) {
        std::vector<const void*> matrices;
        Floats bias;
        Floats scales;
        for (int expert = 0; expert < testExperts; ++expert) {
            TestLinear linear = rig.linear(rows, columns, trial.type, trial.biasedAndScaled);
            each.push_back(trial.biasedAndScaled ? rig.rowScaled(std::move(linear)) : std::move(linear));
            matrices.push_back(each.back().onDevice.weight.data);
            std::ranges::copy(each.back().bias, std::back_inserter(bias));
            std::ranges::copy(each.back().rowScales, std::back_inserter(scales));
        }
        onDevice = {{nullptr, trial.type, rows, columns},
                    rig.put(matrices),
                    bias.empty() ? nullptr : rig.put(bias),
                    scales.empty() ? nullptr : rig.put(scales)};
    }

    std::vector<TestLinear> each;
    ExpertLinears onDevice;
};

double expertsError(DeviceRig& rig, const ExpertsCase& trial) {
    const TestExperts gate(rig, trial, trial.width, trial.columns);
    const TestExperts up(rig, trial, trial.width, trial.columns);
    const TestExperts down(rig, trial, trial.columns, trial.width);
    const Floats input = rig.random(static_cast<std::size_t>(trial.tokens) * trial.columns);
    std::vector<RoutedExpert> routes;
    Floats expected(input.size());
    for (int token = 0; token < trial.tokens; ++token) {
        const Floats row = rowsOf(input, trial.columns, token, 1);
        // Every token has expert 1, and none has expert 0.
        for (const int id : {2 + token % 3, 1, 2 + (token + 1) % 3}) {
            routes.push_back({id, 0.6F + rig.random(1, 0.2F).front()});
            if (trial.isSpoilt &&
                routes.size() + testRoutes - 1 == static_cast<std::size_t>(trial.tokens) * testRoutes) {
                routes.back().id = testExperts;
                continue;
            }
            Floats inner = referenceProject(row, {gate.each[id]});
            const Floats factors = trial.gated ? referenceProject(row, {up.each[id]}) : Floats(inner.size(), 1);
            for (std::size_t index = 0; index < inner.size(); ++index) {
                inner[index] = static_cast<float>(referenceGating(trial.gating, inner[index], factors[index]));
            }
            for (int at = token * trial.columns; const float value : referenceProject(inner, {down.each[id]})) {
                expected[at++] += routes.back().weight * value;
            }
        }
    }
    const Step step = plainStep(rig, trial.tokens);
    auto* output = rig.put(Floats(expected.size(), NAN));
    rig.device().runExperts({step, testLayer, testExperts, testRoutes, rig.put(routes), rig.put(input), gate.onDevice,
                             trial.gated ? up.onDevice : ExpertLinears{}, down.onDevice, trial.gating, output});
    const FaultSite refused{
        FaultKind::ExpertOutOfRange, Operation::Experts, testLayer, trial.tokens - 1, testExperts, testExperts};
    requireFaults(rig, step, {trial.isSpoilt ? refused : FaultSite{}});
    return worstRowError(rig.get(output, expected.size()), expected, trial.columns);
}

// An expert is three products in a row, and each may round its input.
KernelCheck expertsCheck(const DeviceDescription& device, const std::string& name, const ExpertsCase& trial,
                         bool quick) {
    KernelCheck check{name, floatTolerance, [trial](DeviceRig& rig) { return expertsError(rig, trial); }, quick};
    if (device.id == "cpu") {
        check.allowed = isQuantised(trial.type) ? 2 * roundedInputTolerance : floatTolerance;
    } else if (device.fastKernels[TensorProducts] && trial.tokens > 8) {  // fewer are multiplied one by one, in fp32
        check.allowed = 2 * bfloatProductTolerance;
        check.suspects.set(TensorProducts);
    } else {
        check.suspects.set(QuantisedMatvec, isQuantised(trial.type));
    }
    return check;
}

}  // namespace

std::vector<KernelCheck> expertChecks(const DeviceDescription& device) {
    const auto routeCheck = [](const char* name, const Routing& routing, bool isBiased, bool quick = false) {
        return KernelCheck{name, floatTolerance, [=](DeviceRig& rig) { return routeError(rig, routing, isBiased); },
                           quick};
    };
    std::vector<KernelCheck> checks{
        routeCheck("routing, softmax", {.experts = 37, .chosen = 4}, false, true),
        routeCheck("routing, sigmoid with a bias", {128, 8, ExpertScoring::Sigmoid, true, 0.1F, 2.5F}, true),
        routeCheck("routing, the most experts",
                   {.experts = maxExperts, .chosen = maxRoutesPerToken, .renormalises = false}, false),
        {"routing, logits that are not finite", exactTolerance, damagedRouteError},
    };
    using enum WeightType;
    for (const int tokens : {1, 3, 40}) {
        const auto add = [&](const char* subject, ExpertsCase trial, bool quick = false) {
            trial.tokens = tokens;
            const char* use = tokens == 1 ? "decoding" : tokens == 3 ? "batch" : "prompt";
            checks.push_back(expertsCheck(device, fmt::format("{}, {}", subject, use), trial, quick && tokens != 3));
        };
        add("experts", {}, true);
        add("quantised experts, clamped",
            {.type = Q4_0,
             .columns = 64,
             .width = 32,
             .gating = {Gating::Kind::Clamped, Activation::Silu, 1, 1.2F, 1.702F},
             .biasedAndScaled = true},
            true);
        add("wide experts, capped",
            {.type = Q4_K, .columns = 256, .width = 256, .gating = {Gating::Kind::Capped, Activation::Silu, 1, 2}});
        add("odd experts without a gate", {.type = F32,
                                           .columns = 37,
                                           .width = 19,
                                           .gating = {.activation = Activation::SquaredRelu},
                                           .gated = false});
        add("guard: expert_out_of_range", {.gating = {.activation = Activation::GeluTanh}, .isSpoilt = true});
    }
    return checks;
}

}  // namespace kvscope::selftest
