// A file mapped read-only into memory.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace kvscope {

// If the file is cut short or its disk goes away, the lost part reads as zeros instead of ending the process. Whoever
// has read from it calls `requireIntact` before trusting the result.
class MappedFile {
public:
    explicit MappedFile(const std::filesystem::path& path);
    ~MappedFile();

    std::span<const std::byte> bytes() const { return bytes_; }

    // Takes the pages of `part` out of this process's memory, if it lies within the file. They can still be read.
    void release(std::span<const std::byte> part) const;

    // Throws an Error that names the file if it has changed, or a part of it was lost, since it was mapped.
    void requireIntact() const;

private:
    struct State;
    std::unique_ptr<State> state_;
    std::span<const std::byte> bytes_;
};

}  // namespace kvscope
