// What tells one state of a file from the next.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace kvscope {

struct FileVersion {
    std::uint64_t sizeBytes = 0;
    std::uint64_t writtenTicks = 0;  // of the system's own clock
};

// Throws an Error that says what became of the file `name`. `now` is empty if it cannot be reached.
void requireSameFile(const std::string& name, FileVersion then, std::optional<FileVersion> now, bool lostPages);

}  // namespace kvscope
