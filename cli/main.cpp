// kvscope-cli: runs a command, and turns what goes wrong into one message and an exit code.
#include "command_line.h"
#include "console.h"
#include "error.h"
#include "files.h"
#include "log.h"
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
    } catch (const Error& error) {
        printNote(fmt::format("kvscope-cli: {}", error.what()));
        return ExitCode::BadInput;
    } catch (const std::exception& error) {
        const std::string message = fmt::format("Unexpected failure: {}.", error.what());
        logError(message);
        printNote("kvscope-cli: " + message);
        return ExitCode::Fault;
    }
}

}  // namespace
}  // namespace kvscope

int main(int count, char** words) {
    return static_cast<int>(kvscope::run(count, words));
}
