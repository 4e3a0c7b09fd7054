#include "text/jinja/formatting.h"

#include "error.h"
#include "text/jinja/access.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/string_algorithms.h"
#include "text/jinja/unicode.h"

#include <algorithm>
#include <cmath>

namespace kvscope::jinja {
namespace {

constexpr std::int64_t maxPrecision = 1000;

struct Specification {
    Text fill{" "};
    char align = 0;  // one of < > ^ =
    char sign = 0;
    char grouping = 0;
    std::int64_t width = 0;
    std::optional<std::int64_t> precision;
    char type = 0;
};

bool isAmong(char character, std::string_view choices) {
    return choices.find(character) != std::string_view::npos;
}

// Removes and returns the first character if it is one of `choices`; 0 otherwise.
char takeOneOf(std::string_view& rest, std::string_view choices) {
    if (rest.empty() || !isAmong(rest.front(), choices)) {
        return 0;
    }
    const char taken = rest.front();
    rest.remove_prefix(1);
    return taken;
}

std::int64_t takeNumber(std::string_view& rest) {
    std::int64_t number = 0;
    while (const char digit = takeOneOf(rest, "0123456789")) {
        number = std::min<std::int64_t>(number * 10 + (digit - '0'), maxTextBytes + 1);
    }
    return number;
}

std::string_view takeUntil(std::string_view& rest, std::string_view stops) {
    const std::string_view taken = rest.substr(0, rest.find_first_of(stops));
    rest.remove_prefix(taken.size());
    return taken;
}

void takeWidthAndPrecision(std::string_view& rest, Specification& specification, std::string_view groupings) {
    specification.width = takeNumber(rest);
    specification.grouping = takeOneOf(rest, groupings);
    if (takeOneOf(rest, ".") != 0) {
        specification.precision = takeNumber(rest);
    }
}

Text aligned(const Text& text, const Specification& specification, char usualAlign) {
    const char align = specification.align != 0 ? specification.align : usualAlign;
    if (align == '^') {
        const auto length = static_cast<std::int64_t>(countCharacters(text.view()));
        const Text leftPadded = pad(text, (specification.width + length) / 2, Side::Left, specification.fill);
        return pad(leftPadded, specification.width, Side::Right, specification.fill);
    }
    return pad(text, specification.width, align == '<' ? Side::Right : Side::Left, specification.fill);
}

Text formatText(const Text& text, const Specification& specification, char usualAlign) {
    const std::size_t end =
        specification.precision ? offsetOfCharacter(text.view(), *specification.precision) : text.size();
    return aligned(text.slice(0, end), specification, usualAlign);
}

std::string unsignedDigits(const Value& number, const Specification& specification, Budget& budget) {
    if (specification.precision > maxPrecision) {
        throw Error("a precision above {} digits is not supported", maxPrecision);
    }
    if (isAmong(specification.type, "dxXob")) {
        const auto bits = static_cast<std::uint64_t>(number.asInteger());
        const std::string digits = fmt::format(fmt::runtime(std::string("{:") + specification.type + '}'),
                                               number.asInteger() < 0 ? 0 - bits : bits);
        return std::string(std::max<std::int64_t>(specification.precision.value_or(0) - std::ssize(digits), 0), '0') +
               digits;
    }
    const double magnitude = std::abs(number.asReal());
    const std::int64_t precision = specification.precision.value_or(6);
    if (specification.type == '%') {
        return fmt::format("{:.{}f}%", magnitude * 100, precision);
    }
    if (specification.type != 0) {
        return fmt::format(fmt::runtime(std::string("{:.{}") + specification.type + '}'), magnitude, precision);
    }
    if (specification.precision) {
        throw Error("a precision without a type such as 'f' is not supported");
    }
    return std::string(toText(Value::real(magnitude), budget).view());
}

Text formatNumber(const Value& number, const Specification& specification, Budget& budget) {
    std::string digits = unsignedDigits(number, specification, budget);
    if (specification.grouping != 0) {
        for (std::size_t end = std::min(digits.find_first_not_of("0123456789"), digits.size()); end > 3; end -= 3) {
            digits.insert(end - 3, 1, specification.grouping);
        }
    }
    Text result;
    if (std::signbit(number.asReal())) {
        result.append("-");
    } else if (isAmong(specification.sign, "+ ")) {
        result.append(std::string_view(&specification.sign, 1));
    }
    if (specification.align == '=') {
        result.append(
            pad(Text(digits), specification.width - std::ssize(result.view()), Side::Left, specification.fill));
        return result;
    }
    result.append(digits);
    return aligned(result, specification, '>');
}

Specification takePercentSpecification(std::string_view& rest) {
    Specification specification;
    bool zeros = false;
    while (const char flag = takeOneOf(rest, "-+ 0")) {
        if (flag == '-') {
            specification.align = '<';
        } else if (flag == '0') {
            zeros = true;
        } else if (specification.sign != '+') {
            specification.sign = flag;
        }
    }
    takeWidthAndPrecision(rest, specification, "");
    specification.type = takeOneOf(rest, "srdiuxXoeEfFgG");
    if (specification.type == 0) {
        throw Error("the % format at '{}' is not supported", abbreviate(rest, 10));
    }
    if (zeros && specification.align == 0 && !isAmong(specification.type, "sr")) {
        specification.fill = Text("0");
        specification.align = '=';
    }
    return specification;
}

Text formatPercentField(const Value& value, Specification specification, Budget& budget) {
    if (isAmong(specification.type, "sr")) {
        return formatText(specification.type == 's' ? toText(value, budget) : toRepr(value, budget), specification,
                          '>');
    }
    if (isAmong(specification.type, "diu")) {
        specification.type = 'd';
        return formatNumber(value.isInteger() ? value : Value::integer(truncateToInteger(value.asReal())),
                            specification, budget);
    }
    return formatNumber(value, specification, budget);
}

Text formatBraceField(const Value& value, const Text& source, Budget& budget) {
    std::string_view rest = source.view();
    if (rest.empty()) {
        return toText(value, budget);
    }
    Specification specification;
    const std::size_t fillEnd = characterAt(rest, 0).end;
    const bool hasFill = fillEnd < rest.size() && isAmong(rest[fillEnd], "<>^=");
    if (hasFill) {
        specification.fill = source.slice(0, fillEnd);
        rest.remove_prefix(fillEnd);
    }
    specification.align = takeOneOf(rest, "<>^=");
    specification.sign = takeOneOf(rest, "+- ");
    if (!hasFill && takeOneOf(rest, "0") != 0) {
        specification.fill = Text("0");
        specification.align = specification.align == 0 && value.isNumber() ? '=' : specification.align;
    }
    takeWidthAndPrecision(rest, specification, ",_");
    specification.type = takeOneOf(rest, value.isNumber() ? "dxXobeEfFgG%" : "s");
    if (!rest.empty()) {
        throw Error("the format '{}' is not supported for a value of type {}", abbreviate(source.view()),
                    value.typeName());
    }
    if (specification.type == 0 && value.isInteger()) {
        specification.type = 'd';
    }
    return value.isNumber() ? formatNumber(value, specification, budget) : formatText(value.text(), specification, '<');
}

Value positionalValue(const Items& values, std::size_t index) {
    if (index >= values.size()) {
        throw Error("a format has more fields than values");
    }
    return values[index];
}

Value namedValue(const Entries& values, std::string_view name, Budget& budget) {
    if (const Value* value = findEntry(values, Text(name), budget)) {
        return *value;
    }
    throw Error("a format names '{}', which it was not given", abbreviate(name));
}

bool startsWithDigit(std::string_view text) {
    return !text.empty() && isAmong(text.front(), "0123456789");
}

// Reads "", "0", "name", "0.attribute" or "name[key]", and a conversion such as "!r".
Value takeFieldValue(std::string_view& rest, const Arguments& arguments, std::size_t& nextIndex, Budget& budget) {
    std::string_view name = takeUntil(rest, ".[!:}");
    Value value;
    if (name.empty() || startsWithDigit(name)) {
        value = positionalValue(arguments.positional, name.empty() ? nextIndex++ : takeNumber(name));
    } else {
        value = namedValue(arguments.keywords, name, budget);
    }
    while (const char opener = takeOneOf(rest, ".[")) {
        name = takeUntil(rest, opener == '[' ? "]" : ".[!:}");
        takeOneOf(rest, "]");
        value = getItem(value, startsWithDigit(name) ? Value::integer(takeNumber(name)) : Text(name), budget);
    }
    if (takeOneOf(rest, "!") != 0) {
        return takeOneOf(rest, "rs") == 'r' ? toRepr(value, budget) : toText(value, budget);
    }
    return value;
}

// Moves the text before the next of `stops` from `rest`, which is the tail of `pattern`, to `output`.
void copyUntil(Text& output, const Text& pattern, std::string_view& rest, std::string_view stops) {
    const std::size_t begin = pattern.size() - rest.size();
    output.append(pattern, begin, begin + takeUntil(rest, stops).size());
}

}  // namespace

Value formatPercent(const Text& pattern, const Value& values, Budget& budget) {
    budget.spend(pattern.size());
    const Items positional = values.is(Type::Tuple) ? iterate(values, budget) : Items{values};
    std::size_t used = 0;
    Text result;
    std::string_view rest = pattern.view();
    for (copyUntil(result, pattern, rest, "%"); takeOneOf(rest, "%") != 0; copyUntil(result, pattern, rest, "%")) {
        if (takeOneOf(rest, "%") != 0) {
            result.append("%", pattern.isFromMessage(pattern.size() - rest.size() - 1));
            continue;
        }
        Value value;
        if (takeOneOf(rest, "(") != 0) {
            value = namedValue(values.entries(), takeUntil(rest, ")"), budget);
            takeOneOf(rest, ")");
        } else {
            value = positionalValue(positional, used++);
        }
        result.append(formatPercentField(value, takePercentSpecification(rest), budget));
    }
    // Python accepts unused values if they are of a type that could be indexed by name.
    if (used < positional.size() && !values.is(Type::Dict) && !values.is(Type::List) && !values.is(Type::Undefined)) {
        throw Error("a format has fewer fields than values");
    }
    return result;
}

Value formatBraces(const Text& pattern, const Arguments& arguments, Budget& budget) {
    budget.spend(pattern.size());
    std::size_t nextIndex = 0;
    Text result;
    std::string_view rest = pattern.view();
    for (copyUntil(result, pattern, rest, "{}"); !rest.empty(); copyUntil(result, pattern, rest, "{}")) {
        const char brace = takeOneOf(rest, "{}");
        if (takeOneOf(rest, {&brace, 1}) != 0) {
            result.append({&brace, 1}, pattern.isFromMessage(pattern.size() - rest.size() - 1));
            continue;
        }
        if (brace == '}') {
            throw Error("a format has a '}}' that closes nothing");
        }
        const Value value = takeFieldValue(rest, arguments, nextIndex, budget);
        Text specification;
        if (takeOneOf(rest, ":") != 0) {
            copyUntil(specification, pattern, rest, "{}");
        }
        if (takeOneOf(rest, "}") == 0) {
            throw Error("a format field that is nested or not closed is not supported");
        }
        result.append(formatBraceField(value, specification, budget));
    }
    return result;
}

}  // namespace kvscope::jinja
