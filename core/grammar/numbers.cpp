#include "grammar/numbers.h"

#include "grammar/decimal.h"
#include "grammar/regex.h"

#include <array>
#include <charconv>
#include <cmath>
#include <numeric>

namespace kvscope::grammar {
namespace {

int signOf(int difference) {
    return (difference > 0 ? 1 : 0) - (difference < 0 ? 1 : 0);
}

std::int64_t timesPowerOfTen(std::int64_t value, int power) {
    return power > 0 ? timesPowerOfTen(value * 10, power - 1) : value;
}

// A numeral, as far as it has been written.
struct Numeral {
    enum class Part { Start, Sign, Zero, Whole, Point, Fraction };

    Part part = Part::Start;
    bool isNegative = false;
    bool isZero = true;
    int digits = 0;
    int places = 0;  // after the point; counted only under a multiple
    int remainder = 0;
    std::array<int, 2> orders{};  // of its digits and those of the lower and the upper bound: -1, 0 or 1

    bool isWhole() const { return part == Part::Zero || part == Part::Whole; }
    auto operator<=>(const Numeral&) const = default;
};

// A finite limit in decimal digits, without the point.
class Bound {
public:
    explicit Bound(long double value) : isNegative_(value < 0) {
        std::array<char, 400> text{};
        char* const last = text.data() + text.size();
        const long double size = std::abs(value);
        const auto [end, error] =
            size == std::floor(size)
                ? std::to_chars(text.data(), last, size, std::chars_format::fixed, 0)
                : std::to_chars(text.data(), last, static_cast<double>(size), std::chars_format::fixed);
        digits_.assign(text.data(), end);
        wholeDigits_ = static_cast<int>(std::min(digits_.find('.'), digits_.size()));
        std::erase(digits_, '.');
    }

    int orderAfterDigit(int order, int index, char digit) const {
        return order != 0 ? order : signOf(digit - (index < std::ssize(digits_) ? digits_[index] : '0'));
    }

    int orderAfterWholePart(int order, int digits) const {
        return digits == wholeDigits_ ? order : signOf(digits - wholeDigits_);
    }

    // Of the values of the finished numeral and this bound.
    int finalOrder(int order, const Numeral& numeral) const {
        if (numeral.isNegative != isNegative_) {
            return isNegative_ ? 1 : -1;
        }
        order = numeral.isWhole() ? orderAfterWholePart(order, numeral.digits) : order;
        order = order == 0 && numeral.digits < std::ssize(digits_) ? -1 : order;
        return isNegative_ ? -order : order;
    }

private:
    bool isNegative_;
    std::string digits_;
    int wholeDigits_ = 0;
};

class NumeralWriter {
public:
    NumeralWriter(const NumberLimits& limits, bool allowsFraction) : limits_(limits), allowsFraction_(allowsFraction) {
        for (const int side : {0, 1}) {
            if (const long double value = side == 0 ? limits.least : limits.most; std::isfinite(value)) {
                bounds_[side].emplace(value);
            }
        }
    }

    std::optional<Numeral> after(Numeral numeral, char character) const {
        using Part = Numeral::Part;
        if (character == '-') {
            return numeral.part == Part::Start && limits_.least < 0 ? std::optional(Numeral{Part::Sign, true})
                                                                    : std::nullopt;
        }
        const bool isPoint = character == '.';
        const bool isFractional = isPoint || numeral.part >= Part::Point;
        if ((isPoint ? !allowsFraction_ || !numeral.isWhole() : numeral.part == Part::Zero) ||
            numeral.digits >= (isFractional ? maxFractionalNumberDigits : maxIntegerDigits)) {
            return std::nullopt;
        }
        if (numeral.part >= Part::Point && limits_.multipleOf != 0 && ++numeral.places > limits_.multiplePlaces) {
            return std::nullopt;
        }
        for (const int side : {0, 1}) {
            if (int& order = numeral.orders[side]; bounds_[side]) {
                order = isPoint ? bounds_[side]->orderAfterWholePart(order, numeral.digits)
                                : bounds_[side]->orderAfterDigit(order, numeral.digits, character);
            }
        }
        if (isPoint) {
            numeral.part = Part::Point;
            return numeral;
        }
        numeral.isZero = numeral.isZero && character == '0';
        numeral.part = isFractional ? Part::Fraction : (numeral.isZero ? Part::Zero : Part::Whole);
        numeral.remainder = (numeral.remainder * 10 + character - '0') % std::max(limits_.multipleOf, 1);
        ++numeral.digits;
        return numeral;
    }

    bool accepts(const Numeral& numeral) const {
        const int above = bounds_[0] ? bounds_[0]->finalOrder(numeral.orders[0], numeral) : 1;
        const int below = bounds_[1] ? -bounds_[1]->finalOrder(numeral.orders[1], numeral) : 1;
        const std::int64_t remainder = timesPowerOfTen(numeral.remainder, limits_.multiplePlaces - numeral.places) %
                                       std::max(limits_.multipleOf, 1);
        return (numeral.isWhole() || numeral.part == Numeral::Part::Fraction) &&
               !(numeral.isNegative && numeral.isZero) && remainder == 0 && above >= (limits_.excludesLeast ? 1 : 0) &&
               below >= (limits_.excludesMost ? 1 : 0);
    }

private:
    NumberLimits limits_;
    bool allowsFraction_;
    std::array<std::optional<Bound>, 2> bounds_;
};

}  // namespace

NumberLimits NumberLimits::operator&(const NumberLimits& other) const {
    NumberLimits both = *this;
    if (other.least > least || (other.least == least && other.excludesLeast)) {
        both.least = other.least;
        both.excludesLeast = other.excludesLeast;
    }
    if (other.most < most || (other.most == most && other.excludesMost)) {
        both.most = other.most;
        both.excludesMost = other.excludesMost;
    }
    if (other.multipleOf != 0) {
        int places = std::max(multiplePlaces, other.multiplePlaces);
        const std::int64_t step = timesPowerOfTen(other.multipleOf, places - other.multiplePlaces);
        std::int64_t common =
            multipleOf == 0 ? step : std::lcm(step, timesPowerOfTen(multipleOf, places - multiplePlaces));
        for (; places > 0 && common % 10 == 0; --places) {
            common /= 10;
        }
        // Each remainder takes states for each count of digits, and again for each place.
        if (common <= maxMultiple && common * places / 2 <= maxMultiple) {
            both.multipleOf = static_cast<int>(common);
            both.multiplePlaces = places;
        }
    }
    return both;
}

bool NumberLimits::spans(long double value) const {
    return (excludesLeast ? value > least : value >= least) && (excludesMost ? value < most : value <= most);
}

NumberLimits multiplesOf(long double step) {
    const auto [digits, exponent] = Decimal::sizeOf(step);
    if (step > maxMultiple || digits > maxMultiple || -exponent > maxMultiplePlaces) {
        return {};
    }
    return {.multipleOf = static_cast<int>(timesPowerOfTen(static_cast<std::int64_t>(digits), exponent)),
            .multiplePlaces = std::max(-exponent, 0)};
}

Automaton numeralsWithin(const NumberLimits& limits, bool allowsFraction, Effort& effort) {
    if (limits == NumberLimits()) {
        const std::string whole = fmt::format("-?(0|[1-9]\\d{{0,{}}})", maxIntegerDigits - 1);
        return textsMatching(allowsFraction ? whole + R"((\.\d{1,20})?([eE][-+]?\d\d?)?)" : whole, Anchoring::WholeText,
                             effort);
    }
    const NumeralWriter writer(limits, allowsFraction);
    return explore(Numeral(), effort, [&](const Numeral& numeral, const auto& addEdge) {
        for (const char character : std::string_view("-.0123456789")) {
            if (const std::optional<Numeral> next = writer.after(numeral, character)) {
                addEdge({static_cast<char32_t>(character), static_cast<char32_t>(character)}, *next);
            }
        }
        return writer.accepts(numeral);
    });
}

}  // namespace kvscope::grammar
