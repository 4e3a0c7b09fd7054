#include "error.h"
#include "files.h"
#include "platform/input_stream.h"
#include "platform/windows_api.h"

#include <io.h>

#include <array>
#include <iostream>

namespace kvscope {
namespace {

[[noreturn]] void refuseInput(const std::string& name) {
    const std::string cause = messageOfWindowsError(GetLastError());
    throw Error("Cannot read {}: {}.", name, cause);
}

WindowsHandle openInput(const std::filesystem::path& path) {
    if (path != "-") {
        return openHandle(path, GENERIC_READ, OPEN_EXISTING);
    }
    HANDLE copy = nullptr;
    DuplicateHandle(GetCurrentProcess(), GetStdHandle(STD_INPUT_HANDLE), GetCurrentProcess(), &copy, 0, FALSE,
                    DUPLICATE_SAME_ACCESS);
    return WindowsHandle(copy);
}

// A console's queue also holds released keys and changes of focus, after which reading a line would block.
bool hasTypedCharacter(HANDLE console) {
    INPUT_RECORD event{};
    for (DWORD count = 0; PeekConsoleInputW(console, &event, 1, &count) != 0 && count > 0;) {
        const KEY_EVENT_RECORD& key = event.Event.KeyEvent;
        if (event.EventType == KEY_EVENT && key.bKeyDown != 0 && key.uChar.UnicodeChar != 0) {
            return true;
        }
        ReadConsoleInputW(console, &event, 1, &count);
    }
    return false;
}

// A pipe that has ended counts as ready.
bool isReady(HANDLE input) {
    if (isConsole(input)) {
        return hasTypedCharacter(input);
    }
    DWORD waitingBytes = 0;
    return GetFileType(input) != FILE_TYPE_PIPE ||
           PeekNamedPipe(input, nullptr, 0, nullptr, &waitingBytes, nullptr) == 0 || waitingBytes > 0;
}

// Windows cannot wait on a pipe, so this polls it.
bool becomesReady(HANDLE input, std::chrono::milliseconds patience) {
    const auto end = std::chrono::steady_clock::now() + patience;
    while (!isReady(input)) {
        if (std::chrono::steady_clock::now() >= end) {
            return false;
        }
        Sleep(1);
    }
    return true;
}

}  // namespace

InputStream::InputStream(const std::filesystem::path& path)
    : name_(path == "-" ? "standard input" : toUtf8(path)), descriptor_(-1) {
    if (std::error_code ignored; path != "-" && is_directory(path, ignored)) {
        throw Error("Cannot read {}: {}.", name_, std::generic_category().message(EISDIR));
    }
    WindowsHandle input = openInput(path);
    if (!input) {
        refuseInput(name_);
    }
    sizeBytes_ = versionOf(input.get()).value_or(FileVersion()).sizeBytes;
    descriptor_ = _open_osfhandle(reinterpret_cast<std::intptr_t>(input.release()), 0);
}

InputStream::~InputStream() {
    _close(descriptor_);
}

bool InputStream::read(std::string& bytes, std::chrono::milliseconds patience) {
    auto* input = reinterpret_cast<HANDLE>(_get_osfhandle(descriptor_));
    if (!becomesReady(input, patience)) {
        return false;
    }
    if (isConsole(input)) {  // prepareTerminal has made std::cin convert the console's UTF-16
        std::string line;
        hasEnded_ = !std::getline(std::cin, line);
        bytes += hasEnded_ ? "" : line + '\n';
        return true;
    }
    std::array<char, 1 << 14> piece{};
    DWORD count = 0;
    if (ReadFile(input, piece.data(), piece.size(), &count, nullptr) == 0 && GetLastError() != ERROR_BROKEN_PIPE) {
        refuseInput(name_);
    }
    bytes.append(piece.data(), count);
    hasEnded_ = count == 0;
    return true;
}

}  // namespace kvscope
