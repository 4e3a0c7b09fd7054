// interrupt.h for Windows, which calls the console's handler on a thread of its own.
#include "platform/interrupt.h"
#include "platform/windows_api.h"

#include <mutex>
#include <utility>

namespace kvscope {
namespace {

// The handler can reach only static storage.
struct ConsoleWishes {
    std::mutex mutex;
    std::stop_source* interrupt = nullptr;
    std::filesystem::path fileToRemove;
};

ConsoleWishes& consoleWishes();

BOOL WINAPI onConsoleEvent(DWORD event) {
    ConsoleWishes& wishes = consoleWishes();
    const std::lock_guard lock(wishes.mutex);
    if (event == CTRL_C_EVENT && wishes.interrupt != nullptr && wishes.interrupt->request_stop()) {
        return TRUE;
    }
    DeleteFileW(wishes.fileToRemove.c_str());
    return FALSE;  // the system's own handler ends the process
}

// Never destroyed, since the handler stays until the process ends.
ConsoleWishes& consoleWishes() {
    static ConsoleWishes* const wishes = [] {
        SetConsoleCtrlHandler(onConsoleEvent, TRUE);
        return new ConsoleWishes;
    }();
    return *wishes;
}

}  // namespace

struct InterruptScope::State {
    std::stop_source source;
    std::stop_source* previous = nullptr;
};

InterruptScope::InterruptScope(Interrupts /*caught*/) : state_(std::make_unique<State>()) {
    const std::lock_guard lock(consoleWishes().mutex);
    state_->previous = std::exchange(consoleWishes().interrupt, &state_->source);
}

InterruptScope::~InterruptScope() {
    const std::lock_guard lock(consoleWishes().mutex);
    consoleWishes().interrupt = state_->previous;
}

std::stop_token InterruptScope::token() const {
    return state_->source.get_token();
}

bool InterruptScope::wasCtrlC() const {
    return state_->source.stop_requested();
}

void removeOnTermination(const std::filesystem::path& file) {
    const std::lock_guard lock(consoleWishes().mutex);
    consoleWishes().fileToRemove = file;
}

void surviveClosedPipes() {}  // Windows has no SIGPIPE

void surviveFileSizeLimit() {}  // Windows has no such limit

}  // namespace kvscope
