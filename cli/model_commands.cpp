// `logits` and `pull`.
#include "answer_notes.h"
#include "commands.h"
#include "console.h"
#include "files.h"
#include "hub/hub.h"
#include "platform/interrupt.h"

namespace kvscope {

ExitCode runLogits(const Arguments& arguments) {
    const InterruptScope interrupt;
    Client client;
    client.load(arguments, ModelParts::Weights, interrupt.token());
    const auto faulty =
        client.resultOf<SharedCapture>(WriteLogits{*arguments.tokens, arguments.outputFile}, interrupt.token());
    if (faulty) {
        reportFault(*faulty->fault);
        noteCapture(faulty);
    }
    return faulty ? ExitCode::Fault : ExitCode::Done;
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
