#include "diagnose/diagnostics.h"

#include "engine/scheduler.h"
#include "error.h"
#include "sampling_math.h"

#include <algorithm>
#include <chrono>

namespace kvscope {
namespace {

using Clock = std::chrono::steady_clock;

std::optional<double> medianOf(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    const std::size_t count = values.size();
    return count == 0 ? std::nullopt : std::optional((values[(count - 1) / 2] + values[count / 2]) / 2);
}

using Work = std::function<void()>;

// Runs `work` once, with every device timing its kernels. A kernel that runs on several has one entry in `kernels`.
void timeKernelsOn(std::span<const PlacedLayers> parts, const Work& work, std::vector<KernelTime>& kernels) {
    if (parts.empty()) {
        work();
        return;
    }
    for (const KernelTime& time :
         parts[0].device->timeKernels([&] { timeKernelsOn(parts.subspan(1), work, kernels); })) {
        auto entry = std::ranges::find(kernels, time.name, &KernelTime::name);
        if (entry == kernels.end()) {
            entry = kernels.insert(entry, {.name = time.name});
        }
        entry->launches += time.launches;
        entry->seconds += time.seconds;
    }
}

// Under a split, this is the rate at which the devices' weights can be read one after another.
double measureReadBandwidth(Engine& engine) {
    try {
        double bytes = 0;
        double seconds = 0;
        for (const auto& [device, layers, expertHost] : engine.decoder().parts()) {
            const auto share = static_cast<double>(engine.model().weights.bytesOf(layers));
            bytes += share;
            seconds += share / device->measureReadBandwidth();
        }
        return bytes / seconds;
    } catch (const DeviceFailure& failure) {
        throw Error("Cannot measure the memory of {}. {}", engine.summary().deviceId, failure.what());
    }
}

class Benchmark {
public:
    Benchmark(Engine& engine, const BenchmarkPlan& plan, const std::stop_token& stop)
        : engine_(engine), plan_(plan), stop_(stop) {}

    BenchmarkResult run() {
        // An earlier plan used the same token ids, and this one must not find them in the KV cache.
        engine_.sequences().resident().rewind(0);
        engine_.sequences().forgetPrefixes();
        warmUp();
        const std::vector<TokenId> depth = withNewIds({}, plan_.depthTokens);
        std::vector<double> prefill;
        std::vector<double> decode;
        for (int repeat = 0; repeat < plan_.repeats && !result_.fault; ++repeat) {
            if (plan_.promptTokens > 0) {
                prefill.push_back(timePrompt(depth));
            }
            if (plan_.decodeTokens > 0) {
                decode.push_back(timeDecoding(depth));
            }
        }
        if (plan_.timesKernels && plan_.promptTokens > 0) {
            timePrompt(depth, &result_.prefillKernels);
        }
        if (plan_.timesKernels && plan_.decodeTokens > 0) {
            timeDecoding(depth, &result_.decodeKernels);
        }
        if (result_.fault) {
            return {.fault = result_.fault};
        }
        result_.prefillTokensPerSecond = medianOf(prefill);
        result_.decodeTokensPerSecond = medianOf(decode);
        if (result_.decodeTokensPerSecond) {
            result_.decodeGigabytesPerSecond = *result_.decodeTokensPerSecond * bytesReadPerToken_ / 1e9;
        }
        result_.memoryGigabytesPerSecond = measureReadBandwidth(engine_) / 1e9;
        return result_;
    }

private:
    // Runs one prefill and one decode step, so that the timed steps find the memory touched and the threads awake.
    void warmUp() {
        generate(withNewIds({}, std::clamp(plan_.promptTokens, 1, engine_.decoder().chunkTokens())),
                 plan_.decodeTokens > 0 ? 2 : 1);
    }

    double timePrompt(const std::vector<TokenId>& depth, std::vector<KernelTime>* kernels = nullptr) {
        if (depth.empty()) {
            engine_.sequences().forgetPrefixes();  // so that their pages are reused
        } else {
            generate(depth, 1);  // after the first call, all but the last page comes from the prefix cache
        }
        const std::vector<TokenId> prompt = withNewIds(depth, plan_.promptTokens);
        return plan_.promptTokens / secondsOf([&] { generate(prompt, 1); }, kernels);
    }

    // The clock starts once every sequence has its first token, which comes out of its prompt.
    double timeDecoding(std::vector<TokenId> depth, std::vector<KernelTime>* kernels = nullptr) {
        const bool isBatch = plan_.sequences > 1;
        if (isBatch && !depth.empty()) {
            // With whole pages in the prefix cache and one token of its own, every sequence starts in the same step.
            depth.resize(depth.size() / pageTokens * pageTokens);
            generate(withNewIds(depth, 1), 1);
        }
        const Model& model = engine_.model();
        std::vector<LayerMemory> memories(model.spec.layers.size());
        std::ranges::transform(model.spec.layers, memories.begin(), &LayerSpec::memory);
        int startedSequences = 0;
        std::int64_t tokens = 0;
        std::int64_t cacheBytesRead = 0;
        const auto count = [&](const StepRecord& record) {
            if (!record.generated) {
                return;
            }
            startedSequences += record.generated->step == 0 ? 1 : 0;
            ++tokens;
            for (std::size_t index = 0; index < record.layers.size(); ++index) {
                const LayerRecord& layer = record.layers[index];
                const LayerMemory& memory = memories[index];
                cacheBytesRead += memory.stateBytes();
                cacheBytesRead += memory.attends() ? (layer.last - layer.first + 1) * memory.tokenBytes() : 0;
            }
        };
        for (int sequence = 0; sequence < plan_.sequences; ++sequence) {
            add(withNewIds(depth, isBatch || depth.empty() ? 1 : 0), plan_.decodeTokens + 1, count);
        }
        while (startedSequences < plan_.sequences && engine_.scheduler().step()) {
        }
        tokens = cacheBytesRead = 0;
        const double seconds = secondsOf([&] { finish(); }, kernels);

        bytesReadPerToken_ = static_cast<double>(model.weights.bytesPerToken) / plan_.sequences +
                             static_cast<double>(cacheBytesRead) / static_cast<double>(tokens);
        return static_cast<double>(tokens) / seconds;
    }

    // The time until the last step of `work` has ended. `kernels`, if it is given, gets the time in each kernel.
    double secondsOf(const Work& work, std::vector<KernelTime>* kernels) {
        const auto start = Clock::now();
        if (kernels == nullptr) {
            work();
        } else if (!result_.fault) {
            try {
                timeKernelsOn(engine_.decoder().parts(), work, *kernels);
            } catch (const DeviceFailure& failure) {
                result_.fault = result_.fault.value_or(
                    describeDeviceFailure(failure.kind, failure.what(), engine_.summary().deviceId, 0));
            }
            std::ranges::stable_sort(*kernels, std::greater(), &KernelTime::seconds);
        }
        return std::chrono::duration<double>(lastStepEnd_ - start).count();
    }

    // Appends `count` ids that differ at every call. Otherwise a repeat would find its prompt in the prefix cache.
    std::vector<TokenId> withNewIds(std::vector<TokenId> ids, int count) {
        for (int index = 0; index < count; ++index) {
            ids.push_back(static_cast<TokenId>(scramble(++idsDrawn_) % engine_.model().spec.vocabulary));
        }
        return ids;
    }

    void add(const std::vector<TokenId>& prompt, int answerTokens,
             const std::function<void(const StepRecord&)>& onStep = {}) {
        const auto noteStep = [this, onStep](const SharedStepRecord& record) {
            lastStepEnd_ = Clock::now();
            result_.computedTokens += record->fedTokens;
            if (onStep) {
                onStep(*record);
            }
        };
        const auto noteEnd = [this](const Answer& answer) {
            error_ = error_ ? error_ : answer.error;
            if (!result_.fault) {
                result_.fault = answer.fault ? answer.fault : answer.recoveredFault;
            }
        };
        engine_.scheduler().add(std::make_unique<Generation>(
            engine_, Request{.prompt = prompt,
                             .options = {.sampling = {.seed = 0}, .maxTokens = answerTokens, .ignoreEos = true},
                             .listener = {.onStep = noteStep, .onEnd = noteEnd},
                             .stop = stop_}));
    }

    void finish() {
        while (engine_.scheduler().step()) {
        }
        throwIfCancelled(stop_);
        if (error_) {
            throw Error("{}", *error_);
        }
    }

    void generate(const std::vector<TokenId>& prompt, int answerTokens) {
        add(prompt, answerTokens);
        finish();
    }

    Engine& engine_;
    const BenchmarkPlan& plan_;
    const std::stop_token& stop_;
    std::uint64_t idsDrawn_ = 0;
    Clock::time_point lastStepEnd_;
    double bytesReadPerToken_ = 0;
    BenchmarkResult result_;
    std::optional<std::string> error_;
};

}  // namespace

BenchmarkResult runBenchmark(Engine& engine, const BenchmarkPlan& plan, const std::stop_token& stop) {
    if (const int needed = contextTokensFor(plan); needed > engine.summary().contextTokens) {
        throw Error("The benchmark needs a context of {} tokens, and this one holds {}. Lower -p, -n or --depth.",
                    needed, engine.summary().contextTokens);
    }
    if (!engine.scheduler().isIdle() || !engine.scheduler().hasRoomFor(plan.sequences)) {
        throw Error(ErrorKind::Busy, "The benchmark needs the engine to itself, with room for {} sequences.",
                    plan.sequences);
    }
    // Under `auto` the CPU takes over from a lost GPU, which would destroy the device that is timing its kernels.
    if (plan.timesKernels && engine.options().isAutomatic()) {
        throw Error("--kernel-times needs a device that is named, such as --device cuda.");
    }
    return Benchmark(engine, plan, stop).run();
}

}  // namespace kvscope
