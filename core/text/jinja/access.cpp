#include "text/jinja/access.h"

#include "error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/unicode.h"

#include <algorithm>

namespace kvscope::jinja {
namespace {

bool isIndexable(const Value& value) {
    return value.is(Type::String) || value.is(Type::List) || value.is(Type::Tuple) || value.is(Type::Range);
}

Value missingAttribute(const Value& value, std::string_view name) {
    return Value::undefined(fmt::format("the {} has no attribute '{}'", value.typeName(), abbreviate(name)));
}

struct Stride {
    std::int64_t first = 0;
    std::int64_t step = 1;
    std::int64_t count = 0;
};

Stride resolveSlice(std::int64_t length, const Value& start, const Value& stop, const Value& stepValue) {
    const std::int64_t step = stepValue.is(Type::None) ? 1 : std::clamp(stepValue.asInteger(), -length - 1, length + 1);
    if (step == 0) {
        throw Error("a slice's step cannot be zero");
    }
    const std::int64_t lowest = step < 0 ? -1 : 0;
    const std::int64_t highest = length + lowest;
    const auto resolve = [&](const Value& bound, std::int64_t fallback) {
        if (bound.is(Type::None)) {
            return fallback;
        }
        return std::clamp(bound.asInteger() + (bound.asInteger() < 0 ? length : 0), lowest, highest);
    };
    const std::int64_t first = resolve(start, step < 0 ? highest : lowest);
    const std::int64_t end = resolve(stop, step < 0 ? lowest : highest);
    const std::int64_t distance = step < 0 ? first - end : end - first;
    return {first, step, distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0};
}

Text sliceText(const Text& text, Stride stride, Budget& budget) {
    if (stride.count == 0) {
        return {};
    }
    const std::string_view bytes = text.view();
    std::size_t offset = offsetOfCharacter(bytes, stride.first);
    if (stride.step == 1) {
        return text.slice(offset, offset + offsetOfCharacter(bytes.substr(offset), stride.count));
    }
    budget.spend(stride.count);
    Text result = text.slice(offset, characterAt(bytes, offset).end);
    for (std::int64_t index = 1; index < stride.count; ++index) {
        for (std::int64_t moved = 0; moved < std::abs(stride.step); ++moved) {
            offset = stride.step > 0 ? characterAt(bytes, offset).end : characterBefore(bytes, offset).begin;
        }
        result.append(text, offset, characterAt(bytes, offset).end);
    }
    return result;
}

}  // namespace

Value getAttribute(const Value& value, std::string_view name, Budget& budget) {
    value.requireDefined();
    if (value.is(Type::Object)) {
        return value.object().attribute(name);
    }
    if (auto method = findMethod(value, name)) {
        return *method;
    }
    if (value.is(Type::Dict)) {
        budget.spend(value.entries().size() / 8);
        for (const Entry& entry : value.entries()) {
            if (entry.key.is(Type::String) && entry.key.view() == name) {
                return entry.value;
            }
        }
    }
    return missingAttribute(value, name);
}

Value getItem(const Value& value, const Value& key, Budget& budget) {
    value.requireDefined();
    if (value.is(Type::Dict)) {
        if (const Value* found = findEntry(value.entries(), key, budget)) {
            return *found;
        }
    } else if (isIndexable(value) && key.isInteger()) {
        const auto length = static_cast<std::int64_t>(lengthOf(value, budget));
        const std::int64_t index = key.asInteger() + (key.asInteger() < 0 ? length : 0);
        if (index >= 0 && index < length) {
            return value.is(Type::String) ? sliceText(value.text(), {index, 1, 1}, budget) : value.items()[index];
        }
    }
    if (key.is(Type::String)) {
        return getAttribute(value, key.view(), budget);
    }
    const std::string which =
        key.isInteger() ? std::to_string(key.asInteger()) : fmt::format("at a key of type {}", key.typeName());
    return Value::undefined(fmt::format("the {} has no item {}", value.typeName(), which));
}

Value getSlice(const Value& value, const Value& start, const Value& stop, const Value& step, Budget& budget) {
    value.requireDefined();
    if (!isIndexable(value)) {
        throw Error("a value of type {} cannot be sliced", value.typeName());
    }
    const Stride stride = resolveSlice(static_cast<std::int64_t>(lengthOf(value, budget)), start, stop, step);
    if (value.is(Type::String)) {
        return sliceText(value.text(), stride, budget);
    }
    Items items;
    for (std::int64_t index = 0; index < stride.count; ++index) {
        items.push_back(value.items()[stride.first + index * stride.step]);
    }
    return Value::sequence(value.type(), std::move(items));
}

Items iterate(const Value& value, Budget& budget) {
    Items items;
    if (value.is(Type::Generator)) {
        items = value.consume(maxItems);
    } else if (value.isSequence()) {
        items = value.items();
    } else if (value.is(Type::Dict)) {
        for (const Entry& entry : value.entries()) {
            items.push_back(entry.key);
        }
    } else if (value.is(Type::String)) {
        requireItemCount(lengthOf(value, budget));
        for (std::size_t offset = 0; offset < value.text().size();) {
            const Character character = characterAt(value.view(), offset);
            items.push_back(budget.admit(value.text().slice(character.begin, character.end)));
            offset = character.end;
        }
    } else if (!value.is(Type::Undefined)) {
        throw Error("a value of type {} is not iterable", value.typeName());
    }
    budget.spend(items.size());
    return items;
}

std::size_t lengthOf(const Value& value, Budget& budget) {
    if (value.is(Type::String)) {
        budget.spendOnScan(value.text().size());
        return countCharacters(value.view());
    }
    if (value.is(Type::Dict)) {
        return value.entries().size();
    }
    if (value.isSequence() && !value.is(Type::Generator)) {
        return value.items().size();
    }
    if (value.is(Type::Undefined)) {
        return 0;
    }
    throw Error("a value of type {} has no length", value.typeName());
}

const Value* findEntry(const Entries& entries, const Value& key, Budget& budget) {
    for (const Entry& entry : entries) {
        if (isEqual(entry.key, key, budget)) {
            return &entry.value;
        }
    }
    return nullptr;
}

void setEntry(Entries& entries, const Value& key, Value value, Budget& budget) {
    requireHashable(key);
    for (Entry& entry : entries) {
        if (isEqual(entry.key, key, budget)) {
            entry.value = std::move(value);
            return;
        }
    }
    entries.push_back({key, std::move(value)});
}

void requireHashable(const Value& key) {
    if (key.is(Type::List) || key.is(Type::Dict)) {
        throw Error("a {} cannot be a key", key.typeName());
    }
}

Items valuesOf(const Entries& entries) {
    Items values;
    for (const Entry& entry : entries) {
        values.push_back(entry.value);
    }
    return values;
}

Items pairsOf(const Value& dict) {
    Items pairs;
    for (const Entry& entry : dict.entries()) {
        pairs.push_back(Value::tuple({entry.key, entry.value}));
    }
    return pairs;
}

}  // namespace kvscope::jinja
