#include "error.h"
#include "files.h"
#include "platform/file_lock.h"
#include "platform/windows_api.h"

#include <io.h>

extern "C" LONG WINAPI RtlGetLastNtStatus();  // NOLINT(readability-identifier-naming): ntdll's, and in no header

namespace kvscope {

FileLock::FileLock(std::filesystem::path path) : path_(std::move(path)), file_(nullptr, std::fclose) {}

bool FileLock::tryLock() {
    WindowsHandle file = openHandle(path_, GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS);
    if (!file) {
        // Some holders delete the file as they release it. GetLastError reports that moment as "access denied".
        constexpr auto deletePending = static_cast<LONG>(0xC0000056);
        const DWORD cause = GetLastError();
        if (cause == ERROR_SHARING_VIOLATION || RtlGetLastNtStatus() == deletePending) {
            return false;
        }
        throw Error("Cannot write {}: {}.", toUtf8(path_), messageOfWindowsError(cause));
    }
    // Python locks the first byte. Any other failure means a file system without locks.
    if (LockFile(file.get(), 0, 0, 1, 0) == 0 && GetLastError() == ERROR_LOCK_VIOLATION) {
        return false;
    }
    FILE_STANDARD_INFO facts{};
    if (GetFileInformationByHandleEx(file.get(), FileStandardInfo, &facts, sizeof facts) != 0 &&
        facts.DeletePending != 0) {
        return false;
    }
    file_.reset(streamOf(std::move(file), "ab"));
    return file_ != nullptr;
}

bool flushToDisk(std::FILE* file) {
    return std::fflush(file) == 0 && (GetFileType(handleOf(file)) != FILE_TYPE_DISK || _commit(_fileno(file)) == 0);
}

void forgetCachedPages(std::FILE* /*file*/) {}  // Windows maps files in small pages, however they were read

}  // namespace kvscope
