#include "error.h"
#include "files.h"
#include "platform/paths.h"
#include "platform/shared_library.h"
#include "platform/windows_api.h"

#include <psapi.h>

#include <array>
#include <set>

namespace kvscope {

SharedLibrary::SharedLibrary(const std::filesystem::path& file) {
    SetDllDirectoryW(L"");  // takes the current folder off the search path: it may be that of a downloaded capture
    DWORD usualMode = 0;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &usualMode);  // no dialog for a damaged library
    // The flag lets a library find those beside it, as cuBLAS must find cuBLASLt.
    handle_ = file.has_parent_path()
                  ? LoadLibraryExW(absolutePath(file).c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH)
                  : LoadLibraryW(file.c_str());
    const DWORD cause = GetLastError();
    SetThreadErrorMode(usualMode, nullptr);
    if (handle_ == nullptr) {
        throw Error("{}: {}", toUtf8(file), messageOfWindowsError(cause));
    }
}

void* SharedLibrary::find(const char* symbol) const {
    return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol));
}

std::vector<std::filesystem::path> loadedLibraries() {
    std::array<HMODULE, 1024> modules{};
    DWORD neededBytes = 0;
    EnumProcessModules(GetCurrentProcess(), modules.data(), sizeof modules, &neededBytes);
    std::set<std::filesystem::path> files;
    for (HMODULE module : modules) {
        if (module != nullptr && module != GetModuleHandleW(nullptr)) {
            const std::filesystem::path file = wideTextFrom(
                [module](wchar_t* buffer, DWORD room) { return GetModuleFileNameW(module, buffer, room); });
            files.insert(resolvedPath(file).value_or(file));
        }
    }
    return {files.begin(), files.end()};
}

}  // namespace kvscope
