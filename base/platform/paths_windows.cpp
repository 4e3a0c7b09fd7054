#include "platform/paths.h"
#include "platform/windows_api.h"

namespace kvscope {
namespace {

// Opens a path only to query its metadata, which works whoever else has it open.
WindowsHandle openForQuestions(const std::filesystem::path& path) {
    return openHandle(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
}

}  // namespace

std::filesystem::path absolutePath(const std::filesystem::path& path) {
    const std::wstring whole = wideTextFrom(
        [&path](wchar_t* buffer, DWORD room) { return GetFullPathNameW(path.c_str(), room, buffer, nullptr); });
    return whole.empty() ? path : std::filesystem::path(whole);
}

std::optional<std::filesystem::path> resolvedPath(const std::filesystem::path& path) {
    const WindowsHandle file = openForQuestions(path);
    if (!file) {
        return std::nullopt;
    }
    const std::wstring target = wideTextFrom(
        [&file](wchar_t* buffer, DWORD room) { return GetFinalPathNameByHandleW(file.get(), buffer, room, 0); });
    constexpr std::wstring_view sharePrefix = LR"(\\?\UNC\)";
    constexpr std::wstring_view drivePrefix = LR"(\\?\)";
    if (target.starts_with(sharePrefix)) {
        return LR"(\\)" + target.substr(sharePrefix.size());
    }
    // Some virtual drives give no name.
    return target.starts_with(drivePrefix) ? std::filesystem::path(target.substr(drivePrefix.size()))
                                           : absolutePath(path);
}

std::optional<std::uint64_t> fileSizeOf(const std::filesystem::path& path) {
    const auto version = versionOf(openForQuestions(path).get());
    return version ? std::optional(version->sizeBytes) : std::nullopt;
}

// A virus scanner or the search index opens each new file for a moment, in which it can be neither moved nor replaced.
void replaceFile(const std::filesystem::path& from, const std::filesystem::path& to) {
    constexpr DWORD longestPauseMilliseconds = 512;
    for (DWORD pause = 1; MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING) == 0; pause *= 2) {
        const DWORD cause = GetLastError();
        if ((cause != ERROR_ACCESS_DENIED && cause != ERROR_SHARING_VIOLATION) || pause > longestPauseMilliseconds) {
            throw std::filesystem::filesystem_error("cannot rename", from, to, portableErrorOf(cause));
        }
        Sleep(pause);
    }
}

}  // namespace kvscope
