#include "service/answer_requests.h"

#include "engine/scheduler.h"

#include <random>

namespace kvscope {

void AnswerRequests::add(Generate command, const RequestLink& link) {
    const int count = command.count;
    const bool isServed = command.origin == Origin::Server;
    if (const int most = isServed ? mostServedAnswers : served_.engine.options().parallel; count < 1 || count > most) {
        throw Error("{} answers were asked for, but from 1 to {} can run in parallel.", count, most);
    }
    const auto originOf = [](const Entry& entry) { return entry.command.origin; };
    Entry& entry = *entries_.insert(isServed ? entries_.end() : std::ranges::find(entries_, Origin::Server, originOf),
                                    Entry{.command = std::move(command), .link = link, .unendedAnswers = count});
    entry.allowedTokens.resize(count, entry.command.allowedTokens);
}

AnswerRequests::Generations AnswerRequests::prepare(Entry& entry) {
    const Generate& command = entry.command;
    const RequestLink& link = entry.link;
    Request request{.prompt = command.prompt,
                    .options = command.options,
                    .listener = {.onNotice = link.onNotice(), .onStart = link.post, .onPromptLogprobs = link.post},
                    .stop = link.stop.get_token(),
                    .number = command.firstSequence,
                    .origin = command.origin,
                    .id = link.id};
    if (command.isInspected) {
        request.listener.onStep = link.post;
    }
    if (command.isInspected && command.origin != Origin::Batch) {
        request.listener.onLayout = link.post;
    }
    if (command.givesDeltas) {
        request.listener.onDelta = link.post;
    }
    request.listener.onEnd = [&entry](Answer answer) {
        entry.link.post(std::move(answer));
        if (--entry.unendedAnswers == 0) {
            entry.hasEnded = true;
            entry.link.post(RequestEnded{});
        }
    };
    std::uint64_t seed = command.options.sampling.seed.value_or(std::random_device()());
    Generations generations;
    for (std::optional<int>& allowedTokens : entry.allowedTokens) {
        if (command.origin == Origin::Server) {  // it may have many answers, and each renders the prompt again
            throwIfCancelled(request.stop);
        }
        request.options.sampling.seed = seed++;
        request.allowedTokens = &allowedTokens;
        generations.push_back(std::make_unique<Generation>(served_.engine, request));
        request.listener.onNotice = {};  // every answer would give the same notices
        request.options.scoresPrompt = false;
        ++request.number;
    }
    return generations;
}

void AnswerRequests::control(RequestId request, Control control) {
    const auto entry = std::ranges::find(entries_, request, [](const Entry& each) { return each.link.id; });
    if (entry == entries_.end() || control == Control::Cancel) {
        return;
    }
    const std::lock_guard turn(served_.engine.turns());
    for (std::optional<int>& allowedTokens : entry->allowedTokens) {
        allowedTokens = control == Control::Resume  ? std::nullopt
                        : control == Control::Pause ? std::optional(0)
                                                    : std::optional(allowedTokens.value_or(0) + 1);
    }
}

// Starts the preparation if need be, and takes its result once there is one. A batch's line is prepared on this thread,
// or awaited for a moment if it has a grammar, so that the step which it joins does not depend on timing.
void AnswerRequests::pollPreparation(Entry& entry, std::chrono::steady_clock::time_point patience) {
    const Generate& command = entry.command;
    const bool isBatched = command.origin == Origin::Batch;
    const bool isNew = !std::exchange(entry.hasStarted, true);
    if (isNew) {
        const auto policy = isBatched && !command.options.constraint ? std::launch::deferred : std::launch::async;
        entry.preparing = std::async(policy, [this, &entry] { return prepare(entry); });
    }
    const auto deadline = isNew && isBatched ? patience : std::chrono::steady_clock::time_point();
    if (entry.preparing.valid() && entry.preparing.wait_until(deadline) != std::future_status::timeout) {
        entry.hasEnded = !entry.link.attempt([&entry] { entry.prepared = entry.preparing.get(); });
    }
}

// The answers of a served request join one by one, since there may be more of them than can run at once. The others
// join together. Returns whether all have joined.
bool AnswerRequests::join(Entry& entry) {
    Scheduler& scheduler = served_.engine.scheduler();
    auto next = entry.prepared.begin();
    if (scheduler.hasRoomFor(entry.command.origin == Origin::Server ? 1 : entry.command.count)) {
        for (; next != entry.prepared.end() && scheduler.hasRoomFor(1); ++next) {
            scheduler.add(std::move(*next));
        }
    }
    entry.prepared.erase(entry.prepared.begin(), next);
    return entry.prepared.empty();
}

// Ends the answers of a cancelled request that have not joined the scheduler.
void AnswerRequests::withdraw(Entry& entry) {
    const Generations waiting = std::exchange(entry.prepared, {});
    if (std::ssize(waiting) == entry.command.count) {
        entry.hasEnded = true;
        entry.link.post(RequestEnded{.wasCancelled = true});
        return;
    }
    for (const auto& generation : waiting) {
        generation->request().listener.onEnd(generation->finish(Finish::Cancelled));
    }
}

// Requests join in the order of `entries_`. One that is still being prepared holds up only the later lines of a
// batch, and one that lacks room holds up the others only while room can be expected.
void AnswerRequests::admit() {
    Scheduler& scheduler = served_.engine.scheduler();
    const auto patience = std::chrono::steady_clock::now() + grammarPatience;
    bool batchWaits = false;
    bool isFull = false;
    for (Entry& entry : entries_) {
        if (const bool isBatched = entry.command.origin == Origin::Batch; !(isBatched && batchWaits)) {
            pollPreparation(entry, patience);
            batchWaits = batchWaits || (isBatched && entry.preparing.valid());
        }
        if (entry.prepared.empty()) {
            continue;
        }
        isFull = (isFull && scheduler.hasUnpausedAnswers()) || !join(entry);
        if (isFull && entry.link.stop.stop_requested()) {
            withdraw(entry);
        }
    }
}

bool AnswerRequests::advance() {
    if (entries_.empty()) {
        return false;
    }
    Scheduler& scheduler = served_.engine.scheduler();
    std::unique_lock turn(served_.engine.turns());
    bool hasWorked = true;
    try {
        scheduler.dismissEnded();  // a request that replaces a cancelled one can then run alone, and reuse its sequence
        admit();
        if (scheduler.hasUnpausedAnswers()) {
            served_.idleInspector.reset();
        }
        hasWorked = scheduler.step();
    } catch (const std::exception& exception) {
        scheduler.clear();
        const Failure failure = failureOf(exception);
        for (Entry& entry : entries_) {
            if (!entry.preparing.valid() && !std::exchange(entry.hasEnded, true)) {
                entry.link.post(RequestEnded{failure});
            }
        }
    }
    turn.unlock();
    if (entries_.remove_if([](const Entry& entry) { return entry.hasEnded; }) > 0 || hasWorked) {
        return true;
    }
    const auto unprepared = std::ranges::find_if(entries_, [](const Entry& entry) { return entry.preparing.valid(); });
    if (unprepared != entries_.end()) {
        unprepared->preparing.wait_for(idleWait);
    }
    return unprepared != entries_.end();
}

void AnswerRequests::cancelAll() {
    for (Entry& entry : entries_) {
        entry.link.stop.request_stop();
    }
    while (advance()) {
    }
}

}  // namespace kvscope
