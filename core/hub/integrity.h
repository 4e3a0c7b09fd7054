// Tells a whole, undamaged download from any other.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace kvscope::hub {

// Whether the text is such a digest in lower-case hexadecimal.
bool isSha1(std::string_view text);
bool isSha256(std::string_view text);

// Whether it is either. A repository names its commits and files by the one or the other.
bool isDigest(std::string_view text);

std::string sha1Of(std::string_view bytes);

// `hash` is a SHA-256 or a SHA-1, of the file alone or of Git's blob for it. `onChunk` is called after each megabyte,
// and may throw to stop.
bool matchesHash(const std::filesystem::path& file, std::string_view hash, const std::function<void()>& onChunk);

// For a file that came with neither size nor hash: whether its format, told from `name`, shows it to be cut short.
bool looksCutShort(const std::filesystem::path& file, std::string_view name);

}  // namespace kvscope::hub
