#include "diagnose/selftest.h"

#include "cpu/cpu_device.h"
#include "cuda/cuda_device.h"
#include "cuda/gpu_presence.h"
#include "engine/decoder.h"
#include "error.h"
#include "model/synthetic.h"
#include "protocol/fault.h"
#include "selftest/gpu_verdicts.h"
#include "selftest/kernel_checks.h"

#include <algorithm>

namespace kvscope {
namespace {

using selftest::Floats;

constexpr double modelDecodingTolerance = 3e-3;  // allows for keys and values that round to a neighbouring fp16
constexpr double modelPromptTolerance = 0.03;    // allows for bf16 products in every layer
constexpr CacheShape trialCache{.contextTokens = 64, .sequences = 4};

// For each step, how many tokens each sequence is fed.
using FeedSchedule = std::vector<std::vector<int>>;

// The model on one device, and some sequences whose tokens follow from their number and position.
class TrialModel {
public:
    TrialModel(const EngineOptions& options, FastKernels avoided, std::size_t sequences, std::stop_token stop)
        : model_(makeSyntheticModel("tiny")), decoder_(place(options, avoided), model_), sequences_(sequences),
          stop_(std::move(stop)) {
        std::ranges::generate(sequences_, [this] { return decoder_.makeSequence(); });
    }

    int vocabulary() const { return model_.spec.vocabulary; }

    // Runs one step, and returns a row of logits for each sequence that is fed.
    Floats step(const std::vector<int>& counts) {
        throwIfCancelled(stop_);
        std::vector<std::vector<TokenId>> tokens(counts.size());
        std::vector<Feed> feeds;
        for (int number = 0; number < std::ssize(counts); ++number) {
            const auto first = static_cast<int>(sequences_[number]->tokens().size());
            for (int position = first; position < first + counts[number]; ++position) {
                tokens[number].push_back((position * 37 + number * 101) % vocabulary());
            }
            if (counts[number] > 0) {
                feeds.push_back({sequences_[number].get(), tokens[number], number});
            }
        }
        Floats logits;
        const auto keep = [&](std::span<const float> rows) { logits.insert(logits.end(), rows.begin(), rows.end()); };
        for (const StepOutcome& outcome : decoder_.step(feeds, Sampling::Draw, {.onLogits = keep})) {
            if (outcome.fault.site.kind != FaultKind::None) {
                throw selftest::Mismatch(fmt::format("a sound step met the fault {}", nameOf(outcome.fault.site.kind)));
            }
        }
        return logits;
    }

    // Returns the same rows as `step`, but runs a separate step for every token of every sequence.
    Floats stepTokenByToken(const std::vector<int>& counts) {
        Floats logits;
        for (std::size_t number = 0; number < counts.size(); ++number) {
            std::vector<int> single(counts.size());
            single[number] = 1;
            Floats last;
            for (int token = 0; token < counts[number]; ++token) {
                last = step(single);
            }
            logits.insert(logits.end(), last.begin(), last.end());
        }
        return logits;
    }

private:
    Placement place(const EngineOptions& options, FastKernels avoided) const {
        try {
            Placement placement = placeModel(model_, options, trialCache);
            placement.parts.front().device->avoidKernels(avoided);  // overrides any earlier verdict
            return placement;
        } catch (const Error& error) {  // the device started a moment ago, so it has been lost
            throw DeviceFailure(FaultKind::DeviceLost, error.what());
        }
    }

    Model model_;
    Decoder decoder_;
    std::vector<std::unique_ptr<Sequence>> sequences_;
    std::stop_token stop_;
};

// Compares batched steps of the model on a device with the CPU, which runs token by token.
double scheduleError(const EngineOptions& options, FastKernels avoided, const FeedSchedule& schedule,
                     const std::stop_token& stop) {
    TrialModel tested(options, avoided, schedule.front().size(), stop);
    TrialModel reference({.device = "cpu", .threads = 1}, {}, schedule.front().size(), stop);
    double worst = 0;
    for (const std::vector<int>& counts : schedule) {
        const Floats logits = tested.step(counts);
        worst =
            std::max(worst, selftest::worstRowError(logits, reference.stepTokenByToken(counts), tested.vocabulary()));
    }
    return worst;
}

}  // namespace

SelfTestReport runSelfTest(std::unique_ptr<Device> device, const EngineOptions& options,
                           const ProgressCallback& onProgress, const std::stop_token& stop) {
    SelfTestReport report = testKernels(*device, SelfTestExtent::Full, onProgress, stop);
    device.reset();
    const FastKernels avoided = report.faultyKernels;
    const EngineOptions trialOptions{.device = report.device.id,
                                     .threads = options.threads,
                                     .chunkTokens = trialCache.contextTokens,
                                     .cublasFolder = options.cublasFolder};
    const auto check = [&](const char* name, double allowedOnGpu, const FeedSchedule& schedule) {
        if (report.failure) {
            return;
        }
        announceCheck(report, name, onProgress, stop);
        recordCheck(report, name, report.device.id == "cpu" ? selftest::exactTolerance : allowedOnGpu,
                    [&] { return scheduleError(trialOptions, avoided, schedule, stop); });
        if (report.failure ? !report.ranOutOfMemory() : !report.checks.back().passed()) {
            report.faultyKernels.reset();
        }
    };
    // Each schedule runs past the model's sliding window, and into a second page.
    check("model, decoding", modelDecodingTolerance, {{7}, {7}, {1}, {1}, {1}, {1}, {1}});
    check("model, batch", modelDecodingTolerance, {{6, 1, 1}, {6, 2, 0}, {3, 1, 2}, {1, 1, 1}, {1, 1, 1}});
    check("model, prompt", modelPromptTolerance, {{23, 0}, {14, 5}, {1, 1}});
    return report;
}

void testDevices(const EngineOptions& options, const std::function<void(SelfTestReport)>& onReport,
                 const std::function<void(const std::string&)>& onNotice, const ProgressCallback& onProgress,
                 const std::stop_token& stop) {
    const bool isAutomatic = options.device == "auto";
    std::vector<GpuListing> gpus = isAutomatic ? listGpus() : std::vector<GpuListing>();
    // If no GPU is listed, the attempt to start one says why it cannot be used.
    if (const auto ordinal = gpuOrdinalOf(options.device);
        ordinal && gpus.empty() && (!isAutomatic || hasNvidiaGpu())) {
        gpus.emplace_back().ordinal = *ordinal;
    }
    bool hasTested = false;
    for (const GpuListing& listing : gpus) {
        std::unique_ptr<Device> gpu;
        try {
            gpu = makeCudaDevice(listing.ordinal, options.cublasFolder);
        } catch (const Error& error) {
            if (!isAutomatic) {
                throw Error("--device {} cannot be used. {}", options.device, error.what());
            }
            onNotice(fmt::format("cuda:{} is not tested. {}", listing.ordinal, error.what()));
            continue;
        }
        const SelfTestReport report = runSelfTest(std::move(gpu), options, onProgress, stop);
        try {
            rememberVerdict(report);
        } catch (const Error& error) {
            onNotice(fmt::format("--device auto will not know of this result. {}", error.what()));
        }
        onReport(report);
        hasTested = true;
    }
    if (!hasTested) {
        onReport(runSelfTest(makeCpuDevice(options.threads), options, onProgress, stop));
    }
}

}  // namespace kvscope
