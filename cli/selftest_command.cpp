// `selftest`.
#include "capture/environment.h"
#include "client.h"
#include "commands.h"
#include "console.h"
#include "platform/interrupt.h"
#include "protocol/json_lines.h"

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

}  // namespace

ExitCode runSelfTestCommand(const Arguments& arguments) {
    const InterruptScope interrupt;
    bool passed = true;
    Client().run(TestDevices{arguments.engine}, interrupt.token(),
                 Client::on<SelfTestReport>([&](const SelfTestReport& report) {
                     printResult(arguments.json ? selfTestLine(report) : selfTestTable(report));
                     passed = passed && report.passed();
                 }));
    return passed ? ExitCode::Done : ExitCode::Fault;
}

}  // namespace kvscope
