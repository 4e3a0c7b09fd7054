// Path operations that MinGW's std::filesystem gets wrong, because it knows neither links nor network shares.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace kvscope {

// The result has no "." or ".." in it. Links are not resolved.
std::filesystem::path absolutePath(const std::filesystem::path& path);

// Where a path leads through all its links. Empty if nothing is there.
std::optional<std::filesystem::path> resolvedPath(const std::filesystem::path& path);

// The size of the regular file that a path leads to. Empty for anything else.
std::optional<std::uint64_t> fileSizeOf(const std::filesystem::path& path);

// Renames a file in one step, over any that has the new name; on Windows, only if that one is not open. Throws a
// std::filesystem::filesystem_error.
void replaceFile(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace kvscope
