#include "engine/step_recording.h"

#include "capture/environment.h"
#include "capture/fault_captures.h"
#include "error.h"
#include "log.h"
#include "text/tokenizer/text_stream.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace kvscope {
namespace {

void addPieces(Capture& capture, const Model& model) {
    for (CapturedSequence& sequence : capture.sequences) {
        TextStream text;
        sequence.pieces.clear();
        for (const TokenId id : sequence.tokens) {
            const bool known = model.tokenizer && model.tokenizer->hasToken(id);
            sequence.pieces.push_back(known ? text.push(model.tokenizer->bytesOf(id)) : fmt::format("<id {}>", id));
        }
    }
}

SamplerVerdict verdictOn(const Candidate& candidate, const Sample& sample, const SamplerSettings& sampler) {
    if (std::isinf(candidate.score)) {
        return {.cutBy = CutBy::Mask};
    }
    const SamplerCuts& cuts = sample.cuts;
    const bool isGreedy = sampler.temperature == 0;
    const float weight = isGreedy ? 1 : std::exp((candidate.score - cuts.bestScore) / sampler.temperature);
    const CutBy cutBy = candidate.id == sample.chosen.id   ? CutBy::Nothing
                        : isGreedy                         ? CutBy::Greedy
                        : candidate.score < cuts.topKFloor ? CutBy::TopK
                        : candidate.score < cuts.topPFloor ? CutBy::TopP
                        : weight < sampler.minP            ? CutBy::MinP
                                                           : CutBy::Nothing;
    return {.chance = cutBy == CutBy::Nothing ? std::min(1.0F, weight / cuts.keptWeight) : 0,
            .penalty = candidate.logit - candidate.score,
            .cutBy = cutBy};
}

std::vector<LayerRecord> layerRecordsOf(Engine& engine, const PageTables& tables, const StepOutcome& outcome) {
    const KvCache& cache = engine.decoder().cache();
    std::map<int, LayerRecord> byGroup;
    std::vector<LayerRecord> records;
    records.reserve(engine.summary().layers.size());
    for (const LayerSummary& layer : engine.summary().layers) {
        const auto index = static_cast<int>(records.size());
        LayerRecord& record = records.emplace_back(emptyRecordOf(layer));
        record.first = layer.attends ? outcome.attended[index].first : 0;
        record.last = layer.attends ? outcome.attended[index].last : tables.length() - 1;
        record.bytes = layer.stateBytes;
        if (!layer.attends || layer.source != noValue) {
            continue;
        }
        const LayerCache& pages = cache.layer(index);
        const auto [group, isNew] = byGroup.try_emplace(pages.group);
        if (isNew) {
            group->second = {.slots = tables.heldPages(pages.group) * pageTokens,
                             .held = tables.heldPositions(pages.group)};
        }
        record.slots = group->second.slots;
        record.held = group->second.held;
        // The size counts only keys and values, without the guards' tags, so that it matches what other engines report.
        record.bytes += record.slots * LayerMemory{pages.kvHeads, pages.headDim}.tokenBytes();
    }
    return records;
}

}  // namespace

std::vector<LayerSummary> layerSummariesOf(const ModelSpec& spec) {
    std::vector<LayerSummary> layers;
    layers.reserve(spec.layers.size());
    for (const LayerSpec& layer : spec.layers) {
        const auto index = static_cast<int>(layers.size());
        const int firstRun = spec.loop.firstRunOf(index);
        const LayerMemory memory = layer.memory();
        layers.push_back({.windowTokens = memory.windowTokens,
                          .attends = memory.attends(),
                          .source = memory.sourceLayer,
                          .stateBytes = static_cast<std::uint64_t>(memory.stateBytes()),
                          .experts = layer.experts() != nullptr ? layer.experts()->routing.experts : 0,
                          .repeatOf = firstRun < index ? firstRun : noValue});
    }
    return layers;
}

ExpertRoutes expertRoutesOf(std::span<const LayerSummary> layers, const StepOutcome& outcome, int fedTokens) {
    if (outcome.routes.empty()) {
        return {};
    }
    ExpertRoutes result{.experts = std::ranges::max(layers, {}, &LayerSummary::experts).experts,
                        .chosen = static_cast<int>(outcome.routes.front().size()) / fedTokens};
    result.routes.resize(layers.size() * result.chosen);
    result.earlierCounts.resize(fedTokens > 1 ? layers.size() * result.experts : 0);
    for (std::size_t layer = 0; layer < layers.size(); ++layer) {
        if (layers[layer].experts == 0) {
            continue;
        }
        // The step had no fault, so the guard has found every id in range.
        const std::span routes(outcome.routes[layer]);
        std::ranges::copy(routes.last(result.chosen), &result.routes[layer * result.chosen]);
        for (const RoutedExpert& route : routes.first(routes.size() - result.chosen)) {
            ++result.earlierCounts[layer * result.experts + route.id];
        }
    }
    return result;
}

StepRecord recordOf(Engine& engine, const Feed& feed, const StepOutcome& outcome) {
    const PageTables& tables = feed.sequence->tables();
    const auto fedTokens = static_cast<int>(feed.tokens.size());
    std::vector<int> checkpoints = tables.checkpointPositions();
    std::erase(checkpoints, tables.length());  // that slot is the current state
    return {.position = static_cast<int>(feed.sequence->tokens().size()) - 1,
            .fedTokens = fedTokens,
            .layers = layerRecordsOf(engine, tables, outcome),
            .sequence = feed.sequenceNumber,
            .checkpoints = std::move(checkpoints),
            .experts = expertRoutesOf(engine.summary().layers, outcome, fedTokens)};
}

GeneratedToken generatedTokenOf(const Model& model, const Sample& sample, const SamplerSettings& sampler) {
    const auto scored = [&](const Candidate& candidate) {
        return ScoredToken{.id = candidate.id,
                           .label = model.tokenizer ? model.tokenizer->labelOf(candidate.id) : "",
                           .logit = candidate.logit,
                           .probability = candidate.probability,
                           .verdict = verdictOn(candidate, sample, sampler)};
    };
    GeneratedToken token{.chosen = scored(sample.chosen), .entropy = sample.entropy};
    for (const Candidate& candidate : std::span(sample.top).first(topCandidateCount)) {
        if (candidate.id != noValue) {
            token.top.push_back(scored(candidate));
        }
    }
    return token;
}

Capture newCapture(Engine& engine) {
    static const Environment environment = currentEnvironment();
    return {.created = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr))),
            .environment = environment,
            .model = engine.summary(),
            .cache = engine.options().cache,
            .onFull = engine.options().onFull,
            .chunkTokens = engine.decoder().stepTokens()};
}

SharedCapture finishCapture(Capture capture, const Engine& engine, bool isServed) {
    addPieces(capture, engine.model());
    if (const auto& folder = engine.options().captureFolder; capture.fault && !folder.empty()) {
        try {
            capture.file = keepFaultCapture(capture, folder, {}, thisRunId() + (isServed ? "s" : ""));
        } catch (const Error& error) {
            logError(fmt::format("The fault's capture was not saved. {}", error.what()));
        }
    }
    return std::make_shared<const Capture>(std::move(capture));
}

SharedCapture captureOf(Engine& engine, const std::vector<Generation*>& generations, Generation* faulty) {
    Capture capture = newCapture(engine);
    std::map<std::int64_t, CapturedStep> steps;
    for (Generation* generation : generations) {
        const auto sequence = static_cast<int>(capture.sequences.size());
        CapturedSequence captured = generation->captured();
        // Records which earlier sequence shares this one's prefix, so that a replay also holds that prefix only once.
        int mostShared = pageTokens - 1;
        for (int earlier = 0; earlier < sequence; ++earlier) {
            if (const int shared = commonLength(capture.sequences[earlier].tokens, captured.tokens);
                shared > mostShared) {
                mostShared = shared;
                captured.sharesWith = earlier;
            }
        }
        capture.sequences.push_back(std::move(captured));
        for (auto [number, feed] : generation->events()) {
            feed.sequence = sequence;
            steps[number].draws = steps[number].draws || !feed.midPrompt;
            steps[number].feeds.push_back(std::move(feed));
        }
        if (generation == faulty) {
            capture.fault = faulty->answer().fault;
            capture.fault->sequence = sequence;
        }
    }
    for (auto& [number, step] : steps) {
        capture.steps.push_back(std::move(step));
    }
    return finishCapture(std::move(capture), engine, faulty != nullptr && faulty->request().origin == Origin::Server);
}

}  // namespace kvscope
