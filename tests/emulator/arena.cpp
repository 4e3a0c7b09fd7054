#include "arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <new>
#include <string_view>

#ifdef KVSCOPE_EMULATOR_ASAN
#include <sanitizer/asan_interface.h>
#endif

namespace kvscope::emulator {
namespace {

constexpr std::size_t spareAddressBytes = std::size_t{1} << 30;
constexpr std::size_t hugePageBytes = std::size_t{2} << 20;

std::size_t roundUp(std::size_t bytes, std::size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

// What an allocation takes from the free memory. The driver gives whole pages of 2 MiB to one of more than 1 MiB.
std::size_t chargeFor(std::size_t bytes) {
    return roundUp(bytes, bytes > std::size_t{1} << 20 ? std::size_t{2} << 20 : 512);
}

std::size_t footprint(std::size_t bytes) {
    return roundUp(bytes, granuleBytes) + granuleBytes;
}

void setAddressable([[maybe_unused]] std::byte* memory, [[maybe_unused]] std::size_t bytes,
                    [[maybe_unused]] bool addressable) {
#ifdef KVSCOPE_EMULATOR_ASAN
    (addressable ? __asan_unpoison_memory_region : __asan_poison_memory_region)(memory, bytes);
#endif
}

std::array<std::atomic<const Arena*>, 64> liveArenas;
struct sigaction earlierAction;

// Returning runs the access again, this time under the handler that was there before.
void explainFault(int /*signal*/, siginfo_t* fault, void* /*context*/) {
    for (const Arena* arena : liveArenas) {
        if (arena != nullptr && arena->spans(fault->si_addr)) {
            constexpr std::string_view message = "CUDA emulator: the host touched device memory\n";
            [[maybe_unused]] const auto written = write(STDERR_FILENO, message.data(), message.size());
        }
    }
    sigaction(SIGSEGV, &earlierAction, nullptr);
}

void watchForHostAccess() {
    struct sigaction action{};
    sigaction(SIGSEGV, nullptr, &action);
    if (action.sa_sigaction != explainFault) {
        action.sa_sigaction = explainFault;
        action.sa_flags = SA_SIGINFO | SA_ONSTACK;
        sigaction(SIGSEGV, &action, &earlierAction);
    }
}

void replaceLiveArena(const Arena* from, const Arena* to) {
    if (auto* const slot = std::find(liveArenas.begin(), liveArenas.end(), from); slot != liveArenas.end()) {
        *slot = to;
    }
}

}  // namespace

void poison(void* memory, std::size_t bytes) {
    auto* words = static_cast<std::uint64_t*>(memory);
    const std::size_t count = roundUp(bytes, sizeof(*words)) / sizeof(*words);
    for (std::size_t i = 0; i < count; ++i) {
        words[i] = 0x7FFF7FFF7FFF7FFF;
    }
}

Mapping::Mapping(std::size_t bytes)
    : data_(static_cast<std::byte*>(
          mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))),
      size_(bytes) {
    if (data_ == MAP_FAILED) {
        throw std::bad_alloc();
    }
}

Mapping::~Mapping() {
    munmap(data_, size_);
}

Arena::Arena(std::size_t capacityBytes, bool backed)
    : backed_(backed), freeBytes_(capacityBytes), memory_(2 * roundUp(capacityBytes, granuleBytes) + spareAddressBytes),
      usedBytes_(memory_.size() / granuleBytes * sizeof(std::uint16_t)) {
    madvise(memory_.data(), memory_.size(), MADV_HUGEPAGE);  // `open` and `close` take time for every page
    setAddressable(memory_.data(), backed ? highWater_ : 0, false);
    replaceLiveArena(nullptr, this);
    watchForHostAccess();
}

Arena::~Arena() {
    replaceLiveArena(this, nullptr);
    setAddressable(memory_.data(), backed_ ? highWater_ : 0, true);
}

bool Arena::fitsAt(std::size_t offset, std::size_t bytes) const {
    const auto next = allocations_.lower_bound(offset);
    return offset + footprint(bytes) <= (next == allocations_.end() ? memory_.size() : next->first);
}

std::byte* Arena::allocate(std::size_t bytes) {
    if (bytes > freeBytes_ || chargeFor(bytes) > freeBytes_) {
        return nullptr;
    }
    std::size_t offset = fitsAt(highWater_, bytes) ? highWater_ : granuleBytes;
    for (auto earlier = allocations_.begin(); !fitsAt(offset, bytes); ++earlier) {
        if (earlier == allocations_.end()) {
            return nullptr;
        }
        offset = earlier->first + footprint(earlier->second);
    }
    allocations_.emplace(offset, bytes);
    highWater_ = std::max(highWater_, offset + footprint(bytes));
    freeBytes_ -= chargeFor(bytes);
    std::byte* memory = memory_.data() + offset;
    if (backed_) {
        // Protecting a part of a huge page would split it.
        const std::uintptr_t base = view().base;
        const std::size_t first = std::max((base + offset) / hugePageBytes * hugePageBytes, base) - base;
        const std::size_t end = std::min(roundUp(base + offset + bytes, hugePageBytes) - base, memory_.size());
        mprotect(memory_.data() + first, end - first, PROT_READ | PROT_WRITE);
        poison(memory, bytes);
        mprotect(memory_.data() + first, end - first, open_ ? PROT_READ | PROT_WRITE : PROT_NONE);
        mark(offset, bytes, true);
    }
    return memory;
}

bool Arena::release(const void* address) {
    const auto found = allocations_.find(reinterpret_cast<std::uintptr_t>(address) - view().base);
    if (found == allocations_.end()) {
        return false;
    }
    const auto [offset, bytes] = *found;
    allocations_.erase(found);
    freeBytes_ += chargeFor(bytes);
    if (backed_) {
        madvise(memory_.data() + offset, footprint(bytes), MADV_DONTNEED);
        mark(offset, bytes, false);
    }
    return true;
}

void Arena::mark(std::size_t offset, std::size_t bytes, bool allocated) {
    auto* used = reinterpret_cast<std::uint16_t*>(usedBytes_.data()) + offset / granuleBytes;
    for (std::size_t done = 0; done < bytes; done += granuleBytes) {
        *used++ = allocated ? static_cast<std::uint16_t>(std::min(bytes - done, granuleBytes)) : 0;
    }
    setAddressable(memory_.data() + offset, footprint(bytes), false);
    setAddressable(memory_.data() + offset, allocated ? bytes : 0, true);
}

bool Arena::holds(const void* address, std::size_t bytes) const {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(address) - view().base;
    auto found = allocations_.upper_bound(offset);
    if (found == allocations_.begin()) {
        return false;
    }
    --found;
    return bytes <= found->second && offset - found->first <= found->second - bytes;
}

bool Arena::spans(const void* address) const {
    return reinterpret_cast<std::uintptr_t>(address) - view().base < memory_.size();
}

ArenaView Arena::view() const {
    return {reinterpret_cast<std::uintptr_t>(memory_.data()), memory_.size(),
            reinterpret_cast<const std::uint16_t*>(usedBytes_.data())};
}

void Arena::open() {
    open_ = true;
    mprotect(memory_.data(), memory_.size(), PROT_READ | PROT_WRITE);
}

void Arena::close() {
    open_ = false;
    mprotect(memory_.data(), memory_.size(), PROT_NONE);
}

}  // namespace kvscope::emulator
