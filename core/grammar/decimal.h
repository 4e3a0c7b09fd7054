// The size of a number in decimal digits, in which 0.07 is a multiple of 0.01, as it is not in binary.
#pragma once

#include <cstdint>

namespace kvscope::grammar {

// digits × 10^exponent
struct Decimal {
    // Exact for an integer of 64 bits. Any other number gets the fewest digits that tell its double from the others.
    static Decimal sizeOf(long double value);

    bool isMultipleOf(Decimal step) const;  // `step` is not 0

    std::uint64_t digits = 0;  // with no 0 at their end, unless they are 0
    int exponent = 0;
};

}  // namespace kvscope::grammar
