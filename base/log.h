// The program's log. Prompts, answers and access tokens never go into it.
#pragma once

#include <filesystem>
#include <string_view>

namespace kvscope {

// Returns the path of `program`.log in the state folder.
std::filesystem::path logFileOf(std::string_view program);

// Sends the log to that file, rotating at 2 MiB. Until then, or if it cannot be opened, messages are dropped.
void startLogFile(std::string_view program);

void logInfo(std::string_view message);
void logWarning(std::string_view message);
void logError(std::string_view message);

}  // namespace kvscope
