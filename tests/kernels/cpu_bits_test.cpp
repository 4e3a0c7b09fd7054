// On the CPU, a token's result has the same bits alone as among other tokens, whatever the threads. The sizes here pass
// the ends of the tiles and pieces that the operations work in, which the tiny models do not reach.
#include "cpu/cpu_device.h"
#include "kernels/every_target.h"

#include <algorithm>
#include <functional>
#include <vector>

using namespace kvscope;
using namespace kvscope::test;

namespace {

constexpr int textTokens = 40;
constexpr int textBlocks = 3;
constexpr int expertCount = 5;
constexpr int routesEach = 2;
constexpr WorkLimits bitsLimits{.tokens = textTokens,
                                .sequences = 1,
                                .columns = 512,
                                .heads = 1,
                                .headDim = 2,
                                .vocabulary = 1,
                                .contextTokens = textTokens,
                                .experts = expertCount,
                                .routesPerToken = routesEach,
                                .expertWidth = 256,
                                .expertColumns = 512};

// Runs a step whose first token is token `first` of the text.
using RunStep = std::function<void(Device&, const Step&, const LayerState&, int first, Columns output)>;

// Returns the results of the whole text. Every block that a step touches gets a new state slot.
Floats resultsInChunks(const RunStep& run, int width, std::int64_t stateFloats, int chunkTokens, int threads) {
    const auto device = makeCpuDevice(threads);
    device->prepare(bitsLimits);
    DeviceRig rig(*device);
    const Columns output{rig.reserve<float>(static_cast<std::size_t>(textTokens) * width), width};
    std::vector<PageEntry> slots;
    PageReference latest;
    for (int first = 0; first < textTokens; first += chunkTokens) {
        const int count = std::min(chunkTokens, textTokens - first);
        StepPlan plan;
        StepSequence& sequence = plan.add(first, count);
        sequence.state = latest;
        std::vector<PageReference> table(textBlocks);
        for (int block = first / pageTokens; block * pageTokens < first + count; ++block) {
            latest = table[block] = {static_cast<int>(slots.size()), 1};
            slots.push_back({rig.put(std::vector<std::byte>(statePartBytes(stateFloats))), 1});
        }
        sequence.slotLimit = textBlocks * pageTokens;
        sequence.tableBlocks = textBlocks;
        sequence.tables = rig.put(table);
        run(*device, rig.step(plan), {slots.data(), static_cast<int>(slots.size())}, first, {output.of(first), width});
    }
    return rig.get(output.data, static_cast<std::size_t>(textTokens) * width);
}

void verifySameBits(const RunStep& run, int width, std::int64_t stateFloats) {
    onEveryTarget([&] {
        const Floats whole = resultsInChunks(run, width, stateFloats, textTokens, 1);
        QVERIFY(std::ranges::count(whole, 0.0F) < width);
        QVERIFY(resultsInChunks(run, width, stateFloats, 1, 2) == whole);
        QVERIFY(resultsInChunks(run, width, stateFloats, 2, 1) == whole);
        QVERIFY(resultsInChunks(run, width, stateFloats, 19, 3) == whole);
    });
}

Columns randomText(Rig& rig, int width) {
    return {rig.put(rig.random(static_cast<std::size_t>(textTokens) * width)), width};
}

ExpertLinears randomExperts(Rig& rig, int rows, int columns, WeightType type) {
    std::vector<const void*> matrices(expertCount);
    std::ranges::generate(matrices, [&] { return rig.linear(rows, columns, type, false).onDevice.weight.data; });
    const float* numbers = rig.put(rig.random(static_cast<std::size_t>(expertCount) * rows));
    return {{nullptr, type, rows, columns}, rig.put(matrices), numbers, isQuantised(type) ? numbers : nullptr};
}

}  // namespace

class CpuBitsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase_data() {
        QTest::addColumn<int>("backendIndex");
        QTest::newRow("cpu") << static_cast<int>(Backend::Cpu);
    }

    // Each number of tokens up to two full tiles is cut into tiles in its own way.
    void aDenseProductIgnoresHowManyTokensShareIt() {
        constexpr int rows = 131;
        constexpr int columns = 107;
        Rig rig(Backend::Cpu);
        const Columns text = randomText(rig, columns);
        const TestLinear linear = rig.linear(rows, columns, WeightType::BF16, true);
        const auto run = [&](Device& device, const Step& step, const LayerState&, int first, Columns output) {
            device.project({text.of(first), step.tokenCount, {}, {linear.onDevice}, output.data});
        };
        onEveryTarget([&] {
            const Floats whole = resultsInChunks(run, rows, 0, textTokens, 1);
            QVERIFY(std::ranges::count(whole, 0.0F) < rows);
            for (int tokens = 1; tokens <= 13; ++tokens) {
                QVERIFY(resultsInChunks(run, rows, 0, tokens, 1) == whole);
            }
        });
    }

    void aConvolutionIgnoresChunksAndThreads() {
        constexpr int channels = 1101;
        constexpr int taps = 4;
        Rig rig(Backend::Cpu);
        const Columns text = randomText(rig, 2 * channels);
        const float* weights = rig.put(rig.random(std::size_t{taps} * channels));
        const auto run = [&](Device& device, const Step& step, const LayerState& state, int first, Columns output) {
            const Columns input{text.of(first), text.stride};
            device.convolve({.step = step,
                             .state = state,
                             .channels = channels,
                             .taps = taps,
                             .weights = weights,
                             .appliesSilu = true,
                             .input = input,
                             .inputGate = input.from(channels),
                             .ownWeights = input,
                             .heads = 3,
                             .output = output});
        };
        verifySameBits(run, channels, std::int64_t{taps - 1} * channels);
    }

    void aRecurrenceIgnoresChunksAndThreads() {
        constexpr int heads = 4;
        constexpr int keyDim = 37;
        constexpr int valueDim = 71;
        Rig rig(Backend::Cpu);
        const Columns text = randomText(rig, 500);
        const float* rates = rig.put(Floats{-0.01F, -0.1F, -0.5F, -2});
        for (const RecurrenceRule rule : {RecurrenceRule::GatedDelta, RecurrenceRule::Mamba2}) {
            const auto run = [&](Device& device, const Step& step, const LayerState& state, int first, Columns output) {
                const Columns input{text.of(first), text.stride};
                device.recur({.step = step,
                              .state = state,
                              .rule = rule,
                              .heads = heads,
                              .keyHeads = 2,
                              .keyDim = keyDim,
                              .valueDim = valueDim,
                              .queries = input,
                              .keys = input.from(100),
                              .values = input.from(200),
                              .stepSizes = input.from(490),
                              .strengths = input.from(495),
                              .stepBias = rates,
                              .decayRates = rates,
                              .skip = rates,
                              .output = output.data});
            };
            verifySameBits(run, heads * valueDim, std::int64_t{heads} * keyDim * valueDim);
        }
    }

    // One expert has every token, one has a single token, and one has none.
    void anExpertIgnoresItsOtherTokens() {
        using enum WeightType;
        constexpr int columns = 512;
        Rig rig(Backend::Cpu);
        const Columns text = randomText(rig, columns);
        std::vector<RoutedExpert> routes;
        for (int token = 0; token < textTokens; ++token) {
            routes.push_back({3, 0.7F});
            routes.push_back({token == 7 ? 4 : token % 2, 0.3F});
        }
        for (const std::vector<WeightType>& types : {std::vector{Q4_K, Q4_K, Q6_K}, {Q8_0, BF16, F16}}) {
            const int width = isQuantised(types[2]) ? 256 : 75;
            ExpertsArguments arguments{.experts = expertCount,
                                       .chosen = routesEach,
                                       .gate = randomExperts(rig, width, columns, types[0]),
                                       .up = randomExperts(rig, width, columns, types[1]),
                                       .down = randomExperts(rig, columns, width, types[2])};
            const auto run = [&](Device& device, const Step& step, const LayerState&, int first, Columns output) {
                arguments.step = step;
                arguments.routes = &routes[static_cast<std::size_t>(first) * routesEach];
                arguments.input = text.of(first);
                arguments.output = output.data;
                device.runExperts(arguments);
            };
            verifySameBits(run, columns, 0);
        }
    }
};

QTEST_APPLESS_MAIN(CpuBitsTest)
#include "cpu_bits_test.moc"
