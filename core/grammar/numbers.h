// The numerals whose values lie within a schema's limits.
#pragma once

#include "grammar/automaton.h"

namespace kvscope::grammar {

inline constexpr int maxIntegerDigits = 19;
// Numerals this short are distinct doubles, so none is rounded onto or past a bound by whoever reads it.
inline constexpr int maxFractionalNumberDigits = 15;
inline constexpr int maxMultiple = 100;
inline constexpr int maxMultiplePlaces = 8;

struct NumberLimits {
    static constexpr long double infinity = std::numeric_limits<long double>::infinity();

    // Wide enough for a double and for a 64-bit integer.
    long double least = -infinity;
    long double most = infinity;
    bool excludesLeast = false;
    bool excludesMost = false;
    int multipleOf = 0;      // in units of its last decimal place; 0 if there is no such limit
    int multiplePlaces = 0;  // 0.25 is 25 with 2 places

    // Of two multiples that cannot be enforced together, the first is kept.
    NumberLimits operator&(const NumberLimits& other) const;
    bool empty() const { return least > most || (least == most && (excludesLeast || excludesMost)); }
    bool spans(long double value) const;  // whatever the multiple
    auto operator<=>(const NumberLimits&) const = default;
};

// No limit at all, if that step cannot be enforced.
NumberLimits multiplesOf(long double step);

// With limits, they have no exponent.
Automaton numeralsWithin(const NumberLimits& limits, bool allowsFraction, Effort& effort);

}  // namespace kvscope::grammar
