// `doctor`, `lab`, `replay`, `compare`, `selftest` and `env`.
#include "answer_notes.h"
#include "capture/bug_report.h"
#include "capture/capture_file.h"
#include "capture/environment.h"
#include "client.h"
#include "commands.h"
#include "console.h"
#include "error.h"
#include "files.h"
#include "platform/interrupt.h"
#include "protocol/json_lines.h"
#include "remote/remote_comparison.h"

#include <algorithm>

namespace kvscope {
namespace {

ExitCode doneIf(bool passed) {
    return passed ? ExitCode::Done : ExitCode::Fault;
}

std::string faultAndSummary(const std::optional<Fault>& fault, const std::string& summary) {
    return (fault ? describeInFull(*fault) + '\n' : "") + summary + '\n';
}

std::string doctorTable(const DoctorReport& report) {
    std::string table;
    for (const DoctorCheck& check : report.checks) {
        table += fmt::format("{:<8} {:<10} ", nameOf(check.status), check.name);
        for (const char character : check.message) {
            table += character == '\n' ? '\n' + std::string(20, ' ') : std::string(1, character);
        }
        table += '\n';
    }
    return table;
}

// If the model that the capture names cannot be opened, the Error names the capture too.
void loadModelOfCapture(Client& client, const Arguments& arguments, const Capture& capture,
                        const std::stop_token& stop) {
    bool wasOpened = false;
    try {
        client.load(arguments, loadForReplay(capture, arguments.model, arguments.engine), stop,
                    [&wasOpened](const ModelOpened& /*model*/) { wasOpened = true; });
    } catch (const Error& error) {
        if (wasOpened || !arguments.model.empty()) {
            throw;
        }
        throw Error("{} was made with {}, which cannot be opened; give its place with -m. {}", toUtf8(capture.file),
                    capture.model.name, error.what());
    }
}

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

// The tokenizer only helps to recognise padding, which raw logits do not need. One that cannot be read is left out.
void loadModelToCompare(Client& client, const Arguments& arguments, const std::stop_token& stop) {
    const ModelParts parts = arguments.tolerance ? ModelParts::Weights : ModelParts::Tokenizer;
    bool wasOpened = false;
    try {
        client.load(arguments, LoadModel{arguments.model, arguments.engine, parts}, stop,
                    [&wasOpened](const ModelOpened& /*model*/) { wasOpened = true; });
    } catch (const Error&) {
        if (wasOpened || arguments.tolerance) {
            throw;
        }
        client.load(arguments, ModelParts::Weights, stop);
    }
}

ExitCode compareRemote(const Arguments& arguments) {
    if (!arguments.prompt && !arguments.messagesFile && !arguments.tokens) {
        throw Error("The prompt is missing. Give one of --prompt, --messages and --tokens.");
    }
    const RequestBody request = requestOf(arguments);
    const bool isChat = std::holds_alternative<std::vector<Message>>(request.prompt);
    const InterruptScope interrupt;
    Client remote(arguments.remote);
    remote.load(arguments, LoadModel{arguments.remoteModel}, interrupt.token());
    Client local;
    local.load(arguments, isChat ? ModelParts::ChatTemplate : ModelParts::Tokenizer, interrupt.token());
    const auto runnerOf = [&interrupt](Client& client) {
        return [&interrupt, &client](Command command, const Client::Handler& onEvent) {
            client.run(std::move(command), interrupt.token(), onEvent);
        };
    };
    const RemoteComparison comparison =
        compareWithRemote(runnerOf(local), runnerOf(remote),
                          {request.prompt, request.options.maxTokens.value_or(defaultComparedTokens),
                           arguments.tolerance.value_or(defaultLogprobTolerance)});
    printResult(arguments.json ? remoteComparisonLine(comparison)
                               : faultAndSummary(comparison.fault, comparison.summary));
    return doneIf(!comparison.fault && !comparison.firstDivergence);
}

}  // namespace

ExitCode runDoctor(const Arguments& arguments) {
    const InterruptScope interrupt;
    const auto report = Client().resultOf<DoctorReport>(
        ExamineModel{arguments.model, arguments.engine, arguments.tokens}, interrupt.token());
    printResult(arguments.json ? doctorLine(report) : doctorTable(report));
    return doneIf(report.passed());
}

ExitCode runLab(const Arguments& arguments) {
    const LabScenario& scenario = labScenarioNamed(arguments.scenario);
    const InterruptScope interrupt;
    Client client;
    client.load(arguments, ModelParts::Tokenizer, interrupt.token());
    const auto result = client.resultOf<LabResult>(RunLab{std::string(scenario.name)}, interrupt.token());
    printResult(arguments.json ? labLine(result) : faultAndSummary(result.capture->fault, result.summary));
    if (arguments.captureFile) {
        writeCapture(*result.capture, *arguments.captureFile);
    } else {
        noteCapture(result.capture);
    }
    return doneIf(result.caught && result.recovered);
}

ExitCode runReplay(const Arguments& arguments) {
    const auto capture = std::make_shared<const Capture>(readCapture(arguments.replayFile));
    const InterruptScope interrupt;
    Client client;
    loadModelOfCapture(client, arguments, *capture, interrupt.token());
    const auto result = client.resultOf<ReplayResult>(ReplayCapture{capture}, interrupt.token());
    printResult(arguments.json ? replayLine(result) : faultAndSummary(result.fault, result.summary));
    return doneIf(!result.fault && !result.firstDivergence);
}

ExitCode runCompare(const Arguments& arguments) {
    if (!arguments.remote.url.empty()) {
        return compareRemote(arguments);
    }
    const InterruptScope interrupt;
    Client client;
    loadModelToCompare(client, arguments, interrupt.token());
    const auto comparison = client.resultOf<Comparison>(
        CompareLogits{*arguments.tokens, arguments.logitsFile, arguments.tolerance, arguments.precision},
        interrupt.token());
    printResult(arguments.json ? comparisonLine(comparison) : faultAndSummary(comparison.fault, comparison.summary));
    return doneIf(!comparison.fault && !comparison.firstDivergence);
}

ExitCode runEnv(const Arguments& /*arguments*/) {
    printResult(withoutHomePath(describeThisMachine()));
    return ExitCode::Done;
}

ExitCode runSelfTestCommand(const Arguments& arguments) {
    const InterruptScope interrupt;
    bool passed = true;
    Client().run(TestDevices{arguments.engine}, interrupt.token(),
                 Client::on<SelfTestReport>([&](const SelfTestReport& report) {
                     printResult(arguments.json ? selfTestLine(report) : selfTestTable(report));
                     passed = passed && report.passed();
                 }));
    return doneIf(passed);
}

}  // namespace kvscope
