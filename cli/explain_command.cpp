// `explain`: says whether a recorded script was right, and otherwise where and why it went wrong.
#include "capture/script_run_reader.h"
#include "client.h"
#include "commands.h"
#include "error.h"
#include "files.h"
#include "platform/interrupt.h"
#include "protocol/explanation.h"
#include "protocol/json_values.h"

namespace kvscope {
namespace {

std::string explanationLine(const Explanation& explanation, const ScriptRun& run) {
    const std::optional<Diagnosis>& diagnosis = explanation.diagnosis;
    const RunPlace* place = diagnosis && diagnosis->place ? &*diagnosis->place : nullptr;
    const RunPlace firstCall;  // a script that failed before it is placed at the call that it was about to make
    const auto part = [&](int RunPlace::* field) {
        return diagnosis ? OrderedJson((place != nullptr ? *place : firstCall).*field) : OrderedJson();
    };
    return toLine({{"cause", diagnosis ? OrderedJson(nameOf(diagnosis->cause)) : OrderedJson()},
                   {"reproduced", diagnosis && diagnosis->isReproduced},
                   {"call", part(&RunPlace::call)},
                   {"row", part(&RunPlace::row)},
                   {"position", part(&RunPlace::position)},
                   {"message", diagnosis ? diagnosis->message : explanation.summary},
                   {"remedy", diagnosis ? OrderedJson(diagnosis->remedy) : OrderedJson()},
                   {"column", part(&RunPlace::column)},
                   {"layer", orNull(diagnosis ? diagnosis->layer : std::nullopt)},
                   {"line", place != nullptr ? OrderedJson(run.calls[place->call]->line) : OrderedJson()},
                   {"calls", explanation.calls},
                   {"compared", explanation.compared.size()},
                   {"notes", explanation.notes}});
}

std::string explanationText(const Explanation& explanation, const ScriptRun& run) {
    std::string text;
    if (const std::optional<Diagnosis>& diagnosis = explanation.diagnosis) {
        text = nameOf(diagnosis->cause);
        if (const std::optional<RunPlace>& place = diagnosis->place) {
            const std::string& line = run.calls[place->call]->line;
            text += fmt::format(" at {}{}", describe(*place), line.empty() ? "" : " (" + line + ")");
        }
        text += fmt::format("\n{}\n", diagnosis->message);
        if (diagnosis->isReproduced) {
            text += "Reproduced: the same mistake has the same outcome in KVScope.\n";
        }
        text += fmt::format("Remedy: {}\n", diagnosis->remedy);
    } else {
        text = explanation.summary + '\n';
    }
    for (const std::string& note : explanation.notes) {
        text += fmt::format("Note: {}\n", note);
    }
    return text;
}

}  // namespace

ExitCode runExplain(const Arguments& arguments) {
    const auto run = std::make_shared<const ScriptRun>(readScriptRun(arguments.replayFile));
    const InterruptScope interrupt;
    const auto explanation = Client().resultOf<SharedExplanation>(
        ExplainRun{run, arguments.model, arguments.engine, arguments.tolerance}, interrupt.token());
    if (run->calls.empty() && !explanation->diagnosis) {
        throw Error("{} has no calls of a Transformers model that generates text, so there is nothing to explain.{}",
                    toUtf8(arguments.replayFile), explanation->notes.empty() ? "" : " " + explanation->notes.front());
    }
    printResult(arguments.json ? explanationLine(*explanation, *run) : explanationText(*explanation, *run));
    return explanation->diagnosis ? ExitCode::Fault : ExitCode::Done;
}

}  // namespace kvscope
