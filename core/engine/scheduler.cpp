#include "engine/scheduler.h"

#include "engine/step_recording.h"
#include "error.h"
#include "log.h"

#include <chrono>
#include <map>

namespace kvscope {
namespace {

// A state that is in the middle of a block moves to a free slot at every step. The map shows such states in the first
// of the slots that are theirs or free, so that it stays equal and the records of a block can share it. `states` points
// to the holders' entries for them.
void showInFixedSlots(std::span<int* const> states, std::vector<PageUse>& slots) {
    for (const int* state : states) {
        slots[*state] = PageUse::Free;
    }
    for (int* state : states) {
        *state = static_cast<int>(std::ranges::find(slots, PageUse::Free) - slots.begin());
        slots[*state] = PageUse::Own;
    }
}

// A capture holds the text of its sequences. The user's own answers share one, and each served request has its own.
RequestId audienceOf(const Generation* generation) {
    return generation->request().origin == Origin::Server ? generation->request().id : 0;
}

std::vector<Generation*> withAudience(RequestId audience, std::vector<Generation*> generations) {
    std::erase_if(generations, [audience](const Generation* each) { return audienceOf(each) != audience; });
    return generations;
}

std::optional<TokenizedChat> chatOf(const Generation& generation) {
    if (!generation.isInteractiveChat()) {
        return std::nullopt;
    }
    return TokenizedChat{std::get<std::vector<Message>>(generation.request().prompt),
                         {generation.text().begin(), generation.text().end()},
                         generation.droppedTurns()};
}

}  // namespace

Scheduler::Scheduler(Engine& engine)
    : engine_(engine), chatHistory_(engine.options().parallel), mostRunning_(engine.options().parallel) {}

// A page in the prefix cache is never written again. A chat that runs alone keeps its pages out of that cache for now,
// so that it can regenerate from the middle of a page.
bool Scheduler::cachesEagerly() const {
    return engine_.options().cache != CacheMode::Off && (isBatching_ || !engine_.options().interactive);
}

bool Scheduler::hasUnpausedAnswers() const {
    return !std::ranges::all_of(active_, &Generation::isPaused);
}

void Scheduler::add(std::unique_ptr<Generation> generation) {
    assert(hasRoomFor(1));
    SequenceStore& sequences = engine_.sequences();
    isBatching_ = generation->request().origin != Origin::Chat || !isIdle();
    if (isBatching_ && cachesEagerly() && sequences.isIdle()) {
        sequences.retire(sequences.resident());
    }
    Generation& added = *active_.emplace_back(std::move(generation));
    if (const auto chat = chatOf(added); chat && engine_.options().cache != CacheMode::Off) {
        added.answer().cacheMiss = chatHistory_.explain(*chat);
    }
    if (const SharedCapture capture = engine_.takeEarlyLoss(added.text())) {
        added.answer().recoveredFault = capture->fault;
        added.answer().recoveredCapture = capture;
        added.notify(capture->fault->message + " The CPU gives this answer.");
    }
}

std::vector<Generation*> Scheduler::running() const {
    std::vector<Generation*> running;
    for (const auto& generation : active_) {
        if (generation->sequence() != nullptr) {
            running.push_back(generation.get());
        }
    }
    return running;
}

bool Scheduler::step() {
    bool hasRun = false;
    for (const bool scores : {true, false}) {
        if (const Batch batch = gather(scores); !batch.feeds.empty()) {
            run(batch);
            hasRun = true;
        }
    }
    const std::size_t before = active_.size();
    dismissEnded();
    if (hasRun || active_.size() < before) {
        return true;
    }
    if (const auto waiting = std::ranges::find_if(active_, &Generation::waitsForMask); waiting != active_.end()) {
        (*waiting)->mask()->isBusy(std::chrono::steady_clock::now() + idleWait);
    }
    return std::ranges::any_of(active_, [](const auto& left) { return !left->isPaused() || left->ending(); });
}

void Scheduler::dismissEnded() {
    for (auto next = active_.begin(); next != active_.end();) {
        if (const auto finish = (*next)->waitsForMask() ? std::nullopt : (*next)->ending()) {
            std::unique_ptr<Generation> ended = std::move(*next);
            next = active_.erase(next);
            end(*ended, *finish);
        } else {
            ++next;
        }
    }
}

void Scheduler::end(Generation& generation, Finish finish) {
    release(generation);
    Answer answer = generation.finish(finish);
    if (const Request& request = generation.request();
        !answer.capture && (request.origin != Origin::Server || request.listener.onStep)) {
        answer.capture = captureOf(engine_, {&generation});
    }
    logInfo(fmt::format("Answered {} prompt tokens ({} reused) with {}; seed {}, finish {}", answer.promptTokens,
                        answer.cachedTokens, answer.tokens.size(), answer.seed, nameOf(finish)));
    if (auto chat = chatOf(generation); chat && generation.hasStarted()) {
        chat->messages.push_back({"assistant", answer.text});
        chatHistory_.add(std::move(*chat));
    }
    mostRunning_ = isIdle() ? engine_.options().parallel : std::min(engine_.options().parallel, mostRunning_ + 1);
    mayReleaseSlabs_ = true;
    chunkTokens_ = std::numeric_limits<int>::max();
    if (const auto& onEnd = generation.request().listener.onEnd) {
        onEnd(std::move(answer));
    }
}

void Scheduler::clear() {
    for (Generation* generation : running()) {
        generation->sequence()->rewind(0);
        release(*generation);
    }
    active_.clear();
}

void Scheduler::restartOnCpu(const Fault& loss) {
    for (Generation* generation : running()) {
        generation->notify(loss.message + " The CPU finishes this answer.");
    }
    for (const auto& generation : active_) {
        generation->leave();
        generation->events().clear();
    }
}

// Each decoding sequence gets one token of the step. Prefill chunks share the remaining tokens, the oldest first.
Scheduler::Batch Scheduler::gather(bool scores) {
    const auto isDecoding = [](const Generation* generation) { return generation->pending().size() == 1; };
    int promptBudget = engine_.decoder().stepTokens() - static_cast<int>(std::ranges::count_if(running(), isDecoding));
    Batch batch{.scores = scores};
    for (const auto& generation : active_) {
        const bool isNew = generation->sequence() == nullptr;
        if ((generation->scorer() != nullptr) != scores || generation->ending() || generation->isPaused() ||
            generation->waitsForMask() || (isNew && (promptBudget == 0 || !start(*generation)))) {
            continue;
        }
        const bool hasItsToken = !isNew && isDecoding(generation.get());
        const Feed feed = generation->nextFeed(
            hasItsToken ? 1 : std::min({promptBudget, chunkTokens_, engine_.decoder().chunkTokens()}));
        if (feed.tokens.empty()) {
            continue;
        }
        promptBudget -= hasItsToken ? 0 : static_cast<int>(feed.tokens.size());
        batch.members.push_back(generation.get());
        batch.feeds.push_back(feed);
        batch.positions.push_back(static_cast<int>(feed.sequence->tokens().size()));
        batch.samples = batch.samples || feed.tokens.size() == generation->pending().size();
    }
    return batch;
}

bool Scheduler::start(Generation& generation) {
    if (std::ranges::count(running(), false, &Generation::isPaused) >= mostRunning_ ||
        (generation.scorer() == nullptr && sharesAPromptUnderWay(generation))) {
        return false;
    }
    try {
        const bool isFirst = !generation.hasStarted();
        const std::optional<CacheMiss> miss = generation.start(engine_.sequences().take());
        if (Answer& answer = generation.answer(); isFirst) {
            answer.cacheMiss = miss ? miss : answer.cacheMiss;
            if (const auto& onStart = generation.request().listener.onStart) {
                onStart({answer.sequence, answer.promptTokens, answer.cachedTokens, answer.cacheMiss});
            }
        }
        return true;
    } catch (const DeviceFailure& failure) {
        if (preemptPaused()) {
            return start(generation);
        }
        // The first sequence always exists, so others are running, and they will meet a lost device too.
        mostRunning_ = static_cast<int>(running().size());
        logWarning(fmt::format("No more than {} sequences can run. {}", mostRunning_, failure.what()));
        return false;
    }
}

// Whether another sequence is about to compute pages that this one could then reuse.
bool Scheduler::sharesAPromptUnderWay(const Generation& generation) {
    const auto wanted = generation.text().first(generation.text().size() - 1);
    for (Generation* other : cachesEagerly() ? running() : std::vector<Generation*>()) {
        const int shared = commonLength(other->text(), wanted) / pageTokens * pageTokens;
        if (!other->isPaused() && other->answer().tokens.empty() && shared > other->answer().cachedTokens) {
            if (shared > std::ssize(other->sequence()->tokens())) {
                PageTables& tables = other->sequence()->tables();
                tables.addCheckpoint(shared, CheckpointReason::Fork);
                tables.addCheckpoint(other->answer().promptTokens, CheckpointReason::Message);  // keeps it the newest
            }
            return true;
        }
    }
    return false;
}

StepProbe Scheduler::probeFor(const Batch& batch) {
    StepProbe probe;
    if (batch.scores) {
        const std::size_t vocabulary = engine_.model().spec.vocabulary;
        // The rows come in the order of the feeds. They start over if the step is tried again with more memory.
        probe.onLogits = [&batch, vocabulary, feed = std::size_t{0}, row = 0](std::span<const float> rows) mutable {
            for (; !rows.empty(); rows = rows.subspan(vocabulary)) {
                batch.members[feed]->scorer()->add(batch.positions[feed] + row, rows.first(vocabulary));
                if (++row == std::ssize(batch.feeds[feed].tokens)) {
                    row = 0;
                    feed = (feed + 1) % batch.feeds.size();
                }
            }
        };
    }
    std::vector<Generation*> constrained = batch.members;
    std::erase_if(constrained, [](const Generation* generation) { return generation->mask() == nullptr; });
    if (!constrained.empty() && batch.samples) {
        std::ranges::for_each(constrained, &AnswerMask::begin, &Generation::mask);
        probe.beforeSampling = [constrained] {
            const auto deadline = std::chrono::steady_clock::now() + grammarPatience;
            for (Generation* generation : constrained) {
                generation->applyMask(deadline);
            }
        };
    }
    return probe;
}

void Scheduler::run(const Batch& batch) {
    const auto started = std::chrono::steady_clock::now();
    std::vector<FeedResult> results;
    try {
        results = engine_.step(batch.feeds, batch.samples ? Sampling::Draw : Sampling::Skip, probeFor(batch));
    } catch (const Error& error) {
        for (Generation* generation : batch.members) {
            generation->answer().error = error.what();
        }
        return;
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;

    const std::optional<Fault> first = faultOf(results.front());
    if (first && first->kind == FaultKind::OutOfMemory && relieve(batch.feeds.front())) {
        return;
    }
    ++steps_;
    absorb(batch, results, elapsed.count());
    if (first && (first->kind == FaultKind::OutOfMemory || first->kind == FaultKind::DeviceLost)) {
        afterDeviceFailure(*first);
        return;
    }
    for (Generation* generation : batch.members) {
        if (generation->answer().fault) {
            afterFault(*generation);
        }
    }
}

void Scheduler::absorb(const Batch& batch, std::span<const FeedResult> results, double seconds) {
    const auto outcomeOf = [&](std::size_t index) {
        return batch.feeds[index].sequence->isStepAbandoned() ? nullptr : std::get_if<StepOutcome>(&results[index]);
    };
    for (std::size_t index = 0; index < results.size(); ++index) {
        Generation& generation = *batch.members[index];
        if (const auto fault = faultOf(results[index])) {
            generation.noteFailed(steps_, batch.feeds[index], batch.positions[index]);
            generation.answer().fault = fault;
        } else if (outcomeOf(index) != nullptr && cachesEagerly() && generation.pending().empty() &&
                   generation.answer().tokens.empty()) {
            engine_.sequences().publish(*generation.sequence());
            generation.sequence()->tables().dropCheckpoints();  // the prefix cache now holds their windows
        }
    }
    const std::shared_ptr<const PageMap> pages = engine_.options().interactive ? mapPages() : nullptr;
    for (std::size_t index = 0; index < results.size(); ++index) {
        if (const StepOutcome* outcome = outcomeOf(index)) {
            StepRecord record = recordOf(engine_, batch.feeds[index], *outcome);
            record.seconds = seconds;
            record.pages = pages;
            batch.members[index]->absorb(steps_, outcome->sample, std::move(record));
        }
    }
}

// Pages have run out and nothing is left to evict, so this preempts an answer or shrinks the step. Returns whether
// another try is worthwhile.
bool Scheduler::relieve(const Feed& first) {
    const std::vector<Generation*> all = running();
    mostRunning_ = std::max(1, static_cast<int>(all.size()) - 1);
    if (all.size() > 1) {
        if (!preemptPaused()) {
            release(*all.back());
        }
        return true;
    }
    // Sliding layers need more pages to recompute an answer in chunks than they did to decode it.
    if (first.tokens.size() > 1 && !all.front()->answer().tokens.empty()) {
        chunkTokens_ = static_cast<int>(first.tokens.size()) / 2;
        return true;
    }
    engine_.sequences().forgetPrefixes();
    KvCache& cache = engine_.decoder().cache();
    if (!cache.hasSpareSlabs(engine_.decoder().chunkTokens()) || !std::exchange(mayReleaseSlabs_, false)) {
        return false;
    }
    // Earlier sequences have left memory in one group of layers, and this one needs it in another.
    all.front()->sequence()->rewind(0);
    release(*all.front());
    try {
        cache.releaseSlabs();
    } catch (const DeviceFailure& failure) {
        logError(failure.what());  // the next step will hit the same failure
    }
    return true;
}

// Releases the sequence of a paused answer, and returns whether there was one.
bool Scheduler::preemptPaused() {
    const std::vector<Generation*> all = running();
    const auto paused = std::ranges::find_if(all, &Generation::isPaused);
    if (paused != all.end()) {
        release(**paused);
    }
    return paused != all.end();
}

// The device has failed every sequence of the step.
void Scheduler::afterDeviceFailure(const Fault& fault) {
    const std::vector<Generation*> all = running();
    std::map<RequestId, SharedCapture> captures;  // by audience, and made before anything else can go wrong
    for (Generation* generation : all) {
        if (const RequestId audience = audienceOf(generation); generation->answer().fault && !captures[audience]) {
            captures[audience] = captureOf(engine_, withAudience(audience, all), generation);
        }
    }
    const bool hasRecovered = engine_.recoverOnCpu(fault);
    for (Generation* generation : all) {
        Answer& answer = generation->answer();
        if (hasRecovered) {
            answer.recoveredFault = std::exchange(answer.fault, std::nullopt).value_or(fault);
            answer.recoveredCapture = captures[audienceOf(generation)];
        } else if (answer.fault) {
            answer.capture = captures[audienceOf(generation)];
        }
    }
}

void Scheduler::afterFault(Generation& generation) {
    std::vector<Generation*> live = withAudience(audienceOf(&generation), running());
    // A replay reports its first fault, which must be this one.
    std::erase_if(live, [&](Generation* other) { return other != &generation && other->answer().fault; });
    generation.answer().capture = captureOf(engine_, live, &generation);
    const FaultKind kind = generation.answer().fault->kind;
    if (kind == FaultKind::StalePage || kind == FaultKind::StaleState || kind == FaultKind::CacheNotFilled ||
        kind == FaultKind::PositionMismatch) {
        engine_.sequences().forgetPrefixes();  // the bad page may be in the prefix cache
    }
}

void Scheduler::release(Generation& generation) {
    Sequence* sequence = generation.sequence();
    if (sequence == nullptr) {
        return;
    }
    if (cachesEagerly()) {
        engine_.sequences().publish(*sequence);
    }
    if (isBatching_) {
        sequence->rewind(0);
    }
    engine_.sequences().giveBack(*sequence);
    generation.leave();
}

std::shared_ptr<const PageMap> Scheduler::mapPages() {
    PageMap map = engine_.sequences().mapPages();
    map.holders.reserve(active_.size());
    std::vector<int*> movingStates;
    for (const auto& generation : active_) {
        PageMap::Holder& holder = map.holders.emplace_back();
        holder.sequence = generation->answer().sequence;
        holder.request = generation->request().id;
        holder.pages.resize(map.groups.size());
        for (int group = 0; generation->sequence() != nullptr && group < std::ssize(map.groups); ++group) {
            const PageTables& tables = generation->sequence()->tables();
            for (int block = 0; block < pagesFor(tables.length()); ++block) {
                holder.pages[group].push_back(tables.pageAt(group, block).page);
            }
            if (map.groups[group].isRecurrent && tables.length() % pageTokens != 0) {
                movingStates.push_back(&holder.pages[group].back());
            }
        }
    }
    showInFixedSlots(movingStates, map.groups.back().pages);
    if (!pages_ || *pages_ != map) {
        pages_ = std::make_shared<const PageMap>(std::move(map));
    }
    return pages_;
}

}  // namespace kvscope
