// `doctor`, `lab`, `replay`, `compare` and `env`.
#include "capture/bug_report.h"
#include "capture/capture_file.h"
#include "capture/environment.h"
#include "commands.h"
#include "console.h"
#include "diagnose/compare.h"
#include "diagnose/doctor.h"
#include "diagnose/lab.h"
#include "diagnose/mistakes.h"
#include "diagnose/replay.h"
#include "engine_io.h"
#include "error.h"
#include "files.h"
#include "platform/interrupt.h"
#include "protocol/json_lines.h"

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

// Names the capture if the model that it names is what cannot be opened.
Model openModelOfCapture(Arguments arguments, const Capture& capture, const std::stop_token& stop) {
    if (!arguments.model.empty()) {
        return openModelOf(arguments, ModelParts::Tokenizer, stop);
    }
    arguments.model = capture.model.source;
    if (arguments.engine.adapter.empty()) {
        arguments.engine.adapter = capture.model.adapterSource;
    }
    try {
        return openModelOf(arguments, ModelParts::Tokenizer, stop);
    } catch (const Error& error) {
        throw Error("{} was made with {}, which cannot be opened; give its place with -m. {}", toUtf8(capture.file),
                    capture.model.name, error.what());
    }
}

}  // namespace

ExitCode runDoctor(const Arguments& arguments) {
    const InterruptScope interrupt;
    ProgressBar bar;
    const DoctorReport report =
        examineModel({arguments.model, arguments.engine, arguments.tokens}, nullptr, bar.callback(), interrupt.token());
    bar.clear();
    printResult(arguments.json ? doctorLine(report) : doctorTable(report));
    return doneIf(report.passed());
}

ExitCode runLab(const Arguments& arguments) {
    const LabScenario& scenario = labScenarioNamed(arguments.scenario);
    const InterruptScope interrupt;
    const auto engine = startEngine(openModelOf(arguments, ModelParts::Tokenizer, interrupt.token()), arguments.engine,
                                    interrupt.token());
    const LabResult result = runLab(*engine, scenario.name, interrupt.token());
    printResult(arguments.json ? labLine(result) : faultAndSummary(result.capture->fault, result.summary));
    if (arguments.captureFile) {
        writeCapture(*result.capture, *arguments.captureFile);
    } else {
        noteCapture(result.capture);
    }
    return doneIf(result.caught && result.recovered);
}

ExitCode runReplay(const Arguments& arguments) {
    const Capture capture = readCapture(arguments.replayFile);
    const InterruptScope interrupt;
    Model model = openModelOfCapture(arguments, capture, interrupt.token());
    const EngineOptions options = optionsForReplay(capture, model, arguments.engine);
    const auto engine = startEngine(std::move(model), options, interrupt.token());
    const ReplayResult result = replay(*engine, capture, interrupt.token());
    printResult(arguments.json ? replayLine(result) : faultAndSummary(result.fault, result.summary));
    return doneIf(!result.fault && !result.firstDivergence);
}

ExitCode runCompare(const Arguments& arguments) {
    const InterruptScope interrupt;
    const auto engine = startEngine(openModelOf(arguments, ModelParts::Weights, interrupt.token()), arguments.engine,
                                    interrupt.token());
    const Comparison comparison =
        compareLogits(*engine, *arguments.tokens, arguments.logitsFile, arguments.tolerance, interrupt.token());
    printResult(arguments.json ? comparisonLine(comparison) : faultAndSummary(comparison.fault, comparison.summary));
    return doneIf(!comparison.fault && !comparison.firstDivergence);
}

ExitCode runEnv(const Arguments& /*arguments*/) {
    printResult(withoutHomePath(describeThisMachine()));
    return ExitCode::Done;
}

}  // namespace kvscope
