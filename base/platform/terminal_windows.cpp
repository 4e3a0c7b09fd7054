// terminal.h for Windows, whose console speaks UTF-16 whatever its code page.
#include "platform/terminal.h"
#include "platform/windows_api.h"

#include <fcntl.h>
#include <io.h>
#include <shellapi.h>

#include <array>
#include <cerrno>
#include <iostream>

namespace kvscope {
namespace {

// The typed lines, as UTF-8. Ctrl-D or Ctrl-Z at the start of one ends the input.
class ConsoleLines : public std::streambuf {
protected:
    int_type underflow() override {
        constexpr wchar_t controlD = 4;
        constexpr wchar_t controlZ = 26;
        std::wstring typed;
        while (!typed.ends_with(L'\n') && !typed.ends_with(controlD)) {
            std::array<wchar_t, 4096> piece{};
            DWORD count = 0;
            CONSOLE_READCONSOLE_CONTROL wakeOnControlD{.nLength = sizeof wakeOnControlD,
                                                       .dwCtrlWakeupMask = 1 << controlD};
            if (ReadConsoleW(handleOf(stdin), piece.data(), piece.size(), &count, &wakeOnControlD) == 0 || count == 0) {
                return traits_type::eof();
            }
            typed.append(piece.data(), count);
        }
        if (typed.front() == controlD || typed.front() == controlZ) {
            return traits_type::eof();
        }
        std::erase_if(typed, [](wchar_t character) { return character == L'\r' || character == controlD; });
        line_ = narrowOf(typed);
        setg(line_.data(), line_.data(), line_.data() + line_.size());
        return line_.empty() ? traits_type::eof() : traits_type::to_int_type(line_.front());
    }

private:
    std::string line_;
};

}  // namespace

std::vector<std::string> programArguments(int /*count*/, const char* const* /*words*/) {
    int count = 0;
    wchar_t** words = CommandLineToArgvW(GetCommandLineW(), &count);
    const std::unique_ptr<void, decltype(&LocalFree)> owner(static_cast<void*>(words), LocalFree);
    std::vector<std::string> arguments;
    arguments.reserve(count);
    for (int index = 0; index < count; ++index) {
        arguments.push_back(narrowOf(words[index]));
    }
    return arguments;
}

void prepareTerminal() {
    for (std::FILE* stream : {stdin, stdout, stderr}) {
        _setmode(_fileno(stream), _O_BINARY);
        if (DWORD mode = 0; stream != stdin && GetConsoleMode(handleOf(stream), &mode) != 0) {
            SetConsoleMode(handleOf(stream), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
        }
    }
    if (isTerminal(stdin)) {
        static ConsoleLines lines;
        std::cin.rdbuf(&lines);
    }
}

bool isTerminal(std::FILE* stream) {
    return isConsole(handleOf(stream));  // _isatty would count NUL too
}

bool writeText(std::FILE* stream, std::string_view text) {
    if (!isTerminal(stream)) {
        return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
    }
    const std::wstring wide = wideOf(text);
    for (std::wstring_view left = wide; !left.empty();) {
        DWORD count = 0;
        if (WriteConsoleW(handleOf(stream), left.data(), static_cast<DWORD>(left.size()), &count, nullptr) == 0) {
            errno = EIO;
            return false;
        }
        left.remove_prefix(count);
    }
    return true;
}

void tellUser(std::FILE* stream, std::string_view text) {
    if (GetFileType(handleOf(stream)) != FILE_TYPE_UNKNOWN) {
        writeText(stream, text);
    } else {
        MessageBoxW(nullptr, wideOf(text).c_str(), L"KVScope", stream == stderr ? MB_ICONERROR : MB_ICONINFORMATION);
    }
}

}  // namespace kvscope
