// Detects that a file has changed, by its size and the time of its last write.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace kvscope {

struct FileVersion {
    std::uint64_t sizeBytes = 0;
    std::uint64_t writtenTicks = 0;  // in the units of the system's file times
};

// Throws an Error if the file `name` has changed or lost pages. `now` is empty if the file cannot be reached.
void requireSameFile(const std::string& name, FileVersion then, std::optional<FileVersion> now, bool lostPages);

}  // namespace kvscope
