// terminal.h for Linux.
#include "platform/terminal.h"

#include <unistd.h>

namespace kvscope {

std::vector<std::string> programArguments(int count, const char* const* words) {
    return {words, words + count};
}

void prepareTerminal() {}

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
