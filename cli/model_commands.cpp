// `logits` and `pull`.
#include "commands.h"
#include "console.h"
#include "diagnose/npy.h"
#include "engine_io.h"
#include "hub/hub.h"
#include "platform/interrupt.h"

namespace kvscope {

ExitCode runLogits(const Arguments& arguments) {
    const std::vector<TokenId>& tokens = *arguments.tokens;
    const InterruptScope interrupt;
    Model model = openModelOf(arguments, ModelParts::Weights, interrupt.token());
    NpyWriter file(arguments.outputFile, tokens.size(), model.spec.vocabulary);
    const auto engine = startEngine(std::move(model), arguments.engine, interrupt.token());
    const auto onRows = [&file](std::span<const float> rows) { file.append(rows); };
    const std::string device = engine->summary().deviceId;
    const SharedCapture faulty = engine->computeLogits(tokens, onRows, interrupt.token());
    if (engine->summary().deviceId != device) {
        noteFallback(*engine);
    }
    if (faulty) {
        reportFault(*faulty->fault);
        noteCapture(faulty);
        return ExitCode::Fault;
    }
    file.finish();
    return ExitCode::Done;
}

ExitCode runPull(const Arguments& arguments) {
    const InterruptScope interrupt;
    ProgressBar bar;
    const std::filesystem::path folder = pullModel(arguments.model, bar.callback(), interrupt.token());
    bar.clear();
    printResult(toUtf8(folder) + '\n');
    return ExitCode::Done;
}

}  // namespace kvscope
