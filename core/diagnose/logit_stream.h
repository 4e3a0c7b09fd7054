// Gives a text's logits one position at a time, as the caller asks for them, so that two engines can advance in step.
#pragma once

#include "engine/engine.h"
#include "protocol/scoring.h"

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <span>
#include <stop_token>

namespace kvscope {

// An engine hands out its logits from inside a step, a few rows at a time. To keep a whole step's rows would take the
// chunk size times the vocabulary, so the engine runs on a thread of its own, and waits inside the step until its rows
// have been read. That thread and the caller's take turns, and never compute at the same time.
class LogitStream {
public:
    // `engine` and `tokens` must outlive the stream.
    LogitStream(Engine& engine, std::span<const TokenId> tokens, std::stop_token stop);
    ~LogitStream();
    LogitStream(const LogitStream&) = delete;
    LogitStream& operator=(const LogitStream&) = delete;

    // Returns the next position's logits, which are all finite and stay valid until the next call. The span is empty
    // once the run has ended, for whatever reason.
    std::span<const float> next();

    // Ends the run after the step that is under way, and says how it went. A step's guards are read at its end, so the
    // logits can be trusted only if this reports no fault. Call it once. Throws an Error or Cancelled.
    SetUpRun finish();

private:
    enum class Turn { Caller, Engine, Ended };

    SharedCapture runEngine();
    void offer(std::span<const float> rows);
    void handTo(Turn turn);
    void handToAndWait(Turn turn);
    void abandon();

    Engine& engine_;
    std::span<const TokenId> tokens_;
    std::stop_token stop_;
    std::stop_source ending_;  // the caller wants no more rows, or `stop_` has been triggered
    std::stop_callback<std::function<void()>> endOnStop_;

    std::span<const float> rows_;  // those that the engine has offered and the caller has not read
    int position_ = 0;
    std::optional<Fault> nonFinite_;

    std::mutex mutex_;  // guards `turn_`, and whoever has the turn may use the members above
    std::condition_variable turnChanged_;
    Turn turn_ = Turn::Caller;
    std::future<SharedCapture> result_;  // last, so that the thread starts after the rest is ready and ends before it
};

}  // namespace kvscope
