// interrupt.h, shared_library.h and system.h for Linux.
#include "error.h"
#include "platform/interrupt.h"
#include "platform/shared_library.h"
#include "platform/system.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <fstream>
#include <map>
#include <set>
#include <thread>
#include <vector>

namespace kvscope {
namespace {

// What follows `key` on the first line of the file that starts with it.
std::optional<std::string> lineAfter(const std::filesystem::path& file, std::string_view key = {}) {
    std::ifstream stream(file);
    for (std::string line; std::getline(stream, line);) {
        if (line.starts_with(key)) {
            return line.substr(key.size());
        }
    }
    return std::nullopt;
}

std::optional<std::uint64_t> numberAfter(const std::filesystem::path& file, std::string_view key = {}) {
    const std::string line = lineAfter(file, key).value_or("");
    char* end = nullptr;
    const std::uint64_t number = std::strtoull(line.c_str(), &end, 10);
    return end == line.c_str() ? std::nullopt : std::optional(number);
}

// The process's cgroup and those above it; the limits of each apply.
std::vector<std::filesystem::path> cgroupFolders() {
    std::vector<std::filesystem::path> folders{"/sys/fs/cgroup"};
    for (const auto& part : std::filesystem::path(lineAfter("/proc/self/cgroup", "0::/").value_or(""))) {
        folders.push_back(folders.back() / part);
    }
    return folders;
}

// A signal handler can reach only static storage, and may do little more there than post a semaphore.
sem_t interruptSemaphore;
std::atomic<int> latestInterruptSignal;

void onInterrupt(int signal) {
    latestInterruptSignal = signal;
    sem_post(&interruptSemaphore);
}

std::array<char, PATH_MAX> fileToRemove;

void onTermination(int signal) {
    unlink(fileToRemove.data());
    std::signal(signal, SIG_DFL);
    raise(signal);
}

}  // namespace

std::optional<std::string> environmentVariable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

std::filesystem::path homeFolder() {
    return environmentVariable("HOME").value_or(".");
}

std::filesystem::path stateFolder() {
    const auto root = environmentVariable("XDG_STATE_HOME");
    return (root ? std::filesystem::path(*root) : homeFolder() / ".local" / "state") / "kvscope";
}

std::vector<std::filesystem::path> ollamaServiceFolders() {
    // These are the folders of Ollama's own installer, of distributions' packages, and of the snap.
    return {"/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama/models",
            "/var/lib/ollama", "/var/snap/ollama/common/models"};
}

std::string systemCertificateFile() {
    // The first file is Debian's and Arch's, the next two are Fedora's, and the last is openSUSE's.
    for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
                             "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
        if (access(file, R_OK) == 0) {
            return file;
        }
    }
    return {};
}

std::FILE* openFile(const std::filesystem::path& path, const char* mode) {
    return std::fopen(path.c_str(), mode);
}

std::FILE* createPrivateFile(const std::filesystem::path& path) {
    const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return descriptor < 0 ? nullptr : fdopen(descriptor, "wb");
}

void restrictToOwner(const std::filesystem::path& path) {
    if (struct stat status{}; stat(path.c_str(), &status) == 0 && (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
        chmod(path.c_str(), status.st_mode & S_IRWXU);
    }
}

std::uint64_t availableMemoryBytes() {
    const auto physicalKiB = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 1024);
    std::uint64_t available = numberAfter("/proc/meminfo", "MemAvailable:").value_or(physicalKiB) * 1024;
    // Cached file pages are given up on demand, so only anonymous memory counts against a limit.
    const auto applyLimit = [&](std::optional<std::uint64_t> limit, std::optional<std::uint64_t> used) {
        if (limit) {
            available = std::min(available, *limit - std::min(*limit, used.value_or(0)));
        }
    };
    for (const auto& folder : cgroupFolders()) {
        applyLimit(numberAfter(folder / "memory.max"), numberAfter(folder / "memory.stat", "anon "));
    }
    applyLimit(numberAfter("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
               numberAfter("/sys/fs/cgroup/memory/memory.stat", "total_rss "));
    return available;
}

void preferHugePages(std::span<std::byte> memory) {
    if (!memory.empty()) {
        madvise(memory.data(), memory.size(), MADV_HUGEPAGE);
    }
}

int usableCoreCount() {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
    }
    std::set<std::string> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &allowed)) {
            const auto siblings = fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
            cores.insert(lineAfter(siblings).value_or(std::to_string(cpu)));
        }
    }
    auto count = static_cast<std::uint64_t>(cores.size());
    for (const auto& folder : cgroupFolders()) {
        std::uint64_t quota = 0;
        std::uint64_t period = 0;
        if (std::ifstream(folder / "cpu.max") >> quota >> period && period > 0) {
            count = std::min(count, (quota + period - 1) / period);
        }
    }
    return std::max(1, static_cast<int>(count));
}

int currentProcessor() {
    return sched_getcpu();
}

void moveOffProcessors(std::span<const int> taken) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        return;
    }
    cpu_set_t others = allowed;
    for (const int processor : taken) {
        if (processor >= 0) {
            CPU_CLR(processor, &others);
        }
    }
    if (CPU_COUNT(&others) > 0 && sched_setaffinity(0, sizeof others, &others) == 0) {
        sched_setaffinity(0, sizeof allowed, &allowed);
    }
}

std::string processorName() {
    return lineAfter("/proc/cpuinfo", "model name\t: ").value_or("CPU");
}

std::string operatingSystemName() {
    std::string name = lineAfter("/etc/os-release", "PRETTY_NAME=").value_or("Linux");
    std::erase(name, '"');
    utsname kernel{};
    uname(&kernel);
    return fmt::format("{}, kernel {}, {}", name, kernel.release, kernel.machine);
}

std::optional<std::string> nvidiaDriverVersion() {
    return lineAfter("/sys/module/nvidia/version");
}

bool hasNvidiaCard() {
    std::error_code noBus;
    return std::ranges::any_of(
        std::filesystem::directory_iterator("/sys/bus/pci/devices", noBus), [](const auto& device) {
            const bool isDisplayController = lineAfter(device.path() / "class", "0x03").has_value();
            return isDisplayController && lineAfter(device.path() / "vendor") == "0x10de";
        });
}

SharedLibrary::SharedLibrary(const std::filesystem::path& file) : handle_(dlopen(file.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) {
        throw Error("{}", dlerror());
    }
}

void* SharedLibrary::find(const char* symbol) const {
    return dlsym(handle_, symbol);
}

std::vector<std::filesystem::path> loadedLibraries() {
    std::set<std::filesystem::path> files;
    const auto note = [](dl_phdr_info* library, std::size_t /*infoBytes*/, void* found) {
        std::error_code missing;  // the program itself and the kernel's own library have no file
        if (auto file = std::filesystem::canonical(library->dlpi_name, missing); !missing) {
            static_cast<decltype(&files)>(found)->insert(std::move(file));
        }
        return 0;
    };
    dl_iterate_phdr(note, &files);
    return {files.begin(), files.end()};
}

struct InterruptScope::State {
    std::stop_source source;
    std::atomic<bool> leaving = false;
    std::map<int, struct sigaction> previous;  // by signal
    std::thread watcher;
};

InterruptScope::InterruptScope(Interrupts caught) : state_(std::make_unique<State>()) {
    sem_init(&interruptSemaphore, 0, 0);
    struct sigaction action{};
    action.sa_handler = onInterrupt;
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, &state_->previous[SIGINT]);
    if (caught == Interrupts::AnyRequestToEnd) {
        for (const int signal : {SIGTERM, SIGHUP}) {
            struct sigaction& previous = state_->previous[signal];
            if (sigaction(signal, nullptr, &previous) == 0 && previous.sa_handler != SIG_IGN) {  // as under nohup
                sigaction(signal, &action, nullptr);
            }
        }
    }
    state_->watcher = std::thread([state = state_.get()] {
        // Tools such as timeout(1) send the signal twice in quick succession, which must not count as a second Ctrl-C.
        constexpr std::chrono::milliseconds sameKeyPress(500);
        std::chrono::steady_clock::time_point firstPress;
        while (!state->leaving) {
            if (sem_wait(&interruptSemaphore) != 0 || state->leaving) {
                continue;
            }
            if (state->source.request_stop()) {
                firstPress = std::chrono::steady_clock::now();
            } else if (std::chrono::steady_clock::now() - firstPress > sameKeyPress) {
                unlink(fileToRemove.data());
                _exit(128 + SIGINT);
            }
        }
    });
}

InterruptScope::~InterruptScope() {
    for (const auto& [signal, action] : state_->previous) {
        sigaction(signal, &action, nullptr);
    }
    state_->leaving = true;
    sem_post(&interruptSemaphore);
    state_->watcher.join();
    sem_destroy(&interruptSemaphore);
}

std::stop_token InterruptScope::token() const {
    return state_->source.get_token();
}

bool InterruptScope::wasCtrlC() const {
    return state_->source.stop_requested() && latestInterruptSignal == SIGINT;
}

void removeOnTermination(const std::filesystem::path& file) {
    fileToRemove = {};
    file.native().copy(fileToRemove.data(), fileToRemove.size() - 1);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
        if (std::signal(signal, onTermination) == SIG_IGN) {
            std::signal(signal, SIG_IGN);  // as nohup left it
        }
    }
}

void surviveClosedPipes() {
    std::signal(SIGPIPE, SIG_IGN);
}

void surviveFileSizeLimit() {
    std::signal(SIGXFSZ, SIG_IGN);
}

}  // namespace kvscope
