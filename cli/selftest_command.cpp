// `selftest`.
#include "capture/environment.h"
#include "commands.h"
#include "console.h"
#include "cpu/cpu_device.h"
#include "cuda/cuda_device.h"
#include "cuda/gpu_presence.h"
#include "diagnose/selftest.h"
#include "platform/interrupt.h"
#include "protocol/json_lines.h"
#include "selftest/gpu_verdicts.h"

#include <algorithm>

namespace kvscope {
namespace {

std::string selfTestTable(const SelfTestReport& report) {
    const auto row = [](std::string_view check, std::string_view error, std::string_view allowed,
                        std::string_view result) {
        return fmt::format("{:<38} {:>11} {:>8}  {}\n", check, error, allowed, result);
    };
    const auto figure = [](double error) { return error == 0 ? "0" : fmt::format("{:.1e}", error); };
    const DeviceDescription& device = report.device;
    std::string table = fmt::format("Device: {}, {} ({})\n{}\n", device.id, device.name, device.detail,
                                    describe(currentEnvironment())) +
                        row("check", "worst error", "allowed", "result");
    for (const SelfTestCheck& check : report.checks) {
        const std::string failed = check.mismatch.empty() ? "FAILED" : "FAILED: " + check.mismatch;
        table += row(check.name, figure(check.error), figure(check.allowed), check.passed() ? "ok" : failed);
    }
    table += fmt::format("\n{} of {} checks passed on {}.\n",
                         std::ranges::count_if(report.checks, &SelfTestCheck::passed), report.checks.size(), device.id);
    if (report.faultyKernels.any()) {
        table += fmt::format("Every check passes without {}, so this GPU is used that way from now on.\n",
                             nameOf(report.faultyKernels));
    }
    if (report.failure) {
        table +=
            fmt::format("FAILED: {} cut the test short. {}\n", nameOf(report.failure->kind), report.failure->what());
    }
    return table;
}

bool testAndReport(std::unique_ptr<Device> device, const Arguments& arguments, const std::stop_token& stop) {
    ProgressBar bar;
    const SelfTestReport report = runSelfTest(std::move(device), arguments.engine, bar.callback(), stop);
    bar.clear();
    try {
        if (report.device.id != "cpu") {
            rememberVerdict(report);
        }
    } catch (const Error& error) {
        printNote(fmt::format("--device auto will not know of this result. {}", error.what()));
    }
    printResult(arguments.json ? selfTestLine(report) : selfTestTable(report));
    return report.passed();
}

std::unique_ptr<Device> startNamedDevice(const EngineOptions& options) {
    const std::optional<int> ordinal = gpuOrdinalOf(options.device);
    try {
        return ordinal ? makeCudaDevice(*ordinal, options.cublasFolder) : makeCpuDevice(options.threads);
    } catch (const Error& error) {
        throw Error("--device {} cannot be used. {}", options.device, error.what());
    }
}

// Every GPU that starts, or else the CPU.
bool testWhatAutoWouldUse(const Arguments& arguments, const std::stop_token& stop) {
    std::vector<GpuListing> gpus = listGpus();
    if (gpus.empty() && hasNvidiaGpu()) {
        gpus.emplace_back();  // starting the one that cannot be used says why
    }
    std::optional<bool> passed;
    for (const GpuListing& listing : gpus) {
        std::unique_ptr<Device> gpu;
        try {
            gpu = makeCudaDevice(listing.ordinal, arguments.engine.cublasFolder);
        } catch (const Error& error) {
            printNote(fmt::format("cuda:{} is not tested. {}", listing.ordinal, error.what()));
            continue;
        }
        passed = testAndReport(std::move(gpu), arguments, stop) && passed.value_or(true);
    }
    return passed ? *passed : testAndReport(makeCpuDevice(arguments.engine.threads), arguments, stop);
}

}  // namespace

ExitCode runSelfTestCommand(const Arguments& arguments) {
    const InterruptScope interrupt;
    const bool passed = arguments.engine.device == "auto"
                            ? testWhatAutoWouldUse(arguments, interrupt.token())
                            : testAndReport(startNamedDevice(arguments.engine), arguments, interrupt.token());
    return passed ? ExitCode::Done : ExitCode::Fault;
}

}  // namespace kvscope
