// The inputs and results of the diagnostic tools and the benchmark.
#pragma once

#include "device.h"
#include "protocol/capture.h"

#include <algorithm>
#include <span>

namespace kvscope {

struct LabScenario {
    enum class Needs { Nothing, Attention, RecurrentState, Experts };

    std::string_view name;     // "cache-overflow"
    std::string_view mistake;  // "A cache sized to the prompt"
    FaultKind expected;
    Needs needs = Needs::Nothing;  // what some layer of the model must have
};

std::span<const LabScenario> labScenarios();

// Throws an Error that lists the scenarios.
const LabScenario& labScenarioNamed(std::string_view name);

// Whether the model has the kind of layer in which the scenario makes its mistake.
bool canRunOn(const LabScenario& scenario, const ModelSummary& model);

// Throws an Error that says what the model lacks.
void requireRunnable(const LabScenario& scenario, const ModelSummary& model);

struct LabResult {
    SharedCapture capture;   // the run with the mistake; its `fault` is what the guard reported
    bool caught = false;     // the guard reported the expected fault, in the right sequence
    bool recovered = false;  // after the fault, every sequence gave the same logits as in a clean run
    std::string summary;     // in a sentence or two
};

struct Divergence {
    int step = 0;  // index into Capture::steps
    int sequence = 0;
    int position = 0;
    double error = 0;  // ‖replayed − recorded‖ / ‖recorded‖ over the recorded top logits
};

struct ReplayResult {
    bool exact = false;  // compared bit for bit, rather than within `tolerance`
    double tolerance = 0;
    int steps = 0;
    bool sameModel = true;
    std::optional<Divergence> firstDivergence;
    std::optional<Fault> fault;
    std::optional<Fault> recordedFault;
    bool sameFault = false;
    std::string summary;
};

struct DoctorCheck {
    enum class Status { Ok, Warning, Failed, Skipped };

    std::string name;  // "tensors"
    Status status = Status::Ok;
    std::string message;
};

// "ok", "warning", "failed", "skipped"
std::string_view nameOf(DoctorCheck::Status status);

struct DoctorReport {
    std::string model;
    std::vector<DoctorCheck> checks;

    bool passed() const;
};

// The narrowest type in which another engine computed, from the finest to the coarsest.
enum class Precision { Fp32, Fp16, Bf16 };

inline constexpr std::array<std::string_view, 3> precisionNames{"float32", "float16", "bfloat16"};

struct Comparison {
    // Per position, the distance between the distributions, or without a `precision`, ‖theirs − ours‖ / ‖ours‖. It is
    // infinite where theirs are not finite, and 0 for padding.
    std::vector<double> errors;
    double tolerance = 0;
    std::optional<Precision> precision;  // set if distributions were compared, and it chose the tolerance
    int paddingTokens = 0;               // at the left of the row. Positions count them, but our run leaves them out
    bool attendsToPadding = false;       // their logits are those of a run that takes the padding for text
    std::optional<int> firstDivergence;
    std::optional<int> windowTokens;  // the window's size, if the divergence is at a sliding window's edge
    std::optional<Fault> fault;       // a fault in KVScope's own run; `errors` then covers only the earlier positions
    std::string summary;
};

struct SelfTestCheck {
    std::string name;  // "Q4_K, decoding"
    double error = 0;  // the worst row's ‖device − expected‖ / ‖expected‖; infinite for a mismatch
    double allowed = 0;
    std::string mismatch;  // a clause that describes a non-numeric failure, such as a wrong token; or empty

    bool passed() const { return error <= allowed; }
};

// How far off a failed check is, as a sentence.
std::string describe(const SelfTestCheck& check);

struct SelfTestReport {
    DeviceDescription device;
    std::vector<SelfTestCheck> checks;
    std::optional<DeviceFailure> failure;  // the device was lost or ran out of memory, so later checks did not run

    // If a check failed, the fast kernels without which every check passes. Empty if avoiding them does not help.
    FastKernels faultyKernels;

    // If the device was lost while a fast kernel ran, the kernels that the next process should try to avoid.
    FastKernels crashedKernels;

    const SelfTestCheck* firstFailedCheck() const {
        const auto failed = std::ranges::find_if_not(checks, &SelfTestCheck::passed);
        return failed == checks.end() ? nullptr : &*failed;
    }

    bool ranOutOfMemory() const { return failure && failure->kind == FaultKind::OutOfMemory; }
    bool passed() const { return !failure && firstFailedCheck() == nullptr; }
};

struct BenchmarkPlan {
    int promptTokens = 512;  // 0 skips the prefill measurement
    int decodeTokens = 64;
    int depthTokens = 0;  // tokens already in the KV cache when prefill or decode starts
    int repeats = 3;
    int sequences = 1;          // decoded in parallel; they share the full pages of the `depthTokens` prefix
    bool timesKernels = false;  // adds one run each of prefill and decode, which the speeds leave out
};

// Speeds are medians of the repeats.
struct BenchmarkResult {
    std::optional<double> prefillTokensPerSecond;
    std::optional<double> decodeTokensPerSecond;     // of all sequences together
    std::optional<double> decodeGigabytesPerSecond;  // weights, keys, values and state read
    double memoryGigabytesPerSecond = 0;
    std::int64_t computedTokens = 0;  // includes the tokens that were not timed
    std::optional<Fault> fault;       // if this is set, the speeds are missing

    // Kernel times for the whole prefill and for all decode steps, the slowest kernel first. Empty on the CPU.
    std::vector<KernelTime> prefillKernels;
    std::vector<KernelTime> decodeKernels;
};

}  // namespace kvscope
