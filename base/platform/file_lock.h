// Sharing files with other processes, and keeping them through a power cut.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>

namespace kvscope {

// An advisory lock that excludes other threads and processes, Python's `filelock` among them. It is released with
// this object, or when the process dies.
class FileLock {
public:
    explicit FileLock(std::filesystem::path path);

    // Returns false while someone else holds the lock. Creates the file, and throws an Error if it cannot.
    bool tryLock();

    // The locked file, open for appending. On Windows the lock keeps every other stream from writing to it.
    std::FILE* file() const { return file_.get(); }

private:
    std::filesystem::path path_;
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

// Waits until what was written is on the disk. False, with errno set, on failure.
bool flushToDisk(std::FILE* file);

// Lets the system drop its copy in memory of a file that has been flushed.
void forgetCachedPages(std::FILE* file);

}  // namespace kvscope
