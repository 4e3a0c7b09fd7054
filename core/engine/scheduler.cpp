#include "engine/scheduler.h"

#include "engine/step_faults.h"
#include "engine/step_recording.h"
#include "error.h"
#include "log.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace kvscope {
namespace {

bool isFromServer(const Generation& generation) {
    return generation.request().origin == Origin::Server;
}

// Whether anyone looks at the answer's steps.
bool isWatched(const Generation* generation) {
    return !isFromServer(*generation) || generation->request().listener.onStep;
}

PromptInUse promptInUseOf(const Generation& generation) {
    return {.prompt = generation.request().prompt,
            .tokens = generation.text(),
            .droppedTurns = generation.droppedTurns(),
            .request = generation.request().id};
}

bool canStep(const Generation& generation) {
    return !generation.ending() && !generation.isPaused() && !generation.waitsForMask();
}

}  // namespace

Scheduler::Scheduler(Engine& engine)
    : engine_(engine), chatHistory_(engine.model().tokenizer.get(), PromptHistory::Reports::EveryChange),
      servedHistory_(engine.model().tokenizer.get(), PromptHistory::Reports::CostlyChanges),
      mostRunning_(engine.options().parallel) {}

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
    const auto place = isFromServer(*generation)
                           ? active_.end()
                           : std::ranges::find_if(active_, [](const auto& other) { return isFromServer(*other); });
    Generation& added = **active_.insert(place, std::move(generation));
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
    const std::size_t before = active_.size();
    bool hasRun = false;
    for (const bool scores : {true, false}) {
        if (const StepBatch batch = gather(scores); !batch.feeds.empty()) {
            run(batch);
            hasRun = true;
        }
        dismissEnded();  // so that no answer is preempted for pages which one that has ended still holds
    }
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
    if (!answer.capture && isWatched(&generation)) {
        answer.capture = captureOf(engine_, {&generation});
    }
    logInfo(fmt::format("Answered {} prompt tokens ({} reused) with {}; seed {}, finish {}", answer.promptTokens,
                        answer.cachedTokens, answer.tokens.size(), answer.seed, nameOf(finish)));
    if (PromptHistory* history = historyOf(generation); history != nullptr && generation.hasStarted()) {
        history->end(promptInUseOf(generation), answer);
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

// Each decoding sequence gets one token of the step. Prefill chunks share the remaining tokens, in the answers' order.
StepBatch Scheduler::gather(bool scores) {
    std::vector<Generation*> ready;
    for (const auto& generation : active_) {
        if ((generation->scorer() != nullptr) == scores && canStep(*generation)) {
            ready.push_back(generation.get());
        }
    }
    std::vector<Generation*> decoding = running();
    std::erase_if(decoding, [](const Generation* generation) { return generation->pending().size() > 1; });
    const auto isDecoding = [&decoding](Generation* generation) {
        return std::ranges::count(decoding, generation) > 0;
    };
    int promptBudget = engine_.decoder().stepTokens() - static_cast<int>(decoding.size());

    // Only a started answer knows how much of its prompt is cached, so served ones start even behind a long prompt.
    // The one with the least left to do may then take up to half of the step from those before it.
    Generation* shortest = nullptr;
    for (Generation* generation : ready) {
        const bool isNew = generation->sequence() == nullptr;
        if (isFromServer(*generation) && (isNew ? start(*generation) : !isDecoding(generation)) &&
            (shortest == nullptr || generation->pending().size() < shortest->pending().size())) {
            shortest = generation;
        }
    }
    int reserved = shortest != nullptr ? std::min(promptBudget / 2, static_cast<int>(shortest->pending().size())) : 0;

    StepBatch batch;
    for (Generation* generation : ready) {
        reserved = generation == shortest ? 0 : reserved;
        const int mostTokens = std::min({promptBudget - reserved, chunkTokens_, engine_.decoder().chunkTokens()});
        if (generation->sequence() == nullptr &&
            (isFromServer(*generation) || mostTokens == 0 || !start(*generation))) {
            continue;
        }
        if (isDecoding(generation)) {
            batch.add(*generation, 1);
        } else {
            promptBudget -= batch.add(*generation, mostTokens);
        }
    }
    return batch;
}

// The user's answers need not wait for served ones, which are preempted first if pages run out. Scored prompts are
// gathered apart from the others, so an answer of the other kind that waits further ahead keeps its place too.
bool Scheduler::hasRoomToStart(Generation& generation) const {
    int rivals = 0;
    bool isAhead = true;
    for (const auto& other : active_) {
        isAhead = isAhead && other.get() != &generation;
        const bool waitsAhead = isAhead && (other->scorer() == nullptr) != (generation.scorer() == nullptr);
        if (!other->isPaused() && (other->sequence() != nullptr || waitsAhead) &&
            (isFromServer(generation) || !isFromServer(*other))) {
            ++rivals;
        }
    }
    return rivals < mostRunning_;
}

bool Scheduler::start(Generation& generation) {
    if (!hasRoomToStart(generation) || (generation.scorer() == nullptr && waitsForSharedPrefix(generation))) {
        return false;
    }
    SequenceStore& sequences = engine_.sequences();
    if (isFromServer(generation)) {
        sequences.expectClients(engine_.options().parallel);
    }
    Sequence* sequence = nullptr;
    try {
        sequence = &sequences.take();
    } catch (const DeviceFailure& failure) {
        if (preemptPaused()) {
            return start(generation);
        }
        // The first sequence always exists, so others are running, and they will meet a lost device too.
        if (const auto count = static_cast<int>(running().size()); std::exchange(mostRunning_, count) != count) {
            logWarning(fmt::format("No more than {} sequences can run. {}", count, failure.what()));
        }
        return false;
    }
    const bool isFirst = !generation.hasStarted();
    std::optional<CacheMiss> miss = generation.start(*sequence);
    if (isFirst) {
        announceStart(generation, std::move(miss));
    }
    return true;
}

// Whether another sequence is about to compute pages that this one could then reuse. If none is, the pages that the
// others have computed of the same prompt go to the prefix cache, so that the wait ends with the shared part.
bool Scheduler::waitsForSharedPrefix(const Generation& generation) {
    const auto wanted = generation.text().first(generation.text().size() - 1);
    std::vector<Sequence*> lenders;
    for (Generation* other : cachesEagerly() ? running() : std::vector<Generation*>()) {
        const int shared = commonLength(other->text(), wanted) / pageTokens * pageTokens;
        if (!other->answer().tokens.empty() || shared <= other->answer().cachedTokens) {
            continue;
        }
        if (shared <= std::ssize(other->sequence()->tokens())) {
            lenders.push_back(other->sequence());
        } else if (!other->isPaused()) {
            PageTables& tables = other->sequence()->tables();
            tables.addCheckpoint(shared, CheckpointReason::Fork);
            tables.addCheckpoint(other->answer().promptTokens, CheckpointReason::Message);  // keeps it the newest
            return true;
        }
    }
    for (Sequence* lender : lenders) {
        engine_.sequences().publish(*lender);
    }
    return false;
}

// The chat and the clients have a history each, so that nothing a client is told depends on the user's messages.
PromptHistory* Scheduler::historyOf(const Generation& generation) {
    if (engine_.options().cache == CacheMode::Off || generation.request().options.scoresPrompt) {
        return nullptr;
    }
    return isFromServer(generation) ? &servedHistory_ : generation.isInteractiveChat() ? &chatHistory_ : nullptr;
}

// `miss` is the cache's own: it knew the tokens, but could not resume after them.
void Scheduler::announceStart(Generation& generation, std::optional<CacheMiss> miss) {
    Answer& answer = generation.answer();
    if (PromptHistory* history = historyOf(generation)) {
        std::optional<CacheMiss> change = history->start(promptInUseOf(generation), answer.cachedTokens);
        // A change's cost includes what was computed again before it. A client is told of the larger of the two parts.
        if (!miss || (change && isFromServer(generation) && change->recomputedTokens > 2 * miss->recomputedTokens)) {
            miss = std::move(change);
        }
    }
    answer.cacheMiss = std::move(miss);
    if (const auto& onStart = generation.request().listener.onStart) {
        onStart({answer.sequence, answer.promptTokens, answer.cachedTokens, answer.cacheMiss});
    }
}

void Scheduler::run(const StepBatch& batch) {
    const auto started = std::chrono::steady_clock::now();
    std::vector<FeedResult> results;
    try {
        results = engine_.step(batch.feeds, batch.samples ? Sampling::Draw : Sampling::Skip,
                               batch.makeProbe(engine_.model().spec.vocabulary));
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
        afterDeviceFailure(engine_, *first, running());
        return;
    }
    for (Generation* generation : batch.members) {
        if (generation->answer().fault) {
            afterFault(engine_, *generation, running());
        }
    }
}

void Scheduler::absorb(const StepBatch& batch, std::span<const FeedResult> results, double seconds) {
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
    const bool needsMap = engine_.options().interactive && std::ranges::any_of(batch.members, isWatched);
    const std::shared_ptr<const PageMap> pages = needsMap ? pageMapper_.map(engine_.sequences(), active_) : nullptr;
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

}  // namespace kvscope
