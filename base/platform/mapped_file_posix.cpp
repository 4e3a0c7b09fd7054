#include "platform/mapped_file.h"

#include "error.h"
#include "files.h"
#include "platform/file_version.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

namespace kvscope {

struct MappingWatch {
    std::atomic<bool> taken = false;
    std::atomic<std::uintptr_t> begin = 0;
    std::atomic<std::size_t> size = 0;
    std::atomic<bool> lostPages = false;
};

namespace {

// A signal handler can reach only static storage, and cannot take a lock.
std::array<MappingWatch, 4096> watches;
struct sigaction earlierHandler{};

void onBusError(int /*signal*/, siginfo_t* information, void* /*context*/) {
    const auto address = reinterpret_cast<std::uintptr_t>(information->si_addr);
    for (MappingWatch& watch : watches) {
        if (address - watch.begin < watch.size) {
            watch.lostPages = true;
            if (mmap(reinterpret_cast<void*>(watch.begin.load()), watch.size, PROT_READ,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
                return;
            }
        }
    }
    sigaction(SIGBUS, &earlierHandler, nullptr);
    raise(SIGBUS);
}

MappingWatch* takeWatch() {
    static std::once_flag installed;
    std::call_once(installed, [] {
        struct sigaction action{};
        action.sa_sigaction = onBusError;
        action.sa_flags = SA_SIGINFO;
        sigaction(SIGBUS, &action, &earlierHandler);
    });
    for (MappingWatch& watch : watches) {
        if (!watch.taken.exchange(true)) {
            watch.lostPages = false;
            return &watch;
        }
    }
    errno = EMFILE;
    return nullptr;
}

FileVersion versionOf(const struct stat& status) {
    return {static_cast<std::uint64_t>(status.st_size),
            static_cast<std::uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 + status.st_mtim.tv_nsec};
}

}  // namespace

struct MappedFile::State {
    ~State() {
        if (watch != nullptr) {
            if (const std::size_t size = watch->size.exchange(0); size > 0) {
                munmap(reinterpret_cast<void*>(watch->begin.load()), size);
            }
            watch->taken = false;
        }
        if (descriptor >= 0) {
            close(descriptor);
        }
    }

    std::string name;
    int descriptor = -1;
    struct stat status{};
    MappingWatch* watch = nullptr;
};

MappedFile::MappedFile(const std::filesystem::path& path) : state_(std::make_unique<State>()) {
    State& state = *state_;
    state.name = toUtf8(path);
    const auto require = [&state](bool succeeded) {
        if (!succeeded) {
            const std::string cause = std::generic_category().message(errno);
            throw Error("Cannot read {}: {}.", state.name, cause);
        }
    };
    state.descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    require(state.descriptor >= 0 && fstat(state.descriptor, &state.status) == 0);
    if (!S_ISREG(state.status.st_mode)) {
        throw Error("{} is a folder, a pipe or a device. Give a regular file.", state.name);
    }
    state.watch = takeWatch();
    require(state.watch != nullptr);
    if (const auto size = static_cast<std::size_t>(state.status.st_size); size > 0) {
        void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, state.descriptor, 0);
        require(address != MAP_FAILED);
        // Data read from the disk then lands in huge pages, if the file system has them. Huge pages are mapped and
        // unmapped many times faster, and stream a little faster.
        madvise(address, size, MADV_HUGEPAGE);
        state.watch->begin = reinterpret_cast<std::uintptr_t>(address);
        state.watch->size = size;
        bytes_ = {static_cast<const std::byte*>(address), size};
    }
}

MappedFile::~MappedFile() = default;

void MappedFile::release(std::span<const std::byte> part) const {
    const auto begin = reinterpret_cast<std::uintptr_t>(bytes_.data());
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(part.data()) - begin;
    if (offset < bytes_.size() && part.size() <= bytes_.size() - offset) {
        const std::uintptr_t withinPage = offset % static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
        madvise(reinterpret_cast<void*>(begin + offset - withinPage), part.size() + withinPage, MADV_DONTNEED);
    }
}

void MappedFile::requireIntact() const {
    struct stat now{};
    const bool reachable = fstat(state_->descriptor, &now) == 0;
    requireSameFile(state_->name, versionOf(state_->status), reachable ? std::optional(versionOf(now)) : std::nullopt,
                    state_->watch->lostPages);
}

}  // namespace kvscope
