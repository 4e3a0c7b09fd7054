#include "engine/engine.h"

#include "cuda/gpu_presence.h"
#include "engine/scheduler.h"
#include "engine/step_recording.h"
#include "error.h"
#include "log.h"
#include "model/turn_end.h"
#include "selftest/gpu_verdicts.h"
#include "units.h"

#include <limits>
#include <map>
#include <utility>

namespace kvscope {
namespace {

constexpr int largestDefaultContext = 8192;
constexpr int guestChunkTokens = 32;  // while answers are decoding, so that each of their tokens waits only briefly
constexpr float interactiveTemperature = 0.6F;
constexpr float interactiveTopP = 0.9F;
constexpr const char* restartAdvice = " The GPU can be used again after KVScope is restarted.";

SamplingOptions samplingDefaultsOf(const GenerationConfig& config, bool interactive) {
    const SamplerSettings& sampler = config.sampler;
    const bool ours = interactive && !config.choosesSampling;
    return {.temperature = ours ? interactiveTemperature : sampler.temperature,
            .topK = sampler.topK,
            .topP = ours ? interactiveTopP : sampler.topP,
            .minP = sampler.minP,
            .repeatPenalty = sampler.repeatPenalty};
}

void addToList(std::string& list, std::string_view separator, std::string_view item) {
    list.append(list.empty() ? "" : separator).append(item);
}

void describePlacement(const Placement& placement, ModelSummary& summary) {
    summary.contextTokens = placement.shape.contextTokens;
    summary.placement = placement.note;
    summary.deviceId = summary.deviceName = summary.deviceDetail = summary.deviceAdvice = "";
    summary.layerDevices.clear();
    for (const auto& [device, layers, expertHost] : placement.parts) {
        const DeviceDescription& description = device->description();
        addToList(summary.deviceId, ",",
                  placement.parts.size() == 1 ? description.id
                                              : fmt::format("{}={}", description.id, layers.end - layers.first));
        addToList(summary.deviceName, " + ", description.name);
        addToList(summary.deviceDetail, " + ", description.detail);
        if (!description.advice.empty()) {
            summary.deviceAdvice = description.advice;
        }
        if (description.avoidedKernels.any()) {
            addToList(summary.placement, " ", describeFallback(description));
        }
        summary.layerDevices.resize(layers.end, description.id);
    }
}

// For a fault that has no step records. The capture holds only the step that feeds the faulty token.
SharedCapture captureOfFault(Engine& engine, std::span<const TokenId> tokens, const Fault& fault) {
    Capture capture = newCapture(engine);
    capture.sequences = {{.tokens = {tokens.begin(), tokens.end()}, .promptTokens = static_cast<int>(tokens.size())}};
    capture.steps = {{.feeds = {{.position = fault.position.value_or(0), .count = 1}}}};
    capture.fault = fault;
    return finishCapture(std::move(capture), engine);
}

}  // namespace

void Engine::check(const Model& model, const EngineOptions& options) {
    validate(options);
    if (options.contextTokens > model.spec.maxContextTokens) {
        throw Error("--ctx is {}, but {} was trained for at most {} positions. Choose that many or fewer.",
                    options.contextTokens, model.name, model.spec.maxContextTokens);
    }
    std::int64_t splitLayers = 0;
    for (const LayerShare& share : parseSplit(options.split)) {
        splitLayers += share.layers;
    }
    if (!options.split.empty() && splitLayers != std::ssize(model.spec.layers)) {
        throw Error("--split places {} layers, but {} has {}. Make the numbers add up to that.", splitLayers,
                    model.name, model.spec.layers.size());
    }
}

int Engine::contextTokensFor(const Model& model, const EngineOptions& options) {
    return options.contextTokens > 0 ? options.contextTokens
                                     : std::min(model.spec.maxContextTokens, largestDefaultContext);
}

Engine::Engine(Model model, const EngineOptions& options, const ProgressCallback& onProgress,
               const std::stop_token& stop)
    : model_(std::move(model)), options_(options) {
    check(model_, options);
    options_.contextTokens = contextTokensFor(model_, options);
    summary_ = {.name = model_.name,
                .family = model_.spec.family,
                .weightBytes = model_.weights.totalBytes,
                .layers = layerSummariesOf(model_.spec),
                .hasChatTemplate = model_.chatTemplate.has_value(),
                .samplingDefaults = samplingDefaultsOf(model_.generation, options.interactive),
                .source = model_.source,
                .fingerprint = fmt::format("{:016x}", model_.weights.fingerprint),
                .vocabulary = model_.spec.vocabulary,
                .adapterName = model_.adapterName,
                .adapterSource = model_.adapterSource,
                .notes = model_.notes};
    for (const WeightType type : model_.weights.types) {
        addToList(summary_.weightTypes, ", ", factsOf(type).name);
    }
    place(options, onProgress, stop);
    options_.contextTokens = summary_.contextTokens;
    if (model_.tokenizer) {
        grammars_ = std::make_unique<GrammarCompiler>(answerFormatOf(model_), model_.spec.vocabulary,
                                                      model_.generation.endTokens);
    }
    scheduler_ = std::make_unique<Scheduler>(*this);
}

Engine::~Engine() = default;

// `options` are as the user gave them, because `auto` may shrink the context only if the user did not set one.
void Engine::place(const EngineOptions& options, const ProgressCallback& onProgress, const std::stop_token& stop) {
    if (options.isAutomatic() && !hasNvidiaGpu()) {
        startOn(placeOnCpu(model_, options_, cacheShapeFor(options_)), onProgress, stop);
        return;
    }
    try {
        startOn(placeModel(model_, options, cacheShapeFor(options_), onProgress, stop), onProgress, stop);
        return;
    } catch (const DeviceFailure& loss) {  // only `auto` lets a DeviceFailure escape
        earlyLoss_ = describeDeviceFailure(loss.kind, loss.what(), loss.device, 0);
        summary_.deviceFallback = loss.what() + std::string(restartAdvice);
        logError(fmt::format("{} on {}: {}", nameOf(loss.kind), loss.device, loss.what()));
    } catch (const Error& error) {
        if (options.device == "cpu") {
            throw;
        }
        if (!options.isAutomatic()) {
            const bool splits = !options.split.empty();
            throw Error("--{} {} cannot be used. {}", splits ? "split" : "device",
                        splits ? options.split : options.device, error.what());
        }
        summary_.deviceFallback = error.what();
        logWarning(fmt::format("Using the CPU. {}", error.what()));
    }
    startOn(placeOnCpu(model_, options_, cacheShapeFor(options_)), onProgress, stop);
}

// The two extra sequences are for the chat and for a page table that the lab misuses.
CacheShape Engine::cacheShapeFor(const EngineOptions& options) {
    return {.contextTokens = options.contextTokens,
            .sequences = std::max(options.parallel, labSequences) + 2,
            .keepsEverything = options.cache != CacheMode::Hybrid,
            .poolTokens = options.cacheTokens,
            .checkpointMebibytes = options.cache == CacheMode::Off ? 0 : options.checkpointMebibytes};
}

void Engine::startOn(Placement placement, const ProgressCallback& onProgress, const std::stop_token& stop) {
    std::map<std::string, std::string> deviceNames;
    for (const PlacedLayers& part : placement.parts) {
        deviceNames[part.device->description().id] = part.device->description().name;
    }
    try {
        auto decoder = std::make_shared<Decoder>(std::move(placement), model_, onProgress, stop);
        sequences_ = std::make_unique<SequenceStore>(*decoder, decoder->placement().shape.contextTokens);
        decoder_ = std::move(decoder);
    } catch (const DeviceFailure& failure) {
        if (failure.kind == FaultKind::OutOfMemory) {
            throw Error("{} does not fit on {} ({}): out of memory. {} Free some memory, or use a smaller model.",
                        model_.name, failure.device, deviceNames[failure.device], failure.what());
        }
        throw Error("{} ({}) failed while {} was loading. {}", failure.device, deviceNames[failure.device], model_.name,
                    failure.what());
    }
    describePlacement(decoder_->placement(), summary_);
    logInfo(fmt::format("Loaded {} ({}, {} in {}) on {} ({}; {}), context {}", model_.name, model_.spec.family,
                        formatBytes(model_.weights.totalBytes), summary_.weightTypes, summary_.deviceId,
                        summary_.deviceName, summary_.deviceDetail, summary_.contextTokens));
}

Answer Engine::generate(const Prompt& prompt, const AnswerOptions& options, AnswerListener listener,
                        const std::stop_token& stop) {
    std::optional<Answer> ended;
    listener.onEnd = [&ended](Answer answer) { ended = std::move(answer); };
    scheduler_->add(std::make_unique<Generation>(*this, Request{prompt, options, std::move(listener), stop}));
    while (!ended) {
        scheduler_->step();
    }
    return std::move(*ended);
}

GrammarCompiler& Engine::grammars() {
    if (!grammars_) {
        throw Error("{} has no tokenizer, which a schema or a regular expression needs.", model_.name);
    }
    return *grammars_;
}

std::shared_ptr<Sequence> Engine::makeGuestSequence() {
    std::shared_ptr<Sequence> sequence(decoder_->makeSequence().release(), [this, decoder = decoder_](Sequence* ended) {
        std::erase(guestSequences_, ended);
        std::default_delete<Sequence>()(ended);
    });
    sequence->tables().becomeGuest();
    guestSequences_.push_back(sequence.get());
    return sequence;
}

int Engine::giveWay(const std::stop_token& stop) {
    throwIfCancelled(stop);
    if (turns_.isWanted()) {
        const int evictions = guestEvictions_;
        turns_.unlock();
        turns_.lock();
        if (guestEvictions_ != evictions) {
            throw Error(ErrorKind::Busy, "An answer needed this request's memory, or the model moved to another "
                                         "device. Try again when the answers have ended.");
        }
        throwIfCancelled(stop);
    }
    return scheduler_->hasUnpausedAnswers() ? std::min(decoder_->chunkTokens(), guestChunkTokens)
                                            : decoder_->chunkTokens();
}

// Frees pages for a step that lacked them, and returns whether there were any. Guests do not evict each other.
bool Engine::makeRoomFor(const Sequence* needy) {
    const bool isGuest = std::ranges::count(guestSequences_, needy) > 0;
    if (!isGuest &&
        std::ranges::any_of(guestSequences_, [](const Sequence* guest) { return !guest->tokens().empty(); })) {
        for (Sequence* guest : guestSequences_) {
            guest->rewind(0);
        }
        ++guestEvictions_;
        return true;
    }
    const bool hasFreed = sequences_->makeRoom();
    if (!hasFreed && isGuest && !sequences_->isIdle()) {
        throw Error(ErrorKind::Busy,
                    "The answers under way leave no room in the cache. Try again when they have ended.");
    }
    return hasFreed;
}

SharedCapture Engine::computeLogits(std::span<const TokenId> tokens, const LogitsCallback& onRows,
                                    const std::stop_token& stop) {
    if (std::ssize(tokens) > options_.contextTokens) {
        throw Error("There are {} tokens and the context holds {}. Give fewer, or raise --ctx (this model's limit is "
                    "{}).",
                    tokens.size(), options_.contextTokens, model_.spec.maxContextTokens);
    }
    const std::size_t vocabulary = model_.spec.vocabulary;
    std::size_t passedRows = 0;
    std::shared_ptr<Sequence> sequence;
    while (passedRows < tokens.size()) {
        if (!sequence) {
            try {
                sequence = makeGuestSequence();
            } catch (const DeviceFailure& failure) {
                throw Error("{} cannot hold another sequence. {}", failure.device, failure.what());
            }
            sequence->expectLength(static_cast<int>(tokens.size()));
        }
        if (options_.cache == CacheMode::Off) {
            sequence->rewind(0);
        }
        const std::size_t cachedRows = sequence->tokens().size();
        auto fault = feedAll({sequence.get(), tokens.subspan(cachedRows, passedRows - cachedRows)}, stop);
        if (!fault) {
            const std::size_t count = std::min<std::size_t>(giveWay(stop), tokens.size() - passedRows);
            const Feed feed{sequence.get(), tokens.subspan(passedRows, count)};
            const auto pass = [&](std::span<const float> rows) {
                onRows(rows);
                passedRows += rows.size() / vocabulary;
            };
            fault = faultOf(step({&feed, 1}, Sampling::Skip, {.onLogits = pass}).front());
        }
        if (fault) {
            sequence.reset();
            if (SharedCapture capture = captureOfFault(*this, tokens, *fault); !recoverOnCpu(*fault)) {
                return capture;
            }
        }
    }
    return nullptr;
}

std::optional<Fault> Engine::feedAll(const Feed& feed, const std::stop_token& stop) {
    Feed chunk = feed;
    for (std::span rest = feed.tokens; !rest.empty(); rest = rest.subspan(chunk.tokens.size())) {
        chunk.tokens = rest.first(std::min<std::size_t>(giveWay(stop), rest.size()));
        if (auto fault = faultOf(step({&chunk, 1}, Sampling::Skip).front())) {
            return fault;
        }
    }
    return std::nullopt;
}

std::vector<FeedResult> Engine::step(std::span<const Feed> feeds, Sampling sampling, const StepProbe& probe) {
    std::vector<int> firstPositions;
    firstPositions.reserve(feeds.size());
    for (const Feed& feed : feeds) {
        firstPositions.push_back(static_cast<int>(feed.sequence->tokens().size()));
    }
    std::vector<FeedResult> results;
    try {
        for (StepOutcome& outcome : decoder_->step(feeds, sampling, probe)) {
            const std::size_t index = results.size();
            if (outcome.fault.site.kind == FaultKind::None) {
                results.emplace_back(std::move(outcome));
            } else {
                results.emplace_back(reportOf(outcome, feeds[index], firstPositions[index]));
            }
        }
    } catch (const DeviceFailure& failure) {
        if (failure.kind == FaultKind::OutOfMemory && makeRoomFor(feeds.front().sequence)) {
            return step(feeds, sampling, probe);
        }
        for (const Feed& feed : feeds) {
            Fault fault =
                describeDeviceFailure(failure.kind, failure.what(), failure.device, firstPositions[results.size()]);
            fault.sequence = feed.sequenceNumber;
            results.emplace_back(std::move(fault));
        }
    }
    for (const FeedResult& result : results) {
        if (const auto fault = faultOf(result); fault && (fault->kind != FaultKind::OutOfMemory || feeds.size() == 1)) {
            logError(fmt::format("{} on {}: {}", nameOf(fault->kind), fault->device, fault->message));
        }
    }
    return results;
}

Fault Engine::reportOf(const StepOutcome& outcome, const Feed& feed, int firstPosition) const {
    const FaultRecord& record = outcome.fault;
    const FaultSite& site = record.site;
    Fault fault = describeFault(site, outcome.device->description().id, feed.sequenceNumber);
    // The row is clamped, because the reported position may itself be what is wrong.
    const int row = std::clamp(site.position - firstPosition, 0, static_cast<int>(feed.tokens.size()) - 1);
    const TokenId id = site.kind == FaultKind::TokenOutOfRange ? site.index : feed.tokens[row];
    if (model_.tokenizer && model_.tokenizer->hasToken(id)) {
        fault.tokenText = model_.tokenizer->labelOf(id);
    }
    if (record.kernel != noValue) {
        fault.kernel = outcome.device->kernelName(record.kernel);
        fault.block = record.block;
        fault.thread = record.thread;
        fault.hits = static_cast<int>(std::min<std::uint32_t>(record.hits, std::numeric_limits<int>::max()));
    }
    return fault;
}

bool Engine::recoverOnCpu(const Fault& fault) {
    if (fault.kind != FaultKind::DeviceLost || !options_.isAutomatic()) {
        return false;
    }
    try {
        startOn(placeOnCpu(model_, options_, cacheShapeFor(options_)), {}, {});
    } catch (const Error& error) {
        logError(fmt::format("The CPU cannot take over. {}", error.what()));
        return false;
    }
    summary_.deviceFallback = fault.message + restartAdvice;
    guestSequences_.clear();
    ++guestEvictions_;
    if (onDeviceChanged) {
        onDeviceChanged();
    }
    scheduler_->restartOnCpu(fault);
    return true;
}

SharedCapture Engine::takeEarlyLoss(std::span<const TokenId> prompt) {
    const std::optional<Fault> loss = std::exchange(earlyLoss_, std::nullopt);
    return loss ? captureOfFault(*this, prompt, *loss) : nullptr;
}

}  // namespace kvscope
