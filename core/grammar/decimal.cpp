#include "grammar/decimal.h"

#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <string>

namespace kvscope::grammar {

Decimal Decimal::sizeOf(long double value) {
    const long double size = std::abs(value);
    Decimal decimal;
    if (size == std::floor(size) && size < 0x1p64L) {
        decimal.digits = static_cast<std::uint64_t>(size);
    } else {
        std::array<char, 32> buffer{};
        std::to_chars(buffer.data(), &buffer.back(), static_cast<double>(size), std::chars_format::scientific);
        std::string text = buffer.data();  // "1.25e-07"
        std::erase(text, '.');
        const std::size_t digitCount = text.find('e');
        decimal = {std::stoull(text), std::stoi(text.substr(digitCount + 1)) + 1 - static_cast<int>(digitCount)};
    }
    for (; decimal.digits != 0 && decimal.digits % 10 == 0; decimal.digits /= 10) {
        ++decimal.exponent;
    }
    return decimal;
}

bool Decimal::isMultipleOf(Decimal step) const {
    // The factors of the step that the digits lack must come from the further powers of ten.
    std::uint64_t lacking = step.digits / std::gcd(step.digits, digits);
    for (int power = step.exponent; power < exponent; ++power) {
        lacking /= std::gcd(lacking, std::uint64_t{10});
    }
    return digits == 0 || (exponent >= step.exponent && lacking == 1);
}

}  // namespace kvscope::grammar
