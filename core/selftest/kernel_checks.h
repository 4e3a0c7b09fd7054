// The self-test's checks of single operations. Each runs on a device, and is held against a plain loop on the CPU.
#pragma once

#include "selftest/plain_loops.h"

namespace kvscope::selftest {

// A wrong result that has no size, such as another token or another guard. The message is a clause.
class Mismatch : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

// The worst row's relative error that each way of rounding may leave.
inline constexpr double exactTolerance = 0;
inline constexpr double floatTolerance = 2e-5;          // fp32 sums in another order
inline constexpr double roundedInputTolerance = 1e-4;   // the CPU's 16-bit activations, for quantised weights
inline constexpr double softmaxTolerance = 1e-4;        // a sum of exponentials over a whole vocabulary
inline constexpr double halfCacheTolerance = 3e-3;      // fp16 keys and values
inline constexpr double bfloatProductTolerance = 8e-3;  // both factors of a product on tensor cores

struct KernelCheck {
    std::string name;
    double allowed = exactTolerance;
    std::function<double(DeviceRig&)> measure;  // gives the worst error, or throws Mismatch
    bool quick = false;                         // part of the quick form, and within quickLimits
    FastKernels suspects;                       // those that it may launch, and that are blamed first if it fails
};

inline constexpr WorkLimits quickLimits{.tokens = 72,
                                        .sequences = 8,
                                        .columns = 256,
                                        .heads = 4,
                                        .headDim = maxHeadDim,
                                        .vocabulary = 2500,
                                        .contextTokens = 256,
                                        .adapterRank = 0};

inline constexpr WorkLimits fullLimits{.tokens = 160,
                                       .sequences = 16,
                                       .columns = 4352,
                                       .heads = 8,
                                       .headDim = maxHeadDim,
                                       .vocabulary = 70001,
                                       .contextTokens = 1024,
                                       .adapterRank = 16};

// A large GPU splits small work until each block makes one turn of its loop. Under these limits a block makes them all.
inline constexpr WorkLimits unsplitLimits{.tokens = 72,
                                          .sequences = 1,
                                          .columns = 512,
                                          .heads = 4,
                                          .headDim = maxHeadDim,
                                          .vocabulary = 1,
                                          .contextTokens = 512,
                                          .splits = 1};

std::vector<KernelCheck> productChecks(const DeviceDescription& device);
std::vector<KernelCheck> attentionChecks();
std::vector<KernelCheck> tokenChecks();  // the embedding, the choice of rows, and sampling

// One sequence of this many tokens, with no cache.
Step plainStep(DeviceRig& rig, int tokens);

// Throws Mismatch unless the sequences' guards found these; those past the list must have found nothing.
void requireFaults(DeviceRig& rig, const Step& step, const std::vector<FaultSite>& expected = {});

}  // namespace kvscope::selftest
