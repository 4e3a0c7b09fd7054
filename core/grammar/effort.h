// How the translation of a constraint gives up: when it is refused, when it is cancelled, and when it takes too long.
#pragma once

#include "error.h"

#include <optional>
#include <string>

namespace kvscope::grammar {

// Its message does not name the constraint's source yet.
struct Refusal : Error {
    using Error::Error;

    Refusal at(std::string place) && {
        pointer = std::move(place);
        return std::move(*this);
    }

    Refusal at(std::size_t byte) && {
        offset = byte;
        return std::move(*this);
    }

    std::optional<std::string> pointer;  // in a schema
    std::optional<std::size_t> offset;   // in a regular expression
};

// Counts steps rather than time, so that every machine refuses the same constraints.
class Effort {
public:
    explicit Effort(std::stop_token stop) : stop_(std::move(stop)) {}

    void spend(std::size_t steps = 1) {
        throwIfCancelled(stop_);
        spent_ += steps;
        if (spent_ > limit_) {
            throw Refusal("it is too complex: translating it takes more than {} steps. Simplify it.", maxSteps);
        }
    }

    // From now on, only this many more steps are allowed.
    void allow(std::size_t steps) { limit_ = spent_ + steps; }
    std::size_t spent() const { return spent_; }

private:
    static constexpr std::size_t maxSteps = 20'000'000;

    std::stop_token stop_;
    std::size_t spent_ = 0;
    std::size_t limit_ = maxSteps;
};

}  // namespace kvscope::grammar
