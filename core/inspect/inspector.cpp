#include "inspect/inspector.h"

#include "cpu/rows.h"
#include "engine/step_recording.h"
#include "error.h"
#include "inspect/measures.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace kvscope {

struct StepTrace {
    std::vector<LayerTrace> layers;
    ExpertRoutes experts;
};

namespace {

// The distance between checkpoints before the inspected token, so that stepping back seldom recomputes much.
constexpr int stepBackTokens = 64;

constexpr int slotsPerTurn = 8192;

// Ends an inspection, whose findings then hold the fault.
struct InspectionFault : std::exception {
    explicit InspectionFault(Fault found) : fault(std::move(found)) {}

    Fault fault;
};

void requireInspectable(const InspectionRequest& request, const Engine& engine) {
    if (request.position < 0 || request.position >= std::ssize(request.tokens)) {
        throw Error("There is no position {}: the text's positions go from 0 to {}.", request.position,
                    std::ssize(request.tokens) - 1);
    }
    assert(request.promptTokens <= std::ssize(request.tokens));
    const int needed = std::max(request.position + 1, request.wants.promptPredictions ? request.promptTokens : 0);
    if (needed > engine.summary().contextTokens) {
        throw Error("This needs a context of {} tokens, and the model was loaded with {}. Raise --ctx.", needed,
                    engine.summary().contextTokens);
    }
    const auto layerCount = std::ssize(engine.model().spec.layers);
    for (const std::set<int>* layers : {&request.wants.attention, &request.wants.norms}) {
        for (const int layer : *layers) {
            if (layer < 0 || layer >= layerCount) {
                throw Error("There is no layer {}: {} has layers 0 to {}.", layer, engine.model().name, layerCount - 1);
            }
        }
    }
}

// Returns the text's length when the step was first run, which decides LongRoPE's frequencies.
int textTokensAtStep(const InspectionRequest& request) {
    return std::max(request.position + 1, request.promptTokens);
}

std::optional<TokenId> tokenAfter(int position, std::span<const TokenId> tokens) {
    return position + 1 < std::ssize(tokens) ? std::optional(tokens[position + 1]) : std::nullopt;
}

// Turns rows of logits into predictions. A non-finite logit is reported only in `finish`, because a step passes on its
// logits before its guards are read, and a guard's report is more precise.
class PredictionList {
public:
    // Row r is the prediction made at position `firstPosition + r * stride`.
    PredictionList(Engine& engine, std::span<const TokenId> tokens, int firstPosition, int stride)
        : engine_(engine), tokens_(tokens), position_(firstPosition), stride_(stride) {}

    void operator()(std::span<const float> rows) {
        const Model& model = engine_.model();
        const int vocabulary = model.spec.vocabulary;
        for (int row = 0; row < std::ssize(rows) / vocabulary && !fault_; ++row, position_ += stride_) {
            const auto logits = rowOf(rows.data(), row, vocabulary);
            if (const auto index = findBeyond(logits, std::numeric_limits<float>::max())) {
                fault_ = describeFault({FaultKind::NonFinite, Operation::Logits, noValue, position_, *index},
                                       engine_.summary().layerDevices.back(), 0);
            } else {
                predictions_.push_back(predictionOf(logits, tokenAfter(position_, tokens_), model.tokenizer.get()));
            }
        }
    }

    std::vector<Prediction> finish() {
        if (fault_) {
            throw InspectionFault(*fault_);
        }
        return std::move(predictions_);
    }

private:
    Engine& engine_;
    std::span<const TokenId> tokens_;
    int position_;
    int stride_;
    std::vector<Prediction> predictions_;
    std::optional<Fault> fault_;
};

}  // namespace

Findings Inspector::inspect(const InspectionRequest& request, const std::stop_token& stop) {
    requireInspectable(request, engine_);
    Findings findings;
    try {
        InspectionWants ofTheStep = request.wants;
        if (std::exchange(ofTheStep.promptPredictions, false)) {
            findings.promptPredictions = predictPrompt(request, stop);
        }
        if (ofTheStep != InspectionWants()) {
            inspectStep(request, stop, findings);
        }
        return findings;
    } catch (const InspectionFault& found) {
        sequence_.reset();
        return {.fault = found.fault};
    } catch (const DeviceFailure& failure) {
        sequence_.reset();
        Fault fault = describeDeviceFailure(failure.kind, failure.what(), failure.device, request.position);
        if (fault.kind == FaultKind::OutOfMemory) {
            fault.message = fmt::format("{} has no room for this inspection, which evicts nothing from the cache. {}",
                                        failure.device, failure.what());
        }
        return {.fault = std::move(fault)};
    }
}

void Inspector::inspectStep(const InspectionRequest& request, const std::stop_token& stop, Findings& findings) {
    const InspectionWants& wants = request.wants;
    const int cachedTokens = borrow(request);
    const KvCache& cache = engine_.decoder().cache();
    std::vector<StateValues> borrowedStates;  // the step is about to move on from them
    if (wants.cacheCheck && cachedTokens > 0) {
        borrowedStates = downloadStates(cache, engine_.model().spec, sequence_->tables());
    }
    for (int back = PageTables::maxCheckpoints - 1; back >= 0; --back) {
        sequence_->tables().addCheckpoint(std::max(0, request.position - back * stepBackTokens));
    }
    StepTrace step = trace(*sequence_, request, stop);
    const std::vector<LayerTrace>& traces = step.layers;

    for (int layer = 0; layer < std::ssize(traces); ++layer) {
        if (!engine_.summary().layers[layer].attends) {
            continue;
        }
        const PositionRange view = viewToRead(request.position, layer, stop);
        if (wants.attention.contains(layer) || wants.attentionMeans) {
            LayerAttention& attention = findings.attention[layer];
            attention =
                attentionOf(traces[layer], cache.layer(layer).headDim, {cache, sequence_->tables(), layer}, view);
            if (!wants.attention.contains(layer)) {
                attention.heads.clear();
                attention.sinks.clear();
            }
        }
        if (wants.norms.contains(layer)) {
            findings.norms[layer] = normsOf({cache, sequence_->tables(), layer}, view);
        }
    }
    if (wants.lens) {
        for (Prediction& prediction : predictFrom(traces, request)) {
            findings.lens.push_back({std::move(prediction), euclideanNormOf(traces[findings.lens.size()].output)});
        }
    }
    if (wants.prediction) {
        findings.prediction = predictFrom(std::span(traces).last(1), request).front();
    }
    if (wants.cacheCheck) {
        findings.cacheCheck = checkCache(traces, borrowedStates, cachedTokens, request, stop);
    }
    if (wants.experts) {
        findings.experts = std::move(step.experts);
    }
}

// The positions that the token attends to in this layer. The host is about to read them, which takes a while when they
// are many, so other requests get a turn every so often.
PositionRange Inspector::viewToRead(int position, int layer, const std::stop_token& stop) {
    const PositionRange view{firstVisibleSlot(engine_.decoder().cache().layer(layer), position), position + 1};
    readSlots_ += view.end - view.begin;
    if (readSlots_ > slotsPerTurn) {
        readSlots_ = 0;
        engine_.giveWay(stop);
    }
    return view;
}

// Gives the sequence the longest available prefix before the token. Returns how many tokens the engine has cached.
int Inspector::borrow(const InspectionRequest& request) {
    const std::span text(request.tokens);
    if (!sequence_) {
        sequence_ = engine_.makeGuestSequence();
    }
    sequence_->expectLength(textTokensAtStep(request));
    const int ownTokens = sequence_->keepPrefixOf(text.first(request.position + 1));
    const HeldPrefix held = engine_.sequences().peek(text, request.position, sequence_->hasLongRope());
    if (held.tokens == 0 || (held.tokens < ownTokens && !request.wants.cacheCheck)) {
        return held.tokens;
    }

    KvCache& cache = engine_.decoder().cache();
    const int wholeBlocks = held.tokens / pageTokens;
    const std::size_t wholePages = wholeBlocks * cache.groups().size();
    sequence_->adopt(text, std::span(held.pages).first(wholePages));
    // The page that the token is written to cannot be shared, so its slots are copied as they are. With a recurrent
    // state there are none to copy, since the prefix ends at a checkpoint, and so with a page.
    if (const auto rest = text.first(held.tokens).last(held.tokens % pageTokens); !rest.empty()) {
        try {
            sequence_->begin(rest);
            cache.synchronise();
            for (int layer = 0; layer < std::ssize(engine_.model().spec.layers); ++layer) {
                if (!engine_.model().spec.layers[layer].memory().ownsPages()) {
                    continue;
                }
                const int group = cache.layer(layer).group;
                copySlots(cache, layer, held.pages[wholePages + group], sequence_->tables().tableOf(group)[wholeBlocks],
                          static_cast<int>(rest.size()));
            }
        } catch (...) {
            sequence_->rollBack();
            cache.forgetPagesWithoutMemory();
            throw;
        }
        sequence_->commit(rest);
    }
    return held.tokens;
}

std::shared_ptr<Sequence> Inspector::freshSequence(int textTokens) {
    std::shared_ptr<Sequence> sequence = engine_.makeGuestSequence();
    sequence->expectLength(textTokens);
    return sequence;
}

// Feeds in the rest of `text`, and returns the last step's outcome. It bypasses Engine::step, which would make room by
// evicting the chat's pages.
StepOutcome Inspector::feed(Sequence& sequence, std::span<const TokenId> text, const StepProbe& probe,
                            const std::stop_token& stop) {
    StepOutcome outcome;
    while (sequence.tokens().size() < text.size()) {
        const int chunkTokens = engine_.giveWay(stop);
        const auto lacking = text.subspan(sequence.tokens().size());
        const Feed chunk{&sequence, lacking.first(std::min<std::size_t>(lacking.size(), chunkTokens))};
        try {
            outcome = std::move(engine_.decoder().step({&chunk, 1}, Sampling::Skip, probe).front());
        } catch (const DeviceFailure& failure) {
            // Checkpoints only make stepping back quicker. `sequence_` may hold some while another sequence runs.
            if (failure.kind != FaultKind::OutOfMemory || !sequence.tables().forgoStateCheckpoints()) {
                throw;
            }
            if (sequence_) {
                sequence_->tables().forgoStateCheckpoints();
            }
            continue;
        }
        if (outcome.fault.site.kind != FaultKind::None) {
            throw InspectionFault(describeFault(outcome.fault.site, outcome.device->description().id, 0));
        }
    }
    return outcome;
}

StepTrace Inspector::trace(Sequence& sequence, const InspectionRequest& request, const std::stop_token& stop) {
    const ModelSpec& spec = engine_.model().spec;
    std::vector<LayerTrace> traces(spec.layers.size());
    const auto keepQueries = [&](Device& device, const AttendArguments& attention) {
        traceAttention(device, attention, traces[attention.cache.layer]);
    };
    const auto keepOutput = [&](Device& device, int layer, const float* hidden) {
        traces[layer].output.resize(spec.hidden);
        device.download(std::as_writable_bytes(std::span(traces[layer].output)), hidden);
    };
    const std::span text(request.tokens);
    feed(sequence, text.first(request.position), {}, stop);
    const StepOutcome outcome = feed(sequence, text.first(request.position + 1),
                                     {.afterLayer = keepOutput, .afterAttention = keepQueries}, stop);
    return {std::move(traces), expertRoutesOf(engine_.summary().layers, outcome, 1)};
}

std::vector<Prediction> Inspector::predictFrom(std::span<const LayerTrace> traces, const InspectionRequest& request) {
    std::vector<float> residuals;
    for (const LayerTrace& layer : traces) {
        residuals.insert(residuals.end(), layer.output.begin(), layer.output.end());
    }
    PredictionList list(engine_, request.tokens, request.position, 0);
    engine_.decoder().readLogitsOf(residuals, std::ref(list));
    return list.finish();
}

std::vector<Prediction> Inspector::predictPrompt(const InspectionRequest& request, const std::stop_token& stop) {
    sequence_.reset();
    PredictionList list(engine_, request.tokens, 0, 1);
    feed(*freshSequence(request.promptTokens), std::span(request.tokens).first(std::max(0, request.promptTokens - 1)),
         {.onLogits = std::ref(list)}, stop);
    return list.finish();
}

CacheCheck Inspector::checkCache(std::span<const LayerTrace> traces, std::span<const StateValues> states,
                                 int cachedTokens, const InspectionRequest& request, const std::stop_token& stop) {
    CacheCheck check{
        .position = request.position, .cachedTokens = cachedTokens, .isExact = engine_.summary().deviceId == "cpu"};
    if (cachedTokens == 0) {
        return check;
    }
    const KvCache& cache = engine_.decoder().cache();
    const std::shared_ptr<Sequence> fresh = freshSequence(textTokensAtStep(request));
    feed(*fresh, std::span(request.tokens).first(cachedTokens), {}, stop);
    const std::vector<StateValues> freshStates = downloadStates(cache, engine_.model().spec, fresh->tables());
    const std::vector<LayerTrace> freshTraces = trace(*fresh, request, stop).layers;
    for (int layer = 0; layer < std::ssize(traces); ++layer) {
        LayerDifference& difference = check.layers.emplace_back();
        difference.output = relativeDifference(traces[layer].output, freshTraces[layer].output);
        if (engine_.summary().layers[layer].attends) {
            const PositionRange view = viewToRead(request.position, layer, stop);
            compareSlots({cache, sequence_->tables(), layer}, {cache, fresh->tables(), layer}, view, difference);
        }
        for (std::size_t part = 0; part < states[layer].size(); ++part) {
            difference.state = std::max(difference.state.value_or(0),
                                        relativeDifference(states[layer][part], freshStates[layer][part]));
        }
    }
    check.firstBadLayer = firstBadLayerOf(check);
    return check;
}

}  // namespace kvscope
