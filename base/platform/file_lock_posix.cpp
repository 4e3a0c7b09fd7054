#include "platform/file_lock.h"

#include "error.h"
#include "files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace kvscope {

FileLock::FileLock(std::filesystem::path path) : path_(std::move(path)), file_(nullptr, std::fclose) {}

bool FileLock::tryLock() {
    decltype(file_) file(std::fopen(path_.c_str(), "ae"), std::fclose);
    if (!file) {
        const std::string cause = std::generic_category().message(errno);
        throw Error("Cannot write {}: {}.", toUtf8(path_), cause);
    }
    // Any other failure means a file system without locks, where going ahead is all that can be done.
    if (flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        return false;
    }
    // Some holders delete the file as they release it, and a lock on a deleted file excludes nobody.
    struct stat status{};
    if (fstat(fileno(file.get()), &status) == 0 && status.st_nlink == 0) {
        return false;
    }
    file_ = std::move(file);
    return true;
}

bool flushToDisk(std::FILE* file) {
    return std::fflush(file) == 0 && (fsync(fileno(file)) == 0 || errno == EINVAL);
}

void forgetCachedPages(std::FILE* file) {
    posix_fadvise(fileno(file), 0, 0, POSIX_FADV_DONTNEED);
}

}  // namespace kvscope
