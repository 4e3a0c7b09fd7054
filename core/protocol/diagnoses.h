// What the diagnostic tools and the benchmark are asked, and what they find.
#pragma once

#include "device.h"
#include "protocol/capture.h"

#include <algorithm>
#include <span>

namespace kvscope {

struct LabScenario {
    std::string_view name;     // "cache-overflow"
    std::string_view mistake;  // "A cache sized to the prompt"
    FaultKind expected;
};

std::span<const LabScenario> labScenarios();

// Throws an Error that lists the scenarios.
const LabScenario& labScenarioNamed(std::string_view name);

struct LabResult {
    SharedCapture capture;   // of the run with the mistake; its `fault` is what the guard reported
    bool caught = false;     // that is the fault which the scenario should give, in the right sequence
    bool recovered = false;  // every sequence then gave the logits of a clean run
    std::string summary;     // in a sentence or two
};

struct Divergence {
    int step = 0;  // index into Capture::steps
    int sequence = 0;
    int position = 0;
    double error = 0;  // ‖now − recorded‖ / ‖recorded‖ over the recorded top logits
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

inline constexpr double defaultCompareTolerance = 0.1;  // clear of what an engine in bf16 loses by rounding

struct Comparison {
    std::vector<double> errors;  // per position, ‖theirs − ours‖ / ‖ours‖; infinite where theirs are not finite
    double tolerance = 0;
    std::optional<int> firstDivergence;
    std::optional<int> windowTokens;  // set if the divergence lies at the edge of a window, of this size
    std::optional<Fault> fault;       // of our own run, which then has fewer errors than tokens
    std::string summary;
};

struct SelfTestCheck {
    std::string name;  // "Q4_K, decoding"
    double error = 0;  // the worst row's ‖device − expected‖ / ‖expected‖; infinite for a result with no such size
    double allowed = 0;
    std::string mismatch;  // what was wrong with such a result, as a clause; else empty

    bool passed() const { return error <= allowed; }
};

// How far off a failed check is, as a sentence.
std::string describe(const SelfTestCheck& check);

struct SelfTestReport {
    DeviceDescription device;
    std::vector<SelfTestCheck> checks;
    std::optional<DeviceFailure> failure;  // it was lost or ran out of memory, and the remaining checks did not run

    // If a check failed: the fast kernels without which every check passes. None if that does not help.
    FastKernels faultyKernels;

    // If the device was lost under a fast kernel: those that a new process should try to do without.
    FastKernels crashedKernels;

    const SelfTestCheck* firstFailedCheck() const {
        const auto failed = std::ranges::find_if_not(checks, &SelfTestCheck::passed);
        return failed == checks.end() ? nullptr : &*failed;
    }

    bool ranOutOfMemory() const { return failure && failure->kind == FaultKind::OutOfMemory; }
    bool passed() const { return !failure && firstFailedCheck() == nullptr; }
};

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
