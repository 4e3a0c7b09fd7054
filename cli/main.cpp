// kvscope-cli: runs a command, and turns what goes wrong into one message and an exit code.
#include "command_line.h"
#include "console.h"
#include "error.h"
#include "files.h"
#include "platform/interrupt.h"
#include "platform/terminal.h"
#include "program_run.h"

namespace kvscope {
namespace {

ExitCode run(int count, const char* const* words) {
    prepareTerminal();
    surviveClosedPipes();
    surviveFileSizeLimit();
    try {
        const Arguments arguments = parseArguments(programArguments(count, words));
        if (arguments.command == nullptr) {
            return ExitCode::Done;
        }
        const ProgramRun programRun("kvscope-cli");
        if (const auto& crash = programRun.earlierCrash()) {
            printNote(fmt::format("An earlier run of kvscope-cli ended unexpectedly. The end of {}:\n{}",
                                  toUtf8(crash->logFile), crash->logTail));
        }
        return arguments.command(arguments);
    } catch (const Cancelled&) {
        return ExitCode::Interrupted;
    } catch (const std::exception& exception) {
        const Failure failure = failureOf(exception);
        printNote("kvscope-cli: " + failure.message);
        return failure.kind == ErrorKind::Unexpected ? ExitCode::Fault : ExitCode::BadInput;
    }
}

}  // namespace
}  // namespace kvscope

int main(int count, char** words) {
    return static_cast<int>(kvscope::run(count, words));
}
