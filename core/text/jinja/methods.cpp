// The methods of Python's dict and list, and the search for a method on any value.
#include "error.h"
#include "plain_text.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

#include <algorithm>
#include <array>

namespace kvscope::jinja {
namespace {

Value getMethod(Call& call) {
    const Value key = call.required("key");
    const Value fallback = call.optional("default");
    requireHashable(key);
    const Value* found = findEntry(call.subject().entries(), key, call.budget());
    return found != nullptr ? *found : fallback;
}

Value indexMethod(Call& call) {
    const Value wanted = call.required("value");
    const Items& items = call.subject().items();
    for (std::size_t index = 0; index < items.size(); ++index) {
        if (isEqual(items[index], wanted, call.budget())) {
            return Value::count(index);
        }
    }
    throw Error("'index' did not find the value in the list");
}

Value countMethod(Call& call) {
    const Value wanted = call.required("value");
    const Items& items = call.subject().items();
    return Value::integer(std::count_if(items.begin(), items.end(),
                                        [&](const Value& item) { return isEqual(item, wanted, call.budget()); }));
}

constexpr auto dictMethods = std::to_array<Builtin>({
    {"get", getMethod},
    {"items", [](Call& call) { return Value::sequence(Type::DictItems, pairsOf(call.subject())); }},
    {"keys", [](Call& call) { return Value::sequence(Type::DictKeys, call.subjectItems()); }},
    {"values", [](Call& call) { return Value::sequence(Type::DictValues, valuesOf(call.subject().entries())); }},
    {"copy", [](Call& call) { return call.subject(); }},
});

constexpr auto listMethods = std::to_array<Builtin>({
    {"index", indexMethod},
    {"count", countMethod},
    {"copy", [](Call& call) { return call.subject(); }},
});

bool wouldChange(const Value& value, std::string_view method) {
    return (value.is(Type::Dict) && isOneOf(method, {"clear", "pop", "popitem", "setdefault", "update"})) ||
           (value.is(Type::List) &&
            isOneOf(method, {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"}));
}

}  // namespace

std::optional<Value> findMethod(const Value& value, std::string_view name) {
    const Builtin* method = nullptr;
    if (value.is(Type::String)) {
        method = findStringMethod(name);
    } else if (value.is(Type::Dict)) {
        method = findBuiltin(dictMethods, name);
    } else if (value.is(Type::List) || value.is(Type::Tuple) || value.is(Type::Range)) {
        method = findBuiltin(listMethods, name);
    }
    if (method != nullptr) {
        return bindBuiltin(*method, value);
    }
    if (wouldChange(value, name)) {
        return Value::undefined(
            fmt::format("'{}' would change a {}, which a chat template may not do", name, value.typeName()));
    }
    return std::nullopt;
}

}  // namespace kvscope::jinja
