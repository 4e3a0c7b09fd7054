#include "cuda/kernel_timer.h"

#include "cuda/context.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace kvscope::cuda {
namespace {

constexpr std::string_view timingActivity = "timing kernels";

// An idle GPU stamps the first event at once, and the time that the host then takes to launch would count as the
// kernel's. So the stream pauses before each batch, for longer than the host takes to queue it. The pause has a fixed
// length, because a stream that waited for the host would deadlock with any call that waits for the stream.
constexpr std::size_t launchesPerPause = 32;

void CUDA_CB pauseStream(void* /*unused*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

KernelTimer::~KernelTimer() {
    if (context_.tryMakeCurrent()) {
        for (CUevent event : events_) {
            context_.driver().cuEventDestroy(event);
        }
    }
}

void KernelTimer::start() {
    if (pending_.size() % launchesPerPause == 0) {
        context_.check(context_.driver().cuLaunchHostFunc(context_.stream(), pauseStream, nullptr), timingActivity);
    }
    while (events_.size() < 2 * (pending_.size() + 1)) {
        CUevent event = nullptr;
        context_.check(context_.driver().cuEventCreate(&event, CU_EVENT_DEFAULT), timingActivity);
        events_.push_back(event);
    }
    record(2 * pending_.size());
}

void KernelTimer::stop(std::string_view name) {
    record(2 * pending_.size() + 1);
    pending_.push_back(name);
}

void KernelTimer::record(std::size_t event) {
    context_.check(context_.driver().cuEventRecord(events_[event], context_.stream()), timingActivity);
}

void KernelTimer::collect() {
    for (std::size_t launch = 0; launch < pending_.size(); ++launch) {
        float milliseconds = 0;
        context_.check(
            context_.driver().cuEventElapsedTime(&milliseconds, events_[2 * launch], events_[2 * launch + 1]),
            timingActivity);
        KernelTime& total = totals_[pending_[launch]];
        total.name = pending_[launch];
        ++total.launches;
        total.seconds += milliseconds / 1000.0;
    }
    pending_.clear();
}

std::vector<KernelTime> KernelTimer::totals() const {
    std::vector<KernelTime> times;
    times.reserve(totals_.size());
    for (const auto& [name, total] : totals_) {
        times.push_back(total);
    }
    std::ranges::stable_sort(times, std::greater(), &KernelTime::seconds);
    return times;
}

}  // namespace kvscope::cuda
