// Jinja's filters on lists and dicts.
#include "error.h"
#include "plain_text.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/string_algorithms.h"
#include "text/jinja/unicode.h"

#include <algorithm>
#include <array>

namespace kvscope::jinja {
namespace {

Value generator(Items items) {
    return Value::sequence(Type::Generator, std::move(items));
}

// Follows a path such as "function.name" or "parts.0". The path None is the item itself.
Value follow(Value item, const Value& path, Budget& budget, const Value& fallback = {}) {
    if (path.is(Type::None)) {
        return item;
    }
    for (Value& key : path.is(Type::String) ? split(path.text(), ".", -1, Side::Left) : Items{path}) {
        if (key.is(Type::String)) {
            budget.spendOnScan(key.view().size());
            const auto index = numberIn<std::uint32_t>(key.view());
            key = index ? Value::integer(*index) : key;
        }
        item = getItem(item, key, budget);
        if (item.is(Type::Undefined) && !fallback.is(Type::None)) {
            item = fallback;
        }
    }
    return budget.admit(item);
}

Value comparable(const Value& value, bool caseSensitive, Budget& budget) {
    return caseSensitive || !value.is(Type::String) ? value : applyFilter("lower", value, {}, budget);
}

// Each item with the key that it is compared by, from the arguments `case_sensitive` and `attribute`.
Entries takeKeyedItems(Call& call) {
    const bool caseSensitive = call.flag("case_sensitive");
    const Value path = call.optional("attribute");
    Entries keyed;
    for (const Value& item : call.subjectItems()) {
        keyed.push_back({comparable(follow(item, path, call.budget()), caseSensitive, call.budget()), item});
    }
    return keyed;
}

void sortByKey(Entries& keyed, bool reverse, Budget& budget) {
    std::stable_sort(keyed.begin(), keyed.end(), [&](const Entry& left, const Entry& right) {
        return reverse ? isLess(right.key, left.key, budget) : isLess(left.key, right.key, budget);
    });
}

Value sortFilter(Call& call) {
    Budget& budget = call.budget();
    const bool reverse = call.flag("reverse");
    const bool caseSensitive = call.flag("case_sensitive");
    const Value attribute = call.optional("attribute");
    const Items paths = attribute.is(Type::String) ? split(attribute.text(), ",", -1, Side::Left) : Items{attribute};
    Entries keyed;
    for (const Value& item : call.subjectItems()) {
        Items keys;
        for (const Value& path : paths) {
            keys.push_back(comparable(follow(item, path, budget), caseSensitive, budget));
        }
        keyed.push_back({budget.admit(Value::list(std::move(keys))), item});
    }
    sortByKey(keyed, reverse, budget);
    return Value::list(valuesOf(keyed));
}

Value dictSort(Call& call) {
    const bool caseSensitive = call.flag("case_sensitive");
    const Value by = call.take("by").value_or(Text("key"));
    if (by.view() != "key" && by.view() != "value") {
        throw Error("'dictsort' sorts by 'key' or by 'value'");
    }
    Entries keyed;
    for (const Value& pair : pairsOf(call.subject())) {
        keyed.push_back({comparable(pair.items()[by.view() == "key" ? 0 : 1], caseSensitive, call.budget()), pair});
    }
    sortByKey(keyed, call.flag("reverse"), call.budget());
    return Value::list(valuesOf(keyed));
}

Value unique(Call& call) {
    Entries seen;
    for (const Entry& entry : takeKeyedItems(call)) {
        requireHashable(entry.key);
        if (findEntry(seen, entry.key, call.budget()) == nullptr) {
            seen.push_back(entry);
        }
    }
    return generator(valuesOf(seen));
}

Value extreme(Call& call, bool greatest) {
    Entries keyed = takeKeyedItems(call);
    sortByKey(keyed, greatest, call.budget());
    return keyed.empty() ? Value::undefined("an empty list has no least or greatest item") : keyed.front().value;
}

Value mapFilter(Call& call) {
    // Jinja passes over anything false, None included, without trying to iterate.
    Items items = call.subject().isTrue() ? call.subjectItems() : Items();
    if (const auto path = call.takeKeyword("attribute")) {
        const Value fallback = call.takeKeyword("default").value_or(Value());
        for (Value& item : items) {
            item = follow(item, *path, call.budget(), fallback);
        }
    } else {
        const Value filter = call.required("filter");
        const Arguments arguments = call.takeRest();
        for (Value& item : items) {
            item = applyFilter(filter.view(), item, arguments, call.budget());
        }
    }
    return generator(std::move(items));
}

Value select(Call& call, const Value& path, bool wanted) {
    const auto test = call.take("test");
    const Arguments arguments = call.takeRest();
    Items kept;
    for (const Value& item : call.subject().isTrue() ? call.subjectItems() : Items()) {
        const Value tested = follow(item, path, call.budget());
        if ((test ? applyTest(test->view(), tested, arguments, call.budget()) : tested.isTrue()) == wanted) {
            kept.push_back(item);
        }
    }
    return generator(std::move(kept));
}

Value join(Call& call) {
    const Text separator = call.printed(call.take("d").value_or(Text()));
    const Value path = call.optional("attribute");
    const Items items = call.subjectItems();
    Text result;
    for (const Value& item : items) {
        if (&item != items.data()) {
            result.append(separator);
        }
        result.append(call.printed(follow(item, path, call.budget())));
    }
    return result;
}

Value sum(Call& call) {
    const Value path = call.optional("attribute");
    Value total = call.take("start").value_or(Value::integer(0));
    for (const Value& item : call.subjectItems()) {
        total =
            call.budget().admit(applyOperator(Operator::Add, total, follow(item, path, call.budget()), call.budget()));
    }
    return total;
}

Value endItem(Call& call, Side side) {
    const Value& subject = call.subject();
    if (subject.is(Type::String) || subject.is(Type::List)) {
        return getItem(subject, Value::integer(side == Side::Left ? 0 : -1), call.budget());
    }
    if (subject.is(Type::Generator) && side == Side::Right) {
        throw Error("'last' cannot read a generator; pass it through 'list' first");
    }
    const Items items = subject.is(Type::Generator) ? subject.consume(1) : call.subjectItems();
    if (items.empty()) {
        return Value::undefined("an empty list has no first or last item");
    }
    return side == Side::Left ? items.front() : items.back();
}

Value reverse(Call& call) {
    if (call.subject().is(Type::String)) {
        return getSlice(call.subject(), {}, {}, Value::integer(-1), call.budget());
    }
    Items items = call.subjectItems();
    std::reverse(items.begin(), items.end());
    return Value::sequence(call.subject().is(Type::Generator) ? Type::List : Type::Generator, std::move(items));
}

std::size_t takePositiveCount(Call& call, std::string_view parameter) {
    const std::int64_t count = call.required(parameter).asInteger();
    if (count <= 0) {
        throw Error("'{}' must be positive", parameter);
    }
    requireItemCount(count);
    return count;
}

Value batch(Call& call) {
    const std::size_t size = takePositiveCount(call, "linecount");
    const Value fill = call.optional("fill_with");
    const Items items = call.subjectItems();
    Items batches;
    for (std::size_t begin = 0; begin < items.size(); begin += size) {
        Items part(items.data() + begin, items.data() + std::min(begin + size, items.size()));
        part.resize(fill.is(Type::None) ? part.size() : size, fill);
        batches.push_back(call.budget().admit(Value::list(std::move(part))));
    }
    return generator(std::move(batches));
}

Value sliceFilter(Call& call) {
    const std::size_t count = takePositiveCount(call, "slices");
    const Value fill = call.optional("fill_with");
    const Items items = call.subjectItems();
    Items slices;
    for (const Value* begin = items.data(); slices.size() < count;) {
        const bool isLonger = slices.size() < items.size() % count;
        Items part(begin, begin + items.size() / count + (isLonger ? 1 : 0));
        begin += part.size();
        if (!isLonger && !fill.is(Type::None)) {
            part.push_back(fill);
        }
        slices.push_back(call.budget().admit(Value::list(std::move(part))));
    }
    return generator(std::move(slices));
}

Value length(Call& call) {
    return Value::count(lengthOf(call.subject(), call.budget()));
}

constexpr auto sequenceFilters = std::to_array<Builtin>({
    {"length", length},
    {"count", length},
    {"list", [](Call& call) { return Value::list(call.subjectItems()); }},
    {"items",
     [](Call& call) { return generator(call.subject().is(Type::Undefined) ? Items() : pairsOf(call.subject())); }},
    {"first", [](Call& call) { return endItem(call, Side::Left); }},
    {"last", [](Call& call) { return endItem(call, Side::Right); }},
    {"select", [](Call& call) { return select(call, {}, true); }},
    {"reject", [](Call& call) { return select(call, {}, false); }},
    {"selectattr", [](Call& call) { return select(call, call.required("attribute"), true); }},
    {"rejectattr", [](Call& call) { return select(call, call.required("attribute"), false); }},
    {"min", [](Call& call) { return extreme(call, false); }},
    {"max", [](Call& call) { return extreme(call, true); }},
    {"map", mapFilter},
    {"join", join},
    {"sum", sum},
    {"sort", sortFilter},
    {"dictsort", dictSort},
    {"unique", unique},
    {"reverse", reverse},
    {"batch", batch},
    {"slice", sliceFilter},
});

}  // namespace

const Builtin* findSequenceFilter(std::string_view name) {
    return findBuiltin(sequenceFilters, name);
}

}  // namespace kvscope::jinja
