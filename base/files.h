// Reading and writing whole files, with errors that name them.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

// Strings are UTF-8 throughout the program; paths are the system's own.
std::filesystem::path pathFromUtf8(std::string_view text);
std::string toUtf8(const std::filesystem::path& path);

// These three follow links, and return false for a path that cannot be reached.
bool isPresent(const std::filesystem::path& path);
bool isFolder(const std::filesystem::path& path);
bool isRegularFile(const std::filesystem::path& path);

// Lists a folder's entries, in no particular order. If an error cuts the list short, it is stored in `failure`.
std::vector<std::filesystem::path> pathsIn(const std::filesystem::path& folder, std::error_code* failure = nullptr);

// Returns `path`, or throws an Error if it is a folder, a pipe or a device, for which a reader could wait forever. A
// missing file passes, because reading it reports that.
std::filesystem::path regularFile(std::filesystem::path path);

// Returns the bytes of a file or a pipe.
std::string readFile(const std::filesystem::path& path, std::uint64_t limitBytes);

// Returns the file's text as valid UTF-8. text_encoding.h says which encodings are read.
std::string readTextFile(const std::filesystem::path& path, std::uint64_t limitBytes);

// OwnerOnly is for whatever holds a prompt or a secret. It also applies to a file that is written over, but leaves a
// pipe or a device as it is.
enum class FileAccess { Usual, OwnerOnly };

// Makes a folder that only its owner can open, with any missing folders above it, or restricts the one that is there.
// A failure is left for the first write into the folder to report.
void makePrivateFolder(const std::filesystem::path& folder);

// A file that is being written, replacing any existing one. Every failed write throws an Error.
class OutputFile {
public:
    explicit OutputFile(std::filesystem::path path, FileAccess access = FileAccess::Usual);

    // The bytes have reached the system when this returns.
    void write(std::string_view bytes);

    // Waits until the written bytes have reached the disk.
    void flush();

private:
    void require(bool succeeded) const;

    std::filesystem::path path_;
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

// A file that appears whole, at `commit`, or not at all: until then, one that is already there stays as it was.
// A pipe or a device is written directly.
class AtomicFile {
public:
    explicit AtomicFile(const std::filesystem::path& path, FileAccess access = FileAccess::Usual);
    ~AtomicFile();

    void write(std::string_view bytes) { file_->write(bytes); }
    void commit();

private:
    std::filesystem::path path_;
    std::filesystem::path partialPath_;
    std::optional<OutputFile> file_;
};

// Writes `bytes` through an AtomicFile.
void writeAtomically(const std::filesystem::path& path, std::string_view bytes, FileAccess access = FileAccess::Usual);

}  // namespace kvscope
