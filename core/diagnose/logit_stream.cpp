#include "diagnose/logit_stream.h"

#include "error.h"
#include "protocol/capture.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kvscope {

LogitStream::LogitStream(Engine& engine, std::span<const TokenId> tokens, std::stop_token stop)
    : engine_(engine), tokens_(tokens), stop_(std::move(stop)), endOnStop_(stop_, [this] { ending_.request_stop(); }),
      result_(std::async(std::launch::async, [this] { return runEngine(); })) {}

LogitStream::~LogitStream() {
    abandon();
}

std::span<const float> LogitStream::next() {
    if (rows_.empty()) {
        handToAndWait(Turn::Engine);
    }
    if (rows_.empty() || nonFinite_) {
        return {};
    }
    const std::span row = rows_.first(engine_.model().spec.vocabulary);
    rows_ = rows_.subspan(row.size());
    // The guard of the logits is in the sampler, which does not run here.
    const auto bad = std::ranges::find_if(row, [](float logit) { return !std::isfinite(logit); });
    if (bad != row.end()) {
        const FaultSite site{.kind = FaultKind::NonFinite,
                             .operation = Operation::Logits,
                             .position = position_,
                             .index = static_cast<int>(bad - row.begin())};
        nonFinite_ = describeFault(site, engine_.summary().layerDevices.back(), 0);
        return {};
    }
    ++position_;
    return row;
}

SetUpRun LogitStream::finish() {
    abandon();
    SharedCapture capture;
    try {
        capture = result_.get();
    } catch (const Cancelled&) {
        throwIfCancelled(stop_);
    }
    SetUpRun run{.model = engine_.summary(), .fault = capture ? capture->fault : nonFinite_, .capture = capture};
    const CacheShape& shape = engine_.decoder().placement().shape;
    for (const HeldBytes& layer : heldBytesByLayer(engine_.model().spec, shape, static_cast<int>(tokens_.size()))) {
        run.cacheBytes += layer.ofSequence;
    }
    return run;
}

SharedCapture LogitStream::runEngine() {
    std::unique_lock lock(mutex_);
    turnChanged_.wait(lock, [this] { return turn_ == Turn::Engine; });
    lock.unlock();
    try {
        const std::lock_guard enginesTurn(engine_.turns());
        SharedCapture capture =
            engine_.computeLogits(tokens_, [this](std::span<const float> rows) { offer(rows); }, ending_.get_token());
        handTo(Turn::Ended);
        return capture;
    } catch (...) {
        handTo(Turn::Ended);
        throw;
    }
}

// Only `stop_` cuts a step short. An abandoned step runs to its end, where a guard may name the cause of bad logits.
void LogitStream::offer(std::span<const float> rows) {
    if (!ending_.stop_requested()) {
        rows_ = rows;
        handToAndWait(Turn::Caller);
        rows_ = {};
    }
    throwIfCancelled(stop_);
}

void LogitStream::handTo(Turn turn) {
    const std::lock_guard lock(mutex_);
    if (turn_ != Turn::Ended) {
        turn_ = turn;
    }
    turnChanged_.notify_one();
}

void LogitStream::handToAndWait(Turn turn) {
    handTo(turn);
    std::unique_lock lock(mutex_);
    turnChanged_.wait(lock, [this, turn] { return turn_ != turn; });
}

void LogitStream::abandon() {
    ending_.request_stop();
    handToAndWait(Turn::Engine);
}

}  // namespace kvscope
