#include "engine/generation.h"

#include "engine/step_recording.h"
#include "error.h"
#include "utf8.h"

#include <random>
#include <utility>

namespace kvscope {
namespace {

Request validated(Request request, const Model& model) {
    validate(request.options);
    for (const auto& [id, bias] : request.options.adjustments.bias) {
        if (id < 0 || id >= model.spec.vocabulary) {
            throw Error("logit_bias has id {}, and {} has ids from 0 to {}.", id, model.name,
                        model.spec.vocabulary - 1);
        }
    }
    return request;
}

// Where the model sets no sampling, a served request gets what the APIs promise: the model's own distribution.
SamplerSettings resolveSampler(const Request& request, const Engine& engine) {
    const SamplingOptions& chosen = request.options.sampling;
    SamplingOptions defaults = engine.summary().samplingDefaults;
    if (const GenerationConfig& config = engine.model().generation;
        request.origin == Origin::Server && !config.choosesSampling) {
        defaults.temperature = 1;
        defaults.topP = config.sampler.topP;
    }
    return {.repeatPenalty = chosen.repeatPenalty.value_or(*defaults.repeatPenalty),
            .temperature = chosen.temperature.value_or(*defaults.temperature),
            .topK = chosen.topK.value_or(*defaults.topK),
            .topP = chosen.topP.value_or(*defaults.topP),
            .minP = chosen.minP.value_or(*defaults.minP),
            .seed = chosen.seed ? *chosen.seed : std::random_device()(),
            .topCount = std::max(topCandidateCount, request.options.logprobs.value_or(0))};
}

// The model's own stop strings end its turn as its end tokens do, so `ignoreEos` ignores them too.
std::vector<std::string> stopStringsOf(const AnswerOptions& options, const GenerationConfig& config) {
    std::vector<std::string> stopStrings = options.stopStrings;
    if (!options.ignoreEos) {
        stopStrings.insert(stopStrings.end(), config.stopStrings.begin(), config.stopStrings.end());
    }
    return stopStrings;
}

// If the tokenizer adds a space before every text, the model also writes one before its answer, which is dropped.
bool dropsLeadingSpace(const Model& model, const Prompt& prompt, const ContextWindow& context) {
    return std::holds_alternative<std::vector<Message>>(prompt) && model.chatTemplate &&
           model.tokenizer->addsLeadingSpace() && !context.continuesMessage();
}

// Returns, in ascending order, where the first message after the system prompt starts, and where each of the latest
// messages starts and ends.
std::vector<int> messageBoundsOf(const PromptLayout& layout) {
    constexpr std::size_t recentMessages = 8;
    std::vector<int> bounds;
    int message = PromptToken::fromTemplate;
    for (int position = 0; position < layout.size(); ++position) {
        const int source = layout.at(position).message;
        if (source < 0) {
            continue;
        }
        if (std::exchange(message, source) != source) {
            bounds.insert(bounds.end(), 2, position);
        }
        bounds.back() = position + 1;
    }
    if (bounds.size() > 2 * recentMessages) {
        bounds.erase(bounds.begin() + 1, bounds.end() - 2 * recentMessages);
    }
    return bounds;
}

}  // namespace

Generation::Generation(Engine& engine, Request request)
    : engine_(engine), request_(validated(std::move(request), engine.model())),
      isInteractiveChat_(engine.options().interactive && request_.origin == Origin::Chat &&
                         std::holds_alternative<std::vector<Message>>(request_.prompt)),
      onFull_(request_.options.onFull.value_or(engine.options().onFull)),
      context_(engine.model(), request_.prompt, engine.options().contextTokens, onFull_,
               [this](const std::string& notice) { notify(notice); }),
      sampler_(resolveSampler(request_, engine)),
      calls_(callSettingOf(engine.model(), {request_.prompt, context_.tokens(), request_.options, sampler_.seed},
                           [this](const std::string& notice) { notify(notice); })),
      text_(engine.model(), beginning(), stopStringsOf(request_.options, engine.model().generation)),
      answer_{.promptTokens = context_.promptTokens(), .seed = sampler_.seed, .sequence = request_.number} {
    constrain();
    if (request_.options.scoresPrompt) {
        scorer_.emplace(engine.model(), text(), request_.options.logprobs.value_or(0));
        reportPromptLogprobs();  // a prompt of one token has nothing to compute
    }
    open();
    if (mask_ && !finish_) {  // the first mask is often the slowest, and no step has to wait for it here
        mask_->wait();
    }
}

AnswerText::Beginning Generation::beginning() const {
    return {.prompt = context_.tokens(),
            .continuesMessage = context_.continuesMessage(),
            .dropsLeadingSpace = dropsLeadingSpace(engine_.model(), request_.prompt, context_),
            .isConversation = std::holds_alternative<std::vector<Message>>(request_.prompt),
            .calls = calls_};
}

// A constraint or a required call holds the answer from its start. Other calls are held from when they begin.
void Generation::constrain() {
    const AnswerOptions& options = request_.options;
    const AnswerText::Beginning start = beginning();
    std::unique_ptr<TokenMatcher> matcher;
    if (options.constraint) {
        StartedMatcher started =
            engine_.grammars().start(*options.constraint, text(), request_.stop, start.dropsLeadingSpace);
        matcher = std::move(started.matcher);
        for (const std::string& warning : started.warnings) {
            notify(warning);
        }
    }
    if (calls_) {
        CallGrammar grammar = engine_.grammars().prepareCalls(calls_->offered, request_.stop);
        if (const std::optional<std::string> warning = grammar.warning()) {
            notify(*warning);
        }
        // A call that is a message of its own cannot come while another message is open.
        const bool canStartWithCall = !start.continuesMessage || !calls_->offered.format.isMessage();
        if (options.toolChoice.isRequired && !canStartWithCall) {
            throw Error("tool_choice requires a tool call, which this model cannot write inside the assistant's last "
                        "message. Leave out one of the two.");
        }
        if (options.toolChoice.isRequired) {
            matcher = grammar.require(text(), start.dropsLeadingSpace);
        } else if (!matcher) {
            watcher_.emplace(engine_.model(), start, std::move(grammar));
        } else if (canStartWithCall) {
            matcher = grammar.require(text(), start.dropsLeadingSpace, std::move(matcher));
        }
    }
    if (matcher) {
        mask_ = std::make_unique<AnswerMask>(std::move(matcher), engine_.model().spec.vocabulary);
    }
}

// Drops the mask at the end of a block of calls, and starts one with a new block.
void Generation::followCalls(std::unique_ptr<TokenMatcher> ofNewBlock) {
    const bool wasMasked = mask_ != nullptr;
    if (mask_ && watcher_->freesText() && mask_->matcher().isComplete()) {
        mask_.reset();
    }
    if (ofNewBlock && !mask_) {
        mask_ = std::make_unique<AnswerMask>(std::move(ofNewBlock), engine_.model().spec.vocabulary);
    }
    if (sequence_ != nullptr && wasMasked != (mask_ != nullptr)) {
        setSampler();
    }
}

// The opening passes through the constraint, the text and the context as sampled tokens do, but is prefilled.
void Generation::open() {
    const AnswerOpening& opening = request_.options.opening;
    if (!opening.text.empty()) {
        const Model& model = engine_.model();
        if (!model.tokenizer) {
            throw Error("{} has no tokenizer, so it cannot go on from a text.", model.name);
        }
        requireUtf8(opening.text, "The answer");
        openingTextTokens_ = text_.open(opening.text);
        for (const TokenId id : openingTextTokens_) {
            force(id);
        }
        answer_.text = opening.text;
        if (watcher_) {
            followCalls(watcher_->open(opening.text));
        }
    }
    std::vector<std::string> pieces;
    for (auto id = opening.tokens.begin(); id != opening.tokens.end() && !finish_; ++id) {
        force(*id);
        pieces.push_back(write(*id));
        finish_ = endOfText();
    }
    if (!finish_ && context_.isFull() && !shift()) {
        finish_ = Finish::ContextFull;
    }
    layOut(std::move(pieces));
}

void Generation::force(TokenId id) {
    throwIfCancelled(request_.stop);
    const Model& model = engine_.model();
    if (id < 0 || id >= model.spec.vocabulary) {
        throw Error("The answer has id {}, and {} has ids from 0 to {}. Regenerate it instead.", id, model.name,
                    model.spec.vocabulary - 1);
    }
    if (context_.isFull() && !shift()) {
        throw Error("The prompt and the answer so far have more tokens than the context's {}. Raise the context.",
                    engine_.options().contextTokens);
    }
    if (mask_) {
        if (!mask_->get().contains(id)) {
            throw Error("The constraint does not allow \"{}\" at position {}. Go on from an earlier token, or change "
                        "the constraint.",
                        model.tokenizer->labelOf(id), text().size());
        }
        mask_->accept(id);
    }
    context_.append(id);
}

void Generation::layOut(std::optional<std::vector<std::string>> openingPieces) {
    const bool needsBounds = std::holds_alternative<std::vector<Message>>(request_.prompt) &&
                             std::ranges::any_of(engine_.model().spec.layers, [](const LayerSpec& layer) {
                                 return !layer.memory().stateFloats.empty();
                             });
    if (!needsBounds && !request_.listener.onLayout) {
        return;
    }
    PromptLayout layout = context_.layout(openingTextTokens_, request_.options.opening.text);
    messageBounds_ = messageBoundsOf(layout);
    if (request_.listener.onLayout) {
        layout.model = engine_.summary().fingerprint;
        layout.hasThinkingTokens = text_.hasThinkingTokens();
        layout.firstAnswerToken = static_cast<int>(answer_.tokens.size());
        request_.listener.onLayout({std::move(layout), request_.number, std::move(openingPieces)});
    }
}

void Generation::notify(const std::string& notice) const {
    if (request_.listener.onNotice) {
        request_.listener.onNotice(notice);
    }
}

std::optional<CacheMiss> Generation::start(Sequence& sequence) {
    sequence_ = &sequence;
    std::optional<CacheMiss> miss = resume();
    if (!std::exchange(hasStarted_, true)) {
        answer_.cachedTokens = reusedTokens_;
    }
    return miss;
}

// Reuses what the KV cache holds of the text, after the answer gets a sequence or its context shifts.
std::optional<CacheMiss> Generation::resume() {
    setSampler();
    if (engine_.options().cache == CacheMode::Off) {
        sequence_->rewind(0);
        sequence_->expectLength(static_cast<int>(text().size()));
        return std::nullopt;
    }
    const int reusable = scorer_ ? scorer_->scoredTokens() : static_cast<int>(text().size()) - 1;
    std::optional<CacheMiss> miss = engine_.sequences().resume(*sequence_, text(), context_.promptTokens(), reusable);
    // Pages that an answer finds again after being preempted are its own work, and do not count as reused.
    const auto held = static_cast<int>(sequence_->tokens().size());
    reusedTokens_ = hasStarted_ ? std::min(reusedTokens_, held) : held;
    askForCheckpoints();
    return miss;
}

void Generation::setSampler() {
    sequence_->setSampler(sampler_, mask_ != nullptr, answer_.tokens.empty() ? context_.promptTokens() : 0);
    sequence_->setAdjustments(request_.options.adjustments, context_.promptTokens());
}

// Marks the places to which an edit, a retry or a template that rewrites the history would go back.
void Generation::askForCheckpoints() {
    PageTables& tables = sequence_->tables();
    if (!tables.hasState()) {
        if (isInteractiveChat_) {
            tables.addCheckpoint(reusedTokens_);
        }
        tables.addCheckpoint(context_.promptTokens());
        return;
    }
    for (const int bound : messageBounds_) {
        tables.addCheckpoint(bound,
                             bound == messageBounds_.front() ? CheckpointReason::Opening : CheckpointReason::Message);
    }
    const int retried = context_.promptTokens() - 1;  // a retry needs the logits of the prompt's last token
    tables.addCheckpoint(retried, CheckpointReason::Message);
    tables.addCheckpoint(tables.length(), CheckpointReason::Message);
    tables.addCheckpoint(messageBounds_.empty() ? retried : std::min(messageBounds_.back(), retried),
                         CheckpointReason::Turn);
}

Feed Generation::nextFeed(int mostTokens) const {
    if (scorer_) {
        mostTokens = std::min(mostTokens, static_cast<int>(pending().size()) - 1);
    }
    return {sequence_, pending().first(std::min<std::size_t>(pending().size(), mostTokens)), request_.number};
}

void Generation::applyMask(std::chrono::steady_clock::time_point deadline) {
    try {
        if (!mask_->isBusy(deadline)) {
            sequence_->setMask(mask_->get());
            return;
        }
    } catch (const Error& error) {
        answer_.error = error.what();
    } catch (const Cancelled&) {
        finish_ = Finish::Cancelled;
    }
    // The step is under way, and an empty mask would be a fault. The token that it samples is thrown away.
    TokenMask everything(engine_.model().spec.vocabulary);
    std::ranges::fill(everything.words(), ~0U);
    sequence_->setMask(everything);
    sequence_->abandonStep();
}

void Generation::absorb(std::int64_t step, const Sample& sample, StepRecord record) {
    const bool draws = pending().empty();
    record.promptTokens = context_.promptTokens();
    record.cachedTokens = reusedTokens_;
    record.request = request_.id;
    if (draws) {
        record.generated = accept(sample);
    }
    const auto shared = std::make_shared<const StepRecord>(std::move(record));
    events_.push_back({step, {0, shared->position + 1 - shared->fedTokens, shared->fedTokens, shared, !draws}});
    if (request_.listener.onStep) {
        request_.listener.onStep(shared);
    }
    reportPromptLogprobs();
    if (draws) {
        reportDelta(&sample);
        finish_ = afterToken();
    }
}

void Generation::reportPromptLogprobs() {
    if (scorer_ && scorer_->missingTokens() == 0) {
        if (request_.listener.onPromptLogprobs) {
            request_.listener.onPromptLogprobs(scorer_->take());
        }
        scorer_.reset();
    }
}

// `sample` is null at the answer's end, where only text that was held back is left to report.
void Generation::reportDelta(const Sample* sample) {
    AnswerDelta delta{request_.number, sampledTokens(), text_.takePieces()};
    if (const auto& alternatives = request_.options.logprobs; alternatives && sample != nullptr) {
        delta.logprobs = logprobsOf(engine_.model(), *sample, *alternatives);
    }
    if (request_.listener.onDelta && (sample != nullptr || !delta.pieces.empty())) {
        request_.listener.onDelta(std::move(delta));
    }
}

void Generation::noteFailed(std::int64_t step, const Feed& feed, int position) {
    const auto count = static_cast<int>(feed.tokens.size());
    if (scorer_) {
        scorer_->rewind(position);
    }
    events_.push_back({step, {0, position, count, nullptr, position + count < std::ssize(text())}});
}

GeneratedToken Generation::accept(const Sample& sample) {
    GeneratedToken token = generatedTokenOf(engine_.model(), sample, sampler_);
    if (request_.allowedTokens != nullptr && *request_.allowedTokens) {
        --**request_.allowedTokens;
    }
    if (mask_) {
        token.blockedProbability = sample.blockedProbability;
        for (ScoredToken& candidate : token.top) {
            candidate.blocked = !mask_->get().contains(candidate.id);
        }
        mask_->accept(sample.chosen.id);
    }
    token.step = static_cast<int>(answer_.tokens.size());
    token.text = write(sample.chosen.id);
    context_.append(sample.chosen.id);
    return token;
}

// Appends the token to the answer, and returns the text that it adds.
std::string Generation::write(TokenId id) {
    std::string piece = text_.push(id);
    answer_.tokens.push_back(id);
    answer_.text += piece;
    if (watcher_) {
        followCalls(watcher_->push(id));
    }
    return piece;
}

std::optional<Finish> Generation::endOfText() const {
    if ((mask_ || !request_.options.ignoreEos) && isEndToken(answer_.tokens.back())) {
        return Finish::Eos;
    }
    return text_.sawStopString() ? std::optional(Finish::Stop) : std::nullopt;
}

bool Generation::shift() {
    if (onFull_ != OnFull::Shift || !context_.shift()) {
        return false;
    }
    ++sampler_.seed;  // positions repeat after a shift, and must not repeat their random numbers
    return true;
}

std::optional<Finish> Generation::afterToken() {
    if (const auto finish = endOfText()) {
        return finish;
    }
    if (reachedLimit()) {
        return Finish::Length;
    }
    if (context_.isFull()) {
        try {
            if (!shift()) {
                return Finish::ContextFull;
            }
        } catch (const Error& error) {  // the template refuses the shorter conversation
            answer_.error = error.what();
            return Finish::Error;
        }
        layOut();
        events_.clear();
        resume();
    } else if (engine_.options().cache == CacheMode::Off) {
        resume();
    } else if (const auto length = static_cast<int>(text().size()); sequence_->expectLength(length)) {
        notify(fmt::format("Past {} tokens this model encodes positions differently, so its cache is recomputed.",
                           length - 1));
        resume();
    }
    return std::nullopt;
}

int Generation::sampledTokens() const {
    return static_cast<int>(std::ssize(answer_.tokens) - std::ssize(request_.options.opening.tokens));
}

// With no limit given, a shifting context would never end an answer that loops.
bool Generation::reachedLimit() const {
    const int modelsLimit = engine_.model().generation.maxTokens;
    return sampledTokens() >=
           request_.options.maxTokens.value_or(modelsLimit > 0 ? modelsLimit : engine_.options().contextTokens);
}

std::optional<Finish> Generation::ending() const {
    if (finish_ || answer_.fault || answer_.error) {
        return finish_ ? finish_ : answer_.fault ? Finish::Fault : Finish::Error;
    }
    if (reachedLimit() && !scorer_) {
        return Finish::Length;
    }
    return request_.stop.stop_requested() ? std::optional(Finish::Cancelled) : std::nullopt;
}

CapturedSequence Generation::captured() const {
    return {{text().begin(), text().end()}, {}, context_.promptTokens(), std::nullopt, sampler_,
            request_.options.adjustments};
}

Answer Generation::finish(Finish finish) {
    answer_.finish = finish;
    answer_.text += text_.finish();
    reportDelta(nullptr);
    answer_.stopString = finish == Finish::Stop ? text_.stopString() : "";
    answer_.thought = text_.thoughtIn(answer_.text);
    answer_.toolCalls = text_.calls();
    if (!answer_.toolCalls.empty()) {
        answer_.incomplete = !answer_.toolCalls.back().isComplete;
    } else if (mask_) {
        answer_.incomplete = finish != Finish::Eos && (finish == Finish::Stop || !mask_->matcher().isComplete());
        answer_.violation = answer_.incomplete ? std::nullopt : mask_->matcher().violation();
    }
    return std::move(answer_);
}

bool Generation::isEndToken(TokenId id) const {
    return std::ranges::count(engine_.model().generation.endTokens, id) > 0;
}

}  // namespace kvscope
