// The command line and the standard streams, as UTF-8 on every system.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

// What `main` was given, with the program's name first.
std::vector<std::string> programArguments(int count, const char* const* words);

// Puts the standard streams in binary mode, and enables escape sequences on a terminal.
void prepareTerminal();

bool isTerminal(std::FILE* stream);

// Writes and flushes. False, with errno set, on failure.
bool writeText(std::FILE* stream, std::string_view text);

// Writes to the stream. Windows gives a GUI program no streams, so there the text may appear in a dialog instead.
void tellUser(std::FILE* stream, std::string_view text);

}  // namespace kvscope
