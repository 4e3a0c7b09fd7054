// What Ctrl-C and other signals do to the program.
#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>

namespace kvscope {

// AnyRequestToEnd adds a closed terminal and a request to terminate. Windows sends those to a window as messages.
enum class Interrupts { CtrlC, AnyRequestToEnd };

// While one exists, the first interrupt triggers its token rather than ending the process; a second one ends it.
class InterruptScope {
public:
    explicit InterruptScope(Interrupts caught = Interrupts::CtrlC);
    ~InterruptScope();

    std::stop_token token() const;

    // Whether Ctrl-C triggered the token, and not another request to end.
    bool wasCtrlC() const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

// Arranges for this file to be removed if Ctrl-C, a closed terminal or a request to terminate ends the process.
void removeOnTermination(const std::filesystem::path& file);

// Makes a write to a closed pipe fail like any other write, instead of ending the process.
void surviveClosedPipes();

// Makes a write beyond the limit that `ulimit -f` sets fail in the same way, instead of ending the process.
void surviveFileSizeLimit();

}  // namespace kvscope
