// What a benchmark is to measure, and what it finds.
#pragma once

#include "device.h"
#include "protocol/fault.h"

namespace kvscope {

struct BenchmarkPlan {
    int promptTokens = 512;  // 0 leaves that part out
    int decodeTokens = 64;
    int depthTokens = 0;  // in the cache before either starts
    int repeats = 3;
    int sequences = 1;          // that decode side by side; they share the whole pages of the depth
    bool timesKernels = false;  // in one more run of each part, which the speeds leave out
};

// Speeds are medians of the repeats.
struct BenchmarkResult {
    std::optional<double> prefillTokensPerSecond;
    std::optional<double> decodeTokensPerSecond;     // of all sequences together
    std::optional<double> decodeGigabytesPerSecond;  // weights, keys and values read
    double memoryGigabytesPerSecond = 0;
    std::int64_t computedTokens = 0;  // timed or not
    std::optional<Fault> fault;       // the speeds are then missing

    // For the whole prompt and for all decoding steps, the slowest kernel first. The CPU has none.
    std::vector<KernelTime> prefillKernels;
    std::vector<KernelTime> decodeKernels;
};

}  // namespace kvscope
