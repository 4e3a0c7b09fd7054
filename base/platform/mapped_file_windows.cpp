#include "error.h"
#include "files.h"
#include "platform/mapped_file.h"
#include "platform/windows_api.h"

#include <list>
#include <mutex>

namespace kvscope {

struct WatchedView {
    void* begin = nullptr;
    std::size_t size = 0;
    bool lostPages = false;  // zeros have taken the view's place
};

namespace {

// An exception handler can reach only static storage. It runs on the thread that faulted, so it may take a lock.
struct WatchedViews {
    std::mutex mutex;
    std::list<WatchedView> list;
};

WatchedViews& watchedViews();

// An access violation is handled too. A second thread gets one while the first is replacing the view with zeros, and
// Wine reports every lost page as one.
LONG WINAPI onLostPage(EXCEPTION_POINTERS* pointers) {
    const EXCEPTION_RECORD& record = *pointers->ExceptionRecord;
    if ((record.ExceptionCode != EXCEPTION_IN_PAGE_ERROR && record.ExceptionCode != EXCEPTION_ACCESS_VIOLATION) ||
        record.ExceptionInformation[0] != EXCEPTION_READ_FAULT) {
        return EXCEPTION_CONTINUE_SEARCH;
    }
    const std::lock_guard lock(watchedViews().mutex);
    for (WatchedView& view : watchedViews().list) {
        if (record.ExceptionInformation[1] - reinterpret_cast<ULONG_PTR>(view.begin) < view.size) {
            if (!view.lostPages) {
                view.lostPages =
                    UnmapViewOfFile(view.begin) != 0 &&
                    VirtualAlloc(view.begin, view.size, MEM_RESERVE | MEM_COMMIT, PAGE_READONLY) != nullptr;
            }
            return view.lostPages ? EXCEPTION_CONTINUE_EXECUTION : EXCEPTION_CONTINUE_SEARCH;
        }
    }
    return EXCEPTION_CONTINUE_SEARCH;
}

// Never destroyed, since the handler stays until the process ends.
WatchedViews& watchedViews() {
    static WatchedViews* const views = [] {
        AddVectoredExceptionHandler(0, onLostPage);
        return new WatchedViews;
    }();
    return *views;
}

}  // namespace

struct MappedFile::State {
    ~State() {
        if (view) {
            const std::lock_guard lock(watchedViews().mutex);
            (*view)->lostPages ? VirtualFree((*view)->begin, 0, MEM_RELEASE) : UnmapViewOfFile((*view)->begin);
            watchedViews().list.erase(*view);
        }
    }

    std::string name;
    WindowsHandle file;
    FileVersion version;
    std::optional<std::list<WatchedView>::iterator> view;  // an empty file has none
};

MappedFile::MappedFile(const std::filesystem::path& path) : state_(std::make_unique<State>()) {
    State& state = *state_;
    state.name = toUtf8(path);
    const auto require = [&state](bool succeeded) {
        if (!succeeded) {
            const std::string cause = messageOfWindowsError(GetLastError());
            throw Error("Cannot read {}: {}.", state.name, cause);
        }
    };
    state.file = openHandle(path, GENERIC_READ, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    require(state.file != nullptr);
    const auto version = versionOf(state.file.get());
    if (!version) {
        throw Error("{} is a folder, a pipe or a device. Give a regular file.", state.name);
    }
    state.version = *version;
    if (const std::size_t size = version->sizeBytes; size > 0) {
        const WindowsHandle mapping(CreateFileMappingW(state.file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr));
        require(mapping != nullptr);
        void* address = MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, size);
        require(address != nullptr);
        WatchedViews& views = watchedViews();
        const std::lock_guard lock(views.mutex);
        state.view = views.list.insert(views.list.end(), {address, size});
        bytes_ = {static_cast<const std::byte*>(address), size};
    }
}

MappedFile::~MappedFile() = default;

// Unlocking pages that were never locked removes them from the working set.
void MappedFile::release(std::span<const std::byte> part) const {
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(part.data()) - reinterpret_cast<std::uintptr_t>(bytes_.data());
    if (offset < bytes_.size() && part.size() <= bytes_.size() - offset) {
        VirtualUnlock(const_cast<std::byte*>(part.data()), part.size());
    }
}

void MappedFile::requireIntact() const {
    const auto now = versionOf(state_->file.get());
    const std::lock_guard lock(watchedViews().mutex);
    requireSameFile(state_->name, state_->version, now, state_->view && (*state_->view)->lostPages);
}

}  // namespace kvscope
