#include "cpu/cpu_device.h"

#include "cpu/attention.h"
#include "cpu/cache_write.h"
#include "cpu/expert_runner.h"
#include "cpu/projector.h"
#include "cpu/recurrent_runner.h"
#include "cpu/rows.h"
#include "cpu/sampler.h"
#include "cpu/thread_pool.h"
#include "cpu/token_rows.h"
#include "platform/system.h"
#include "units.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>

namespace kvscope {
namespace {

constexpr std::size_t cacheLineBytes = 64;
constexpr int chunkTokens = 256;

// Threads only ever split the outputs among them, so their number cannot change a result.
class CpuDevice final : public Device {
public:
    explicit CpuDevice(int threads)
        : pool_(threads),
          description_{.id = "cpu",
                       .name = processorName(),
                       .detail = fmt::format("{}, {} thread{}", simdTargetName(), threads, threads == 1 ? "" : "s"),
                       .sharesHostMemory = true,
                       .chunkTokens = chunkTokens} {}

    const DeviceDescription& description() const override { return description_; }
    std::uint64_t freeBytes() override { return availableMemoryBytes(); }

    void prepare(const WorkLimits& limits) override {
        projector_.emplace(*this, pool_, limits);
        attention_.emplace(*this, pool_, faults_, limits);
        recurrent_.emplace(*this, pool_, faults_, limits);
        experts_.reset();
        if (limits.experts > 0) {
            experts_.emplace(*this, pool_, faults_, limits);
        }
        sampler_ = SamplerScratch(limits.vocabulary);
        rowFloats_ = rowFloatsFor(limits);
        rows_ = allocate(sizeof(float) * rowFloats_ * pool_.size());
    }

    std::uint64_t scratchBytes(const WorkLimits& limits) const override {
        return Projector::scratchBytes(pool_.size(), limits) + Attention::scratchBytes(pool_.size(), limits) +
               RecurrentRunner::scratchBytes(pool_.size(), limits) +
               (limits.experts > 0 ? ExpertRunner::scratchBytes(pool_.size(), limits) : 0) +
               SamplerScratch::bytesFor(limits.vocabulary) + sizeof(float) * rowFloatsFor(limits) * pool_.size();
    }

    Buffer allocate(std::uint64_t bytes) override {
        // Only whole huge pages are asked for, so a buffer never takes more memory than its size.
        const std::uint64_t hugeBytes = bytes / hugePageBytes * hugePageBytes;
        const std::align_val_t alignment{hugeBytes > 0 ? hugePageBytes : cacheLineBytes};
        auto* memory = static_cast<std::byte*>(::operator new(bytes, alignment, std::nothrow));
        if (memory == nullptr) {
            throw DeviceFailure(FaultKind::OutOfMemory, fmt::format("The system refused {} of RAM; {} is available.",
                                                                    formatBytes(bytes), formatBytes(freeBytes())));
        }
        preferHugePages({memory, hugeBytes});
        return {memory, [alignment](std::byte* owned) { ::operator delete(owned, alignment); }};
    }

    // The threads share the work, since the first write to fresh memory is slow, and a growing cache holds up its step.
    void zero(void* destination, std::uint64_t bytes) override {
        pool_.run(static_cast<int>((bytes + hugePageBytes - 1) / hugePageBytes), [&](int piece, int /*thread*/) {
            const std::uint64_t offset = piece * std::uint64_t{hugePageBytes};
            std::memset(static_cast<std::byte*>(destination) + offset, 0,
                        std::min<std::uint64_t>(hugePageBytes, bytes - offset));
        });
    }

    void upload(void* destination, std::span<const std::byte> source) override {
        std::copy(source.begin(), source.end(), static_cast<std::byte*>(destination));
    }

    void download(std::span<std::byte> destination, const void* source) override {
        std::copy_n(static_cast<const std::byte*>(source), destination.size(), destination.begin());
    }

    void repeat(std::uint64_t /*key*/, const std::function<void()>& operations) override { operations(); }

    void embed(const EmbedArguments& arguments) override {
        pool_.run(arguments.step.tokenCount, [&](int token, int thread) {
            embedToken(arguments, token, rowOf(addressOf<float>(rows_), thread, rowFloats_));
        });
    }

    void project(const ProjectArguments& arguments) override { projector_->project(arguments); }

    void rotateAndStore(const RotateAndStoreArguments& arguments) override {
        forEachToken(arguments.step.tokenCount, [&](int token) { rotateAndStoreToken(arguments, token, faults_); });
    }

    void attend(const AttendArguments& arguments) override { attention_->attend(arguments); }

    void addProjection(const AddProjectionArguments& arguments) override {
        const Step& step = arguments.step;
        const int width = arguments.linear.weight.rows;
        project({arguments.input, step.tokenCount, {}, {arguments.linear}, arguments.scratch});
        forEachToken(step.tokenCount, [&](int index) {
            const std::span addend = rowOf(arguments.scratch, index, width);
            const std::span hidden = rowOf(arguments.hidden, index, width);
            normaliseRow(addend, arguments.postNorm, addend.data());
            addRow(addend, hidden.data());
            if (const auto element = findBeyond(hidden, std::numeric_limits<float>::max())) {
                const StepToken token = step.tokens[index];
                faults_.report(step, token.sequence,
                               {FaultKind::NonFinite, arguments.operation, arguments.layer, token.position, *element});
            }
        });
    }

    void gate(const GateArguments& arguments) override { projector_->gate(arguments); }

    void combine(const CombineArguments& arguments) override {
        forEachToken(arguments.step.tokenCount, [&](int token) { combineToken(arguments, token, faults_); });
    }

    void blend(const BlendArguments& arguments) override {
        forEachToken(arguments.rows, [&](int token) { blendToken(arguments, token); });
    }

    void convolve(const ConvolveArguments& arguments) override { recurrent_->convolve(arguments); }

    void recur(const RecurArguments& arguments) override { recurrent_->recur(arguments); }

    void route(const RouteArguments& arguments) override {
        forEachToken(arguments.rows, [&](int token) { routeToken(arguments, token); });
    }

    void runExperts(const ExpertsArguments& arguments) override { experts_.value().run(arguments); }

    void selectLast(const SelectLastArguments& arguments) override {
        for (int index = 0; index < arguments.step.sequenceCount; ++index) {
            const StepSequence& sequence = arguments.step.sequences[index];
            const std::int64_t last = sequence.firstToken + sequence.tokenCount - 1;
            std::copy_n(arguments.hidden + last * arguments.width, arguments.width,
                        rowOf(arguments.output, index, arguments.width).begin());
        }
    }

    void sample(const SampleArguments& arguments) override {
        for (int sequence = 0; sequence < arguments.step.sequenceCount; ++sequence) {
            sampleSequence(arguments, sequence, sampler_, pool_, faults_);
        }
    }

    double measureReadBandwidth() override {
        constexpr int blockFloats = 1 << 20;
        constexpr int blocks = 128;  // 512 MiB, well past any cache
        constexpr std::uint64_t bytes = sizeof(float) * blockFloats * blocks;
        const Buffer memory = allocate(bytes);
        zero(memory.get(), bytes);
        double best = 0;
        // Processors differ in how many streams suit them.
        for (const int streams : {2, 4, 6, 8, 12, 2, 4, 6, 8, 12}) {
            const auto start = std::chrono::steady_clock::now();
            pool_.run(blocks,
                      [&](int block, int) { sweepRow(rowOf(addressOf<float>(memory), block, blockFloats), streams); });
            const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
            best = std::max(best, bytes / elapsed.count());
        }
        return best;
    }

private:
    static int rowFloatsFor(const WorkLimits& limits) {
        return divideUp(std::max(limits.columns, limits.adapterRank), widestVector) * widestVector;
    }

    // A page's worth at a time: a token is little work, and the keys of a page's tokens share their cache lines.
    template <typename Action>
    void forEachToken(int tokens, const Action& action) {
        pool_.run(divideUp(tokens, pageTokens), [&](int task, int) {
            for (int token = task * pageTokens; token < std::min(tokens, (task + 1) * pageTokens); ++token) {
                action(token);
            }
        });
    }

    void embedToken(const EmbedArguments& arguments, int index, std::span<float> scratch) {
        const StepToken token = arguments.step.tokens[index];
        const std::span row = rowOf(arguments.hidden, index, arguments.table.columns);
        const auto guard = [&](FaultKind kind, int wanted, const Matrix& table) {
            const bool within = wanted >= 0 && wanted < table.rows;
            if (!within) {
                faults_.report(arguments.step, token.sequence,
                               {kind, Operation::Embed, noValue, token.position, wanted, table.rows});
            }
            return within;
        };
        const auto lookUp = [&](const Matrix& table, int wanted) {
            const std::span values = scratch.first(table.columns);
            widenRow(table.data, table.type, std::int64_t{wanted} * table.columns, values);
            return values;
        };
        const bool hasPositions = arguments.positions.rows > 0;
        if (!guard(FaultKind::TokenOutOfRange, token.id, arguments.table) ||
            (hasPositions && !guard(FaultKind::PositionMismatch, token.encodedPosition(), arguments.positions))) {
            std::ranges::fill(row, 0.0F);
            return;
        }
        std::ranges::copy(lookUp(arguments.table, token.id), row.begin());
        if (const Adapter& adapter = arguments.adapter; adapter.down.rows > 0) {
            const std::span lowRank = lookUp(adapter.down, token.id);
            scaleRow(lowRank, adapter.scale);
            multiplyPanel({.weight = &adapter.up,
                           .rowCount = adapter.up.rows,
                           .input = lowRank.data(),
                           .tokens = 1,
                           .output = row.data(),
                           .accumulates = true});
        }
        scaleRow(row, arguments.scale);
        if (hasPositions) {
            addRow(lookUp(arguments.positions, token.encodedPosition()), row.data());
        }
    }

    ThreadPool pool_;
    DeviceDescription description_;
    FaultSink faults_;
    std::optional<Projector> projector_;
    std::optional<Attention> attention_;
    std::optional<RecurrentRunner> recurrent_;
    std::optional<ExpertRunner> experts_;  // only for a model that has experts
    SamplerScratch sampler_;
    Buffer rows_;  // [threads, rowFloats_]
    int rowFloats_ = 0;
};

}  // namespace

std::unique_ptr<Device> makeCpuDevice(int threads) {
    return std::make_unique<CpuDevice>(threads > 0 ? threads : usableCoreCount());
}

}  // namespace kvscope
