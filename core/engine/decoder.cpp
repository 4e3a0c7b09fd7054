#include "engine/decoder.h"

#include "error.h"

#include <limits>

namespace kvscope {
namespace {

// The cache grows as it is used, so a model may start once there is room for a short exchange.
constexpr int leastUsefulContext = 512;

// Checks each device's layers against its free memory.
std::vector<MemoryBudget> budgetsFor(const Model& model, const Placement& placement) {
    std::vector<MemoryBudget> budgets;
    for (const PlacedLayers& part : placement.parts) {
        onDevice(*part.device, [&] {
            // Weights that were copied into RAM as they were read have taken their share of it already.
            const std::uint64_t takenBytes =
                part.device->description().sharesHostMemory
                    ? std::min(model.tensors->copiedBytes(), model.weights.bytesOf(part.layers))
                    : 0;
            const MemoryBudget& budget =
                budgets.emplace_back(*part.device, model, part.layers, placement.shape, placement.chunkTokens,
                                     part.device->freeBytes() + takenBytes);
            if (budget.fittingTokens < std::min(budget.contextTokens, leastUsefulContext)) {
                throw DeviceFailure(FaultKind::OutOfMemory, budget.describe());
            }
        });
    }
    return budgets;
}

// Checkpoints leave the desktop its share of each device.
int spareCheckpointsOf(std::span<const MemoryBudget> budgets) {
    int spare = std::numeric_limits<int>::max();
    for (const MemoryBudget& budget : budgets) {
        spare = std::min(spare, budget.spareCheckpoints(desktopReserveOf(budget.freeBytes)));
    }
    return spare;
}

std::vector<Device*> layerDevicesOf(const Placement& placement) {
    std::vector<Device*> devices;
    for (const PlacedLayers& part : placement.parts) {
        devices.resize(part.layers.end, part.device.get());
    }
    return devices;
}

// Merges a later device's outcome into a sequence's outcome. A fault from an earlier device takes precedence.
void addLaterLayers(const StepOutcome& later, LayerRange layers, StepOutcome& outcome) {
    std::copy(later.attended.begin() + layers.first, later.attended.begin() + layers.end,
              outcome.attended.begin() + layers.first);
    for (int layer = layers.first; layer < layers.end && !later.routes.empty(); ++layer) {
        outcome.routes[layer] = later.routes[layer];
    }
    outcome.sample = later.sample;
    if (outcome.fault.site.kind == FaultKind::None) {
        outcome.fault = later.fault;
        outcome.device = later.device;
    }
}

// Experts in RAM report their faults on the CPU. Such a fault takes precedence if it came first in the step.
void addHostFault(const HostExperts& host, std::size_t sequence, StepOutcome& outcome) {
    const FaultRecord& fault = host.faultOf(sequence);
    const FaultSite& onGpu = outcome.fault.site;
    if (fault.site.kind != FaultKind::None && (onGpu.kind == FaultKind::None || stageOf(fault.site) < stageOf(onGpu))) {
        outcome.fault = fault;
        outcome.device = &host.device();
    }
}

// Returns how many cached tokens can be trusted after a fault. The slot that the fault names is suspect, and so are all
// later ones. A stale page or state names no slot, so nothing is kept.
int soundLengthAfter(const FaultSite& site) {
    switch (site.kind) {
    case FaultKind::StalePage:
    case FaultKind::StaleState: return 0;
    case FaultKind::CacheNotFilled: return site.index;
    case FaultKind::PositionMismatch: return site.limit;
    default: return std::numeric_limits<int>::max();
    }
}

// The embedding table is often padded past the tokenizer's last id. Those ids have no text, and must not be sampled.
TokenMask sampleableTokens(const Model& model) {
    TokenMask tokens(model.spec.vocabulary);
    for (TokenId id = 0; id < model.spec.vocabulary; ++id) {
        if (!model.tokenizer || model.tokenizer->hasToken(id)) {
            tokens.insert(id);
        }
    }
    return tokens;
}

}  // namespace

// One device's share of every step.
struct Decoder::Stage {
    Stage(const PlacedLayers& part, Model& model, const KvCache& cache, const WorkLimits& limits,
          const std::function<void(std::uint64_t)>& onBytes)
        : device(*part.device), layers(part.layers), isLast(layers.end == std::ssize(model.spec.layers)),
          hostExperts(part.expertHost ? std::make_unique<HostExperts>(*part.expertHost, limits) : nullptr),
          weights(placeWeights(model.spec, *model.tensors, layers, device, part.expertHost.get(), onBytes)),
          pass(device, model.spec, layers, weights, cache, limits, hostExperts.get()),
          block(device, limits, static_cast<int>(model.spec.layers.size())) {}

    // `stream` brings the residual stream from the device before, and takes it on to the next.
    std::vector<StepOutcome> run(std::vector<StepSequence> sequences, std::vector<StepToken> tokens,
                                 std::vector<float>& stream, Sampling sampling, const StepProbe& probe) {
        if (probe.editDescriptor) {
            probe.editDescriptor(device, sequences, tokens);
        }
        const Step step = block.send(sequences, tokens);
        if (layers.first > 0) {
            pass.writeStream(stream);
        }
        if (hostExperts) {
            hostExperts->clearFaults();
        }
        const bool draws = isLast && sampling == Sampling::Draw;
        const bool waitsForMasks = draws && probe.beforeSampling;
        const bool needsEveryToken = !isLast || (probe.onLogits && !draws);
        const auto send = [&](bool withLayers, bool withSampling) {
            const auto operations = [&] {
                if (withLayers && needsEveryToken) {
                    pass.runLayers(step, probe);
                } else if (withLayers) {
                    pass.runLayersForLastTokens(step, block.lastTokensOf(step), probe);
                }
                if (withLayers && draws) {
                    pass.computeLastLogits(step);
                }
                if (withSampling) {
                    pass.sample(step);
                }
            };
            if (step.tokenCount == step.sequenceCount && !probe.looksInside() && !hostExperts) {
                const int parts = (draws ? 4 : 0) + (withLayers ? 2 : 0) + (withSampling ? 1 : 0);
                device.repeat(sequences.size() * 8 + parts, operations);
            } else {
                operations();
            }
        };
        send(true, draws && !waitsForMasks);
        if (waitsForMasks) {
            probe.beforeSampling();
            send(false, true);
        }
        std::vector<StepOutcome> outcomes = block.receive(step, sequences);
        for (std::size_t index = 0; hostExperts && index < outcomes.size(); ++index) {
            addHostFault(*hostExperts, index, outcomes[index]);
        }
        if (!isLast) {
            pass.readStream(step.tokenCount, stream);
        } else if (probe.onLogits && draws) {
            pass.readSampledLogits(step.sequenceCount, probe.onLogits);
        } else if (probe.onLogits) {
            pass.readLogits(step.tokenCount, probe.onLogits);
        }
        return outcomes;
    }

    Device& device;
    LayerRange layers;
    bool isLast;
    std::unique_ptr<HostExperts> hostExperts;
    Weights weights;
    ForwardPass pass;
    StepBlock block;
};

Decoder::Decoder(Placement placement, Model& model, const ProgressCallback& onProgress, const std::stop_token& stop)
    : placement_(std::move(placement)), model_(model),
      limits_(workLimitsFor(model, placement_.shape, placement_.chunkTokens)), budgets_(budgetsFor(model, placement_)),
      sampleable_(sampleableTokens(model)), cache_(layerDevicesOf(placement_), model.spec, placement_.shape,
                                                   placement_.chunkTokens, spareCheckpointsOf(budgets_)) {
    Progress progress{"Loading the weights"};
    for (const PlacedLayers& part : placement_.parts) {
        progress.totalBytes += model.weights.bytesOf({part.layers.first, part.layers.end});
    }
    const auto onBytes = [&](std::uint64_t bytes) {
        throwIfCancelled(stop);
        progress.doneBytes += bytes;
        if (onProgress) {
            onProgress(progress);
        }
    };
    for (const PlacedLayers& part : placement_.parts) {
        onDevice(*part.device, [&] {
            part.device->prepare(limits_);
            stages_.push_back(std::make_unique<Stage>(part, model, cache_, limits_, onBytes));
        });
    }
}

Decoder::~Decoder() = default;

std::unique_ptr<Sequence> Decoder::makeSequence() {
    std::vector<Device*> devices;
    devices.reserve(stages_.size());
    for (const auto& stage : stages_) {
        devices.push_back(&stage->device);
    }
    return std::make_unique<Sequence>(devices, cache_.groups(), limits_.contextTokens,
                                      longestShortRopeSequence(model_.spec), sampleable_, model_.generation);
}

std::vector<StepOutcome> Decoder::step(std::span<const Feed> feeds, Sampling sampling, const StepProbe& probe) {
    std::vector<StepOutcome> outcomes;
    try {
        outcomes = run(feeds, sampling, probe);
        const auto readsMappedWeights = [](const auto& stage) {
            return stage->device.description().sharesHostMemory || stage->hostExperts;
        };
        if (std::ranges::any_of(stages_, readsMappedWeights)) {
            model_.tensors->requireIntact();
        }
    } catch (...) {
        for (const Feed& feed : feeds) {
            feed.sequence->rollBack();
        }
        cache_.forgetPagesWithoutMemory();
        throw;
    }
    for (std::size_t index = 0; index < feeds.size(); ++index) {
        if (const FaultSite& site = outcomes[index].fault.site; site.kind == FaultKind::None) {
            feeds[index].sequence->commit(feeds[index].tokens);
        } else {
            feeds[index].sequence->rewind(soundLengthAfter(site));
        }
    }
    return outcomes;
}

void Decoder::readLogitsOf(std::span<const float> residuals, const LogitsCallback& onRows) {
    Stage& last = *stages_.back();
    const std::size_t width = model_.spec.hidden;
    onDevice(last.device, [&] {
        while (!residuals.empty()) {
            const std::size_t rows = std::min<std::size_t>(residuals.size() / width, limits_.tokens);
            last.pass.readLogitsOf(residuals.first(rows * width), onRows);
            residuals = residuals.subspan(rows * width);
        }
    });
}

std::vector<StepOutcome> Decoder::run(std::span<const Feed> feeds, Sampling sampling, const StepProbe& probe) {
    std::vector<StepSequence> sequences;
    std::vector<StepToken> tokens;
    for (const Feed& feed : feeds) {
        assert(!feed.tokens.empty());
        const auto index = static_cast<std::int32_t>(sequences.size());
        sequences.push_back(feed.sequence->begin(feed.tokens));
        sequences.back().firstToken = static_cast<std::int32_t>(tokens.size());
        auto position = static_cast<std::int32_t>(feed.sequence->tokens().size());
        for (const TokenId id : feed.tokens) {
            tokens.push_back({.id = id, .position = position, .sequence = index, .slot = position});
            ++position;
        }
    }
    assert(std::ssize(tokens) <= limits_.tokens && std::ssize(sequences) <= limits_.sequences);
    cache_.synchronise();

    std::vector<StepOutcome> outcomes;
    for (std::size_t number = 0; number < stages_.size(); ++number) {
        Stage& stage = *stages_[number];
        for (std::size_t index = 0; index < feeds.size(); ++index) {
            sequences[index].tables = feeds[index].sequence->tablesOn(number);
        }
        auto added = onDevice(stage.device, [&] { return stage.run(sequences, tokens, crossing_, sampling, probe); });
        if (number == 0) {
            outcomes = std::move(added);
            continue;
        }
        for (std::size_t index = 0; index < feeds.size(); ++index) {
            addLaterLayers(added[index], stage.layers, outcomes[index]);
        }
    }
    return outcomes;
}

}  // namespace kvscope
