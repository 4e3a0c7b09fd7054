// The command line and the standard streams, as UTF-8 on every system.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

// What `main` was given, with the program's name first.
std::vector<std::string> programArguments(int count, const char* const* words);

// Lets bytes through the standard streams unchanged, and has a terminal understand escape sequences.
void prepareTerminal();

bool isTerminal(std::FILE* stream);

// Writes and flushes. False, with errno set, on failure.
bool writeText(std::FILE* stream, std::string_view text);

// For a program with a window, to which Windows gives no streams: the text then appears in a dialog.
void tellUser(std::FILE* stream, std::string_view text);

}  // namespace kvscope
