// The self-test's checks of single operations. Each runs on a device, and is compared with a plain loop on the CPU.
#pragma once

#include "selftest/plain_loops.h"

namespace kvscope::selftest {

// A failure that has no numeric error, such as a wrong token or a wrong fault. The message is a clause.
class Mismatch : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

// The largest relative error in a row that each kind of rounding may cause.
inline constexpr double exactTolerance = 0;
inline constexpr double floatTolerance = 2e-5;          // fp32 sums in another order
inline constexpr double roundedInputTolerance = 1e-4;   // the CPU's 16-bit activations, for quantised weights
inline constexpr double softmaxTolerance = 1e-4;        // a sum of exponentials over a whole vocabulary
inline constexpr double halfCacheTolerance = 3e-3;      // fp16 keys and values
inline constexpr double bfloatProductTolerance = 8e-3;  // both factors of a product on tensor cores

struct KernelCheck {
    std::string name;
    double allowed = exactTolerance;
    std::function<double(DeviceRig&)> measure;  // returns the worst error, or throws Mismatch
    bool quick = false;    // the check is part of the quick self-test, and stays within quickLimits
    FastKernels suspects;  // the fast kernels that the check may launch, which are blamed first if it fails
};

inline constexpr WorkLimits quickLimits{.tokens = 72,
                                        .sequences = 8,
                                        .columns = 256,
                                        .heads = 4,
                                        .headDim = maxHeadDim,
                                        .vocabulary = 2500,
                                        .contextTokens = 256,
                                        .adapterRank = 0,
                                        .experts = 64,
                                        .routesPerToken = 3,
                                        .expertWidth = 32,
                                        .expertColumns = 64};

inline constexpr WorkLimits fullLimits{.tokens = 160,
                                       .sequences = 16,
                                       .columns = 4352,
                                       .heads = 8,
                                       .headDim = maxHeadDim,
                                       .vocabulary = 70001,
                                       .contextTokens = 1024,
                                       .adapterRank = 16,
                                       .experts = maxExperts,
                                       .routesPerToken = 4,
                                       .expertWidth = 256,
                                       .expertColumns = 256};

// A large GPU splits small work so that each block runs its loop once. With these limits one block runs the whole loop.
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
std::vector<KernelCheck> rowChecks();
std::vector<KernelCheck> recurrentChecks();
std::vector<KernelCheck> expertChecks(const DeviceDescription& device);
std::vector<KernelCheck> tokenChecks();  // the embedding, the choice of rows, and sampling

// Returns a step for one sequence of this many tokens, with no KV cache.
Step plainStep(DeviceRig& rig, int tokens);

// Throws Mismatch unless each sequence reported its `expected` fault. Sequences past the list must report none.
void requireFaults(DeviceRig& rig, const Step& step, const std::vector<FaultSite>& expected = {});

}  // namespace kvscope::selftest
