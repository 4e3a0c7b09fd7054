#include "files.h"
#include "platform/system.h"
#include "platform/windows_api.h"

#include <cfgmgr32.h>
#include <fmt/core.h>
#include <psapi.h>
#include <sddl.h>

#include <algorithm>
#include <array>
#include <thread>

namespace kvscope {
namespace {

// The affinity calls see one processor group, of at most 64 logical processors.
constexpr int processorsInGroup = 64;

DWORD_PTR allowedProcessors() {
    DWORD_PTR allowed = 0;
    DWORD_PTR all = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    return allowed;
}

// Returns an SDDL rule that gives this user full access, also to a folder's new contents, and inherits nothing. It
// names the user rather than "the owner", since an elevated program's files belong to the administrators.
std::wstring ownerOnlyRule() {
    struct {
        TOKEN_USER token;
        std::array<std::byte, SECURITY_MAX_SID_SIZE> roomForTheId;
    } user{};
    DWORD bytes = 0;
    wchar_t* id = nullptr;
    if (GetTokenInformation(GetCurrentProcessToken(), TokenUser, &user, sizeof user, &bytes) == 0 ||
        ConvertSidToStringSidW(user.token.User.Sid, &id) == 0) {
        return L"D:P(A;OICI;FA;;;OW)";
    }
    const std::unique_ptr<void, decltype(&LocalFree)> owner(id, LocalFree);
    return L"D:P(A;OICI;FA;;;" + std::wstring(id) + L")";
}

// Null, with the last error set, on failure.
std::unique_ptr<void, decltype(&LocalFree)> ownerOnlyDescriptor() {
    PSECURITY_DESCRIPTOR descriptor = nullptr;
    ConvertStringSecurityDescriptorToSecurityDescriptorW(ownerOnlyRule().c_str(), SDDL_REVISION_1, &descriptor,
                                                         nullptr);
    return {descriptor, LocalFree};
}

}  // namespace

std::optional<std::string> environmentVariable(const char* name) {
    const std::wstring value = wideTextFrom([key = wideOf(name)](wchar_t* buffer, DWORD room) {
        return GetEnvironmentVariableW(key.c_str(), buffer, room);
    });
    return value.empty() ? std::nullopt : std::optional(narrowOf(value));
}

std::filesystem::path homeFolder() {
    return pathFromUtf8(environmentVariable("USERPROFILE").value_or("."));
}

std::filesystem::path stateFolder() {
    const auto root = environmentVariable("LOCALAPPDATA");
    return (root ? pathFromUtf8(*root) : homeFolder() / "AppData" / "Local") / "kvscope";
}

std::vector<std::filesystem::path> ollamaServiceFolders() {
    return {};  // Ollama runs as the user
}

std::string systemCertificateFile() {
    return {};
}

std::FILE* openFile(const std::filesystem::path& path, const char* mode) {
    const DWORD disposition = *mode == 'r' ? OPEN_EXISTING : *mode == 'a' ? OPEN_ALWAYS : CREATE_ALWAYS;
    if (std::error_code ignored; is_directory(path, ignored)) {
        errno = EISDIR;  // rather than "access denied"
        return nullptr;
    }
    return streamOf(openHandle(path, *mode == 'r' ? GENERIC_READ : GENERIC_WRITE, disposition), mode);
}

std::FILE* createPrivateFile(const std::filesystem::path& path) {
    const auto descriptor = ownerOnlyDescriptor();
    if (!descriptor) {
        return streamOf(nullptr, "wb");
    }
    SECURITY_ATTRIBUTES security{.nLength = sizeof security, .lpSecurityDescriptor = descriptor.get()};
    return streamOf(openHandle(path, GENERIC_WRITE, CREATE_NEW, FILE_ATTRIBUTE_NORMAL, &security), "wb");
}

void restrictToOwner(const std::filesystem::path& path) {
    if (const auto descriptor = ownerOnlyDescriptor()) {
        SetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, descriptor.get());
    }
}

std::uint64_t availableMemoryBytes() {
    MEMORYSTATUSEX memory{.dwLength = sizeof memory};
    GlobalMemoryStatusEx(&memory);
    // Windows counts the mapped weights that we have read as taken, though it would give them up on demand.
    PROCESS_MEMORY_COUNTERS own{};
    GetProcessMemoryInfo(GetCurrentProcess(), &own, sizeof own);
    const std::uint64_t mappedBytes = own.WorkingSetSize - std::min(own.WorkingSetSize, own.PagefileUsage);
    return std::min(memory.ullAvailPhys + mappedBytes, memory.ullAvailPageFile);  // the second is the commit headroom
}

void preferHugePages(std::span<std::byte> /*memory*/) {}  // they need a privilege that users do not have

int usableCoreCount() {
    DWORD bytes = 0;
    GetLogicalProcessorInformation(nullptr, &bytes);
    std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
    GetLogicalProcessorInformation(parts.data(), &bytes);
    const auto cores = std::ranges::count_if(parts, [allowed = allowedProcessors()](const auto& part) {
        return part.Relationship == RelationProcessorCore && (part.ProcessorMask & allowed) != 0;
    });
    return static_cast<int>(cores > 0 ? cores : std::max(1U, std::thread::hardware_concurrency()));
}

int currentProcessor() {
    return static_cast<int>(GetCurrentProcessorNumber());
}

void moveOffProcessors(std::span<const int> taken) {
    DWORD_PTR others = allowedProcessors();
    for (const int processor : taken) {
        if (processor >= 0 && processor < processorsInGroup) {
            others &= ~(DWORD_PTR{1} << processor);
        }
    }
    if (const DWORD_PTR allowed = others != 0 ? SetThreadAffinityMask(GetCurrentThread(), others) : 0; allowed != 0) {
        SetThreadAffinityMask(GetCurrentThread(), allowed);
    }
}

std::string processorName() {
    std::string name =
        registryText(HKEY_LOCAL_MACHINE, LR"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)", L"ProcessorNameString");
    name.erase(name.find_last_not_of(' ') + 1);
    return name.empty() ? "CPU" : name;
}

std::string operatingSystemName() {
    // Windows 11 still gives its product's name as "Windows 10", so only the build number tells them apart.
    const std::string build =
        registryText(HKEY_LOCAL_MACHINE, LR"(SOFTWARE\Microsoft\Windows NT\CurrentVersion)", L"CurrentBuildNumber");
    const bool isWine = GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "wine_get_version") != nullptr;
    return fmt::format("Windows, build {}{}, x86_64", build, isWine ? " (Wine)" : "");
}

// The driver's version is the last five digits of the file's version: 32.0.15.8088 is driver 580.88.
std::optional<std::string> nvidiaDriverVersion() {
    const std::filesystem::path file = std::filesystem::path(wideTextFrom(GetSystemDirectoryW)) / "nvcuda.dll";
    std::vector<std::byte> resource(GetFileVersionInfoSizeW(file.c_str(), nullptr));
    void* found = nullptr;
    UINT foundBytes = 0;
    if (resource.empty() ||
        GetFileVersionInfoW(file.c_str(), 0, static_cast<DWORD>(resource.size()), resource.data()) == 0 ||
        VerQueryValueW(resource.data(), L"\\", &found, &foundBytes) == 0 || foundBytes < sizeof(VS_FIXEDFILEINFO)) {
        return std::nullopt;
    }
    const DWORD lastTwoParts = static_cast<const VS_FIXEDFILEINFO*>(found)->dwFileVersionLS;
    const int digits = HIWORD(lastTwoParts) % 10 * 10000 + LOWORD(lastTwoParts);
    return fmt::format("{}.{:02}", digits / 100, digits % 100);
}

bool hasNvidiaCard() {
    constexpr ULONG filter = CM_GETIDLIST_FILTER_ENUMERATOR | CM_GETIDLIST_FILTER_PRESENT;
    ULONG length = 0;
    if (CM_Get_Device_ID_List_SizeW(&length, L"PCI", filter) != CR_SUCCESS || length == 0) {
        return false;
    }
    std::wstring ids(length, L'\0');
    return CM_Get_Device_ID_ListW(L"PCI", ids.data(), length, filter) == CR_SUCCESS &&
           ids.find(L"PCI\\VEN_10DE&") != std::wstring::npos;
}

}  // namespace kvscope
