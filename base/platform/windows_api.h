// Helpers for the Windows implementations in this folder: handles, UTF-16 and error codes.
#pragma once

#include "platform/file_version.h"

#include <windows.h>

#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

namespace kvscope {

struct HandleCloser {
    void operator()(HANDLE handle) const { CloseHandle(handle); }
};
using WindowsHandle = std::unique_ptr<void, HandleCloser>;

// Others may read, write, rename and delete the file meanwhile, but not replace it. Null, with the last error set, on
// failure.
WindowsHandle openHandle(const std::filesystem::path& path, DWORD access, DWORD disposition,
                         DWORD flags = FILE_ATTRIBUTE_NORMAL, SECURITY_ATTRIBUTES* security = nullptr);

// A binary stream that owns the handle. Null, with errno set from the last error, if the handle is null.
std::FILE* streamOf(WindowsHandle handle, const char* mode);
HANDLE handleOf(std::FILE* stream);

bool isConsole(HANDLE handle);

// Returns nothing unless the handle is a regular file.
std::optional<FileVersion> versionOf(HANDLE file);

// Both conversions replace invalid text with U+FFFD.
std::wstring wideOf(std::string_view text);
std::string narrowOf(std::wstring_view text);

// Grows a buffer until `function` returns a length below the room it was given, and returns the text. Empty on failure.
std::wstring wideTextFrom(const std::function<DWORD(wchar_t* buffer, DWORD room)>& function);

// The system's own sentence, in UTF-8 and with no full stop.
std::string messageOfWindowsError(DWORD code);

// Returns the errno value that is closest to this Windows error.
std::error_code portableErrorOf(DWORD code);

// A value of the registry as text; empty if it is missing.
std::string registryText(HKEY root, const wchar_t* key, const wchar_t* name);

}  // namespace kvscope
