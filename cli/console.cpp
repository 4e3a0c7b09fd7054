#include "console.h"

#include "error.h"
#include "platform/terminal.h"
#include "units.h"

#include <cerrno>
#include <system_error>

namespace kvscope {
namespace {

constexpr const char* eraseLine = "\r\x1B[K";

// Escapes control characters as JSON does, so that a line of JSON keeps its meaning.
std::string withVisibleControls(std::string_view text) {
    std::string shown;
    for (std::size_t index = 0; index < text.size(); ++index) {
        const auto byte = static_cast<unsigned char>(text[index]);
        const auto next = static_cast<unsigned char>(index + 1 < text.size() ? text[index + 1] : 0);
        if (byte == 0xC2 && next >= 0x80 && next < 0xA0) {
            shown += fmt::format("\\u{:04x}", next);
            ++index;
        } else if ((byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7F) {
            shown += byte == '\r' && next == '\n' ? "" : fmt::format("\\u{:04x}", byte);
        } else {
            shown += text[index];
        }
    }
    return shown;
}

bool write(std::FILE* stream, std::string_view text) {
    return isTerminal(stream) ? writeText(stream, withVisibleControls(text)) : writeText(stream, text);
}

}  // namespace

void printResult(std::string_view text) {
    if (!write(stdout, text)) {
        const std::string cause = std::generic_category().message(errno);
        throw Error("Cannot write to standard output: {}.", cause);
    }
}

void printNote(std::string_view text) {
    write(stderr, std::string(text) + '\n');
}

ProgressCallback ProgressBar::callback() {
    return [this](const Progress& progress) {
        const std::string amount =
            progress.totalBytes > 0 ? "of " + formatBytes(progress.totalBytes) : formatBytes(progress.doneBytes);
        const bool counts = progress.totalBytes > 0 || progress.doneBytes > 0;
        show(progress.doneBytes, progress.totalBytes, (counts ? amount + "  " : "") + progress.activity);
    };
}

void ProgressBar::show(std::uint64_t done, std::uint64_t total, std::string_view text) {
    const auto now = std::chrono::steady_clock::now();
    if (now < nextUpdate_) {
        return;
    }
    std::string line(text);
    if (total > 0) {
        constexpr std::uint64_t width = 20;
        const std::uint64_t percent = std::min<std::uint64_t>(100, 100 * done / total);
        line = fmt::format("[{:<{}}] {:3}% {}", std::string(percent * width / 100, '#'), width, percent, text);
    }
    if (isTerminal(stderr)) {
        constexpr std::size_t narrowTerminal = 79;  // a line that wraps could not be erased
        writeText(stderr, eraseLine);
        write(stderr, line.substr(0, narrowTerminal));
        visible_ = true;
        nextUpdate_ = now + std::chrono::milliseconds(100);
    } else {
        printNote(line);
        nextUpdate_ = now + std::chrono::seconds(2);
    }
}

void ProgressBar::clear() {
    if (std::exchange(visible_, false)) {
        writeText(stderr, eraseLine);
    }
}

}  // namespace kvscope
