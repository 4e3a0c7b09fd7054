#include "platform/terminal.h"

#include <fcntl.h>
#include <unistd.h>

namespace kvscope {

std::vector<std::string> programArguments(int count, const char* const* words) {
    return {words, words + count};
}

// The descriptor of a closed standard stream would go to the next file opened, such as the log, which would then get
// the answer. So each closed stream is opened on /dev/null in the wrong direction, and using it still fails.
void prepareTerminal() {
    for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (fcntl(descriptor, F_GETFD) < 0) {
            open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
        }
    }
}

bool isTerminal(std::FILE* stream) {
    return isatty(fileno(stream)) != 0;
}

bool writeText(std::FILE* stream, std::string_view text) {
    return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
}

void tellUser(std::FILE* stream, std::string_view text) {
    writeText(stream, text);
}

}  // namespace kvscope
