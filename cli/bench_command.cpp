#include "answer_notes.h"
#include "commands.h"
#include "console.h"
#include "error.h"
#include "files.h"
#include "model/synthetic.h"
#include "platform/interrupt.h"
#include "protocol/json_lines.h"

#include <algorithm>
#include <ranges>

namespace kvscope {
namespace {

// Pairs the first depth with every number of sequences, and each further depth with the first number of sequences.
std::vector<BenchmarkPlan> plansOf(const BenchArguments& bench) {
    std::vector<BenchmarkPlan> plans;
    const auto add = [&](int depthTokens, int sequences) -> BenchmarkPlan& {
        BenchmarkPlan& plan = plans.emplace_back(bench.plan);
        plan.depthTokens = depthTokens;
        plan.sequences = sequences;
        return plan;
    };
    add(bench.depths[0], bench.sequenceCounts[0]);
    for (const int sequences : bench.sequenceCounts | std::views::drop(1)) {
        add(bench.depths[0], sequences).promptTokens = 0;  // the first plan has timed this prompt
    }
    for (const int depthTokens : bench.depths | std::views::drop(1)) {
        add(depthTokens, bench.sequenceCounts[0]);
    }
    return plans;
}

std::string kernelTable(const std::vector<KernelTime>& kernels) {
    double totalSeconds = 0;
    for (const KernelTime& kernel : kernels) {
        totalSeconds += kernel.seconds;
    }
    std::string table;
    for (const KernelTime& kernel : kernels) {
        table += fmt::format("  {:<32} {:7} launches {:10.3f} ms {:5.1f}%\n", kernel.name, kernel.launches,
                             kernel.seconds * 1e3, totalSeconds > 0 ? 100 * kernel.seconds / totalSeconds : 0);
    }
    return table;
}

std::string benchmarkTable(const ModelSummary& model, const BenchmarkPlan& plan, const BenchmarkResult& result) {
    std::string table =
        fmt::format("{} on {} ({}), at depth {}{}\n", model.name, model.deviceName, model.deviceDetail,
                    plan.depthTokens, plan.sequences > 1 ? fmt::format(", with {} sequences", plan.sequences) : "");
    if (result.prefillTokensPerSecond) {
        table +=
            fmt::format("prompt {:6} tokens {:9.1f} tokens/s\n", plan.promptTokens, *result.prefillTokensPerSecond);
        table += kernelTable(result.prefillKernels);
    }
    if (result.decodeTokensPerSecond) {
        table += fmt::format("decode {:6} tokens {:9.1f} tokens/s, reading {:.1f} of {:.1f} GB/s\n", plan.decodeTokens,
                             *result.decodeTokensPerSecond, *result.decodeGigabytesPerSecond,
                             result.memoryGigabytesPerSecond);
        table += kernelTable(result.decodeKernels);
    }
    return table;
}

void saveSyntheticModel(const BenchArguments& bench, const std::stop_token& stop) {
    if (bench.configFile) {
        writeAtomically(*bench.configFile, syntheticModelConfig(*bench.syntheticModel));
    }
    if (bench.ggufFile) {
        writeSyntheticGguf(makeSyntheticModel(*bench.syntheticModel, {bench.weightMix, true}), *bench.ggufFile, stop);
    }
}

LoadModel loadForBenchmarks(const Arguments& arguments, std::span<const BenchmarkPlan> plans) {
    LoadModel load{arguments.bench.syntheticModel.value_or(arguments.model), arguments.engine, ModelParts::Tokenizer};
    if (arguments.bench.syntheticModel) {
        const bool staysOnGpu = arguments.engine.split.empty() && arguments.engine.device.starts_with("cuda");
        load.synthetic = {.mix = arguments.bench.weightMix, .sharesMatrices = staysOnGpu};
    }
    for (const BenchmarkPlan& plan : plans) {
        load.preferredContextTokens = std::max(load.preferredContextTokens, contextTokensFor(plan));
        load.options.parallel = std::max(load.options.parallel, plan.sequences);
    }
    return load;
}

}  // namespace

ExitCode runBench(const Arguments& arguments) {
    const BenchArguments& bench = arguments.bench;
    if (arguments.model.empty() && !bench.syntheticModel) {
        throw Error("The model is missing. Give -m MODEL, or --synthetic with one of {}.", syntheticModelNames());
    }
    const InterruptScope interrupt;
    if (bench.configFile || bench.ggufFile) {
        saveSyntheticModel(bench, interrupt.token());
        return ExitCode::Done;
    }
    const std::vector<BenchmarkPlan> plans = plansOf(bench);
    Client client;
    client.load(arguments, loadForBenchmarks(arguments, plans), interrupt.token());
    for (const BenchmarkPlan& plan : plans) {
        const auto result = client.resultOf<BenchmarkResult>(plan, interrupt.token());
        if (result.fault) {
            return reportFault(*result.fault);
        }
        printResult((arguments.json ? benchmarkLine : benchmarkTable)(client.model(), plan, result));
    }
    return ExitCode::Done;
}

}  // namespace kvscope
