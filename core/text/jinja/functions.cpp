// The global functions: Jinja's own, and those that Transformers adds.
#include "error.h"
#include "plain_text.h"
#include "platform/system.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/template.h"
#include "text/jinja/unicode.h"

#include <fmt/chrono.h>

#include <array>
#include <ctime>
#include <utility>

namespace kvscope::jinja {
namespace {

Value range(Call& call) {
    const Items bounds = call.takePositional();
    if (bounds.empty() || bounds.size() > 3) {
        throw Error("'range' takes one to three integers");
    }
    std::int64_t next = bounds.size() > 1 ? bounds[0].asInteger() : 0;
    const std::int64_t stop = bounds[bounds.size() > 1 ? 1 : 0].asInteger();
    const std::int64_t step = bounds.size() > 2 ? bounds[2].asInteger() : 1;
    if (step == 0) {
        throw Error("the step of a range cannot be zero");
    }
    Items items;
    for (bool overflowed = false; !overflowed && (step > 0 ? next < stop : next > stop);) {
        if (std::ssize(items) == maxRangeItems) {
            throw Error("a range is longer than the limit of {} items", maxRangeItems);
        }
        items.push_back(Value::integer(next));
        overflowed = __builtin_add_overflow(next, step, &next);
    }
    return Value::sequence(Type::Range, std::move(items));
}

Value raiseException(Call& call) {
    throw Refusal("{}", abbreviate(call.printed(call.required("message")).view(), 500));
}

// The C library would name days and months in the user's language once Qt has set the locale; Python does not.
std::string formatTimeField(const std::tm& time, char field) {
    if (std::string_view("aAbBcCdDeFgGhHIjmMnprRStTuUVwWxXyY%").find(field) != std::string_view::npos) {
        return fmt::format(std::locale::classic(), fmt::runtime(std::string("{:%") + field + '}'), time);
    }
    if (field == 'z' || field == 'Z') {
        return {};  // datetime.now() has no time zone
    }
    throw Error("'strftime_now' was given a % field that is not supported");
}

// SOURCE_DATE_EPOCH pins the date, so that a prompt can be reproduced on another day.
std::tm currentTime() {
    const auto pinned = environmentVariable("SOURCE_DATE_EPOCH");
    if (!pinned) {
        return fmt::localtime(std::time(nullptr));
    }
    const auto seconds = numberIn<std::uint32_t>(*pinned);
    if (!seconds) {
        throw Error("SOURCE_DATE_EPOCH must be a count of seconds since 1970; correct it or unset it");
    }
    return fmt::gmtime(*seconds);
}

Value formatNow(Call& call) {
    const Value pattern = call.required("format");
    const std::string_view bytes = pattern.view();
    call.budget().spend(bytes.size() * 8);
    const std::tm now = currentTime();
    Text result;
    for (std::size_t offset = 0; offset < bytes.size(); ++offset) {
        if (bytes[offset] != '%' || offset + 1 == bytes.size()) {
            result.append(pattern.text(), offset, offset + 1);
            continue;
        }
        const bool unpadded = bytes[offset + 1] == '-' && offset + 2 < bytes.size();
        offset += unpadded ? 2 : 1;
        std::string field = formatTimeField(now, bytes[offset]);
        while (unpadded && field.size() > 1 && (field[0] == '0' || field[0] == ' ')) {
            field.erase(0, 1);
        }
        result.append(field, pattern.text().isFromMessage(offset));
    }
    return result;
}

class Joiner : public Object {
public:
    explicit Joiner(Value separator) : separator_(std::move(separator)) {}

    std::string_view typeName() const override { return "joiner"; }
    Value call(Call& /*call*/) override { return std::exchange(used_, true) ? separator_ : Text(); }

private:
    Value separator_;
    bool used_ = false;
};

Value joiner(Call& call) {
    const Value separator = call.budget().admit(call.printed(call.take("sep").value_or(Text(", "))));
    return Value(std::make_shared<Joiner>(separator));
}

Value unsupported(Call& /*call*/) {
    throw Error("the functions 'cycler' and 'lipsum' are not supported");
}

constexpr auto functions = std::to_array<Builtin>({
    {"range", range},
    {"dict", [](Call& call) { return Value::dict(takeDictArguments(call)); }},
    {"joiner", joiner},
    {"raise_exception", raiseException},
    {"strftime_now", formatNow},
    {"cycler", unsupported},
    {"lipsum", unsupported},
});

}  // namespace

const Builtin* findFunction(std::string_view name) {
    return findBuiltin(functions, name);
}

Entries takeDictArguments(Call& call) {
    const Arguments arguments = call.takeRest();
    if (arguments.positional.size() > 1) {
        throw Error("a dict or a namespace is made from at most one other value");
    }
    Entries entries;
    for (const Value& source : arguments.positional) {
        source.requireDefined();
        for (const Value& pair : source.is(Type::Dict) ? pairsOf(source) : iterate(source, call.budget())) {
            const Items parts = iterate(pair, call.budget());
            if (parts.size() != 2) {
                throw Error("a dict is made from pairs, but was given {} values for one entry", parts.size());
            }
            setEntry(entries, parts[0], parts[1], call.budget());
        }
    }
    for (const Entry& keyword : arguments.keywords) {
        setEntry(entries, keyword.key, keyword.value, call.budget());
    }
    return entries;
}

}  // namespace kvscope::jinja
