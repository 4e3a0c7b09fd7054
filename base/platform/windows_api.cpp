#include "platform/windows_api.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <io.h>

#include <array>
#include <cerrno>

namespace kvscope {

WindowsHandle openHandle(const std::filesystem::path& path, DWORD access, DWORD disposition, DWORD flags,
                         SECURITY_ATTRIBUTES* security) {
    constexpr DWORD shareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    HANDLE handle = CreateFileW(path.c_str(), access, shareAll, security, disposition, flags, nullptr);
    return WindowsHandle(handle == INVALID_HANDLE_VALUE ? nullptr : handle);
}

std::FILE* streamOf(WindowsHandle handle, const char* mode) {
    if (!handle) {
        errno = portableErrorOf(GetLastError()).value();
        return nullptr;
    }
    const int flags = _O_BINARY | _O_NOINHERIT | (*mode == 'a' ? _O_APPEND : 0);
    const int descriptor = _open_osfhandle(reinterpret_cast<std::intptr_t>(handle.get()), flags);
    if (descriptor < 0) {
        return nullptr;
    }
    [[maybe_unused]] HANDLE ownedByTheDescriptor = handle.release();
    std::FILE* stream = _fdopen(descriptor, mode);
    if (stream == nullptr) {
        _close(descriptor);
    }
    return stream;
}

HANDLE handleOf(std::FILE* stream) {
    const int descriptor = _fileno(stream);
    return descriptor < 0 ? INVALID_HANDLE_VALUE : reinterpret_cast<HANDLE>(_get_osfhandle(descriptor));
}

bool isConsole(HANDLE handle) {
    DWORD mode = 0;
    return GetConsoleMode(handle, &mode) != 0;
}

std::optional<FileVersion> versionOf(HANDLE file) {
    BY_HANDLE_FILE_INFORMATION facts{};
    if (file == nullptr || GetFileType(file) != FILE_TYPE_DISK || GetFileInformationByHandle(file, &facts) == 0 ||
        (facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0) {
        return std::nullopt;
    }
    const auto joined = [](std::uint64_t high, std::uint64_t low) { return high << 32 | low; };
    return FileVersion{joined(facts.nFileSizeHigh, facts.nFileSizeLow),
                       joined(facts.ftLastWriteTime.dwHighDateTime, facts.ftLastWriteTime.dwLowDateTime)};
}

std::wstring wideOf(std::string_view text) {
    std::wstring wide(text.size(), 0);
    wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), static_cast<int>(text.size()), wide.data(),
                                    static_cast<int>(wide.size())));
    return wide;
}

std::string narrowOf(std::wstring_view text) {
    std::string narrow(3 * text.size(), 0);
    narrow.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), static_cast<int>(text.size()), narrow.data(),
                                      static_cast<int>(narrow.size()), nullptr, nullptr));
    return narrow;
}

std::wstring wideTextFrom(const std::function<DWORD(wchar_t*, DWORD)>& function) {
    for (std::wstring text(MAX_PATH, 0);; text.resize(2 * text.size())) {
        if (const DWORD length = function(text.data(), static_cast<DWORD>(text.size())); length < text.size()) {
            text.resize(length);
            return text;
        }
    }
}

std::string messageOfWindowsError(DWORD code) {
    std::string message = narrowOf(wideTextFrom([code](wchar_t* buffer, DWORD room) {
        return FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS |
                                  FORMAT_MESSAGE_MAX_WIDTH_MASK,
                              nullptr, code, 0, buffer, room, nullptr);
    }));
    message.erase(message.find_last_not_of(". \r\n") + 1);
    return message.empty() ? fmt::format("Windows error {}", code) : message;
}

std::error_code portableErrorOf(DWORD code) {
    using enum std::errc;
    switch (code) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME: return make_error_code(no_such_file_or_directory);
    case ERROR_ACCESS_DENIED:
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION: return make_error_code(permission_denied);
    case ERROR_WRITE_PROTECT: return make_error_code(read_only_file_system);
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS: return make_error_code(file_exists);
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: return make_error_code(no_space_on_device);
    case ERROR_FILENAME_EXCED_RANGE: return make_error_code(filename_too_long);
    case ERROR_INVALID_NAME: return make_error_code(invalid_argument);
    default: return make_error_code(io_error);
    }
}

std::string registryText(HKEY root, const wchar_t* key, const wchar_t* name) {
    std::array<wchar_t, 256> text{};
    DWORD bytes = sizeof text;
    const bool found = RegGetValueW(root, key, name, RRF_RT_REG_SZ, nullptr, text.data(), &bytes) == ERROR_SUCCESS;
    return found ? narrowOf(text.data()) : "";
}

}  // namespace kvscope
