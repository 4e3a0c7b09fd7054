// Measures the time that a GPU spends in each kernel, with a pair of events around every launch.
#pragma once

#include "device.h"

#include <cuda.h>

#include <map>
#include <vector>

namespace kvscope::cuda {

class Context;

class KernelTimer {
public:
    explicit KernelTimer(Context& context) : context_(context) {}
    ~KernelTimer();
    KernelTimer(const KernelTimer&) = delete;
    KernelTimer& operator=(const KernelTimer&) = delete;

    // These go around a launch. A `start` with no `stop` counts for nothing. `name` must outlive the timer.
    void start();
    void stop(std::string_view name);

    // Adds up the launches since the last call. The stream must be idle.
    void collect();

    std::vector<KernelTime> totals() const;  // the longest first

private:
    void record(std::size_t event);

    Context& context_;
    std::vector<CUevent> events_;            // launch i lies between events 2i and 2i + 1
    std::vector<std::string_view> pending_;  // the launches that are not yet collected
    std::map<std::string_view, KernelTime> totals_;
};

}  // namespace kvscope::cuda
