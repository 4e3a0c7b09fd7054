// The tokens that an answer's constraint allows next. They are computed on another thread while the layers run.
#pragma once

#include "engine/sequence.h"
#include "grammar/grammar.h"

#include <chrono>
#include <future>

namespace kvscope {

class AnswerMask {
public:
    AnswerMask(std::unique_ptr<TokenMatcher> matcher, int vocabulary)
        : matcher_(std::move(matcher)), mask_(vocabulary) {}

    // Starts to compute the next token's mask, unless that has been done.
    void begin() {
        if (!computed_.valid()) {
            computed_ = std::async(std::launch::async, [this] { matcher_->fillMask(mask_.words()); });
        }
    }

    // Waits at most until the deadline, and returns whether the mask is still being computed.
    bool isBusy(std::chrono::steady_clock::time_point deadline = {}) const {
        return computed_.valid() && computed_.wait_until(deadline) != std::future_status::ready;
    }

    void wait() {
        begin();
        computed_.wait();
    }

    // Waits for the mask. Throws as TokenMatcher::fillMask does.
    const TokenMask& get() {
        wait();
        computed_.get();
        return mask_;
    }

    // These two must not be called while the mask is busy.
    const TokenMatcher& matcher() const { return *matcher_; }
    void accept(TokenId id) {
        computed_ = {};
        matcher_->accept(id);
    }

private:
    std::unique_ptr<TokenMatcher> matcher_;
    TokenMask mask_;
    std::shared_future<void> computed_;  // last, because its destructor waits for the thread
};

}  // namespace kvscope
