// Reading a file or a pipe piece by piece, without being held up by a slow writer.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>

namespace kvscope {

class InputStream {
public:
    // "-" is standard input. Throws an Error.
    explicit InputStream(const std::filesystem::path& path);
    ~InputStream();
    InputStream(const InputStream&) = delete;
    InputStream& operator=(const InputStream&) = delete;

    const std::string& name() const { return name_; }
    std::uint64_t sizeBytes() const { return sizeBytes_; }  // 0 for a pipe
    bool hasEnded() const { return hasEnded_; }

    // Appends the next piece to `bytes`. Returns false if no data or end of input came in time. Throws an Error.
    bool read(std::string& bytes, std::chrono::milliseconds patience);

private:
    std::string name_;
    int descriptor_;
    std::uint64_t sizeBytes_ = 0;
    bool hasEnded_ = false;
};

}  // namespace kvscope
