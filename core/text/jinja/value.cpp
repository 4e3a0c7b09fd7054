#include "text/jinja/value.h"

#include "error.h"
#include "text/jinja/bounds.h"
#include "text/jinja/unicode.h"

#include <algorithm>
#include <bit>

namespace kvscope::jinja {
namespace {

struct TextPayload : Payload {
    explicit TextPayload(Text content) : text(std::move(content)) { bytes += text.memoryBytes(); }

    Text text;
};

struct ItemsPayload : Payload {
    Items items;
    std::size_t consumed = 0;
};

struct EntriesPayload : Payload {
    Entries entries;
};

void enclose(Payload& container, const Value& part) {
    container.bytes += sizeof(Value);
    container.depth = std::max(container.depth, part.depth() + 1);
    if (container.depth > maxValueDepth) {
        throw Error("lists and dicts nest deeper than the limit of {} levels", maxValueDepth);
    }
}

}  // namespace

Payload::~Payload() {
    if (account) {
        *account -= bytes;
    }
}

Value::Value(Text text) : Value(Type::String, 0, std::make_shared<TextPayload>(std::move(text))) {}

Value::Value(std::shared_ptr<Object> object) : Value(Type::Object, 0, std::move(object)) {}

Value Value::undefined(std::string_view reason) {
    return {Type::Undefined, 0, std::make_shared<TextPayload>(Text(reason))};
}

Value Value::real(double number) {
    return {Type::Float, std::bit_cast<std::int64_t>(number)};
}

Value Value::markup(Text text) {
    return {Type::String, 1, std::make_shared<TextPayload>(std::move(text))};
}

Value Value::sequence(Type type, Items items) {
    requireItemCount(items.size());
    auto payload = std::make_shared<ItemsPayload>();
    for (const Value& item : items) {
        enclose(*payload, item);
    }
    payload->items = std::move(items);
    return {type, 0, std::move(payload)};
}

Value Value::dict(Entries entries) {
    requireItemCount(entries.size());
    auto payload = std::make_shared<EntriesPayload>();
    for (const Entry& entry : entries) {
        enclose(*payload, entry.key);
        enclose(*payload, entry.value);
    }
    payload->entries = std::move(entries);
    return {Type::Dict, 0, std::move(payload)};
}

bool Value::isTrue() const {
    switch (type_) {
    case Type::Undefined:
    case Type::None: return false;
    case Type::Boolean:
    case Type::Integer: return integer_ != 0;
    case Type::Float: return asReal() != 0;
    case Type::String: return text().size() > 0;
    case Type::Dict: return !entries().empty();
    case Type::Object:
    case Type::Generator: return true;
    default: return !items().empty();
    }
}

std::string_view Value::typeName() const {
    switch (type_) {
    case Type::Undefined: return "Undefined";
    case Type::None: return "NoneType";
    case Type::Boolean: return "bool";
    case Type::Integer: return "int";
    case Type::Float: return "float";
    case Type::String: return "str";
    case Type::Dict: return "dict";
    case Type::Object: return object().typeName();
    case Type::List: return "list";
    case Type::Tuple: return "tuple";
    case Type::Range: return "range";
    case Type::DictKeys: return "dict_keys";
    case Type::DictValues: return "dict_values";
    case Type::DictItems: return "dict_items";
    case Type::Generator: return "generator";
    }
    return {};
}

std::int64_t Value::asInteger() const {
    require(isInteger(), "an integer");
    return integer_;
}

double Value::asReal() const {
    require(isNumber(), "a number");
    return is(Type::Float) ? std::bit_cast<double>(integer_) : static_cast<double>(integer_);
}

const Text& Value::text() const {
    require(is(Type::String), "a string");
    return static_cast<const TextPayload&>(*payload_).text;
}

const Items& Value::items() const {
    require(isSequence(), "a list");
    return static_cast<const ItemsPayload&>(*payload_).items;
}

const Entries& Value::entries() const {
    require(is(Type::Dict), "a dict");
    return static_cast<const EntriesPayload&>(*payload_).entries;
}

Object& Value::object() const {
    require(is(Type::Object), "a function or a namespace");
    return static_cast<Object&>(*payload_);
}

void Value::requireDefined() const {
    if (is(Type::Undefined)) {
        throw Error("{}", static_cast<const TextPayload&>(*payload_).text.view());
    }
}

Items Value::consume(std::size_t count) const {
    const Items& all = items();
    std::size_t& consumed = static_cast<ItemsPayload&>(*payload_).consumed;
    Items taken;
    while (taken.size() < count && consumed < all.size()) {
        taken.push_back(all[consumed++]);
    }
    return taken;
}

void Value::require(bool holds, std::string_view expected) const {
    if (!holds) {
        requireDefined();
        throw Error("expected {}, but got a value of type {}", expected, typeName());
    }
}

Value Object::attribute(std::string_view name) {
    return Value::undefined(fmt::format("the {} has no attribute '{}'", typeName(), abbreviate(name)));
}

Value Object::call(Call& /*call*/) {
    throw Error("a {} cannot be called", typeName());
}

void addItem(Items& items, Value item) {
    requireItemCount(items.size() + 1);
    items.push_back(std::move(item));
}

void requireItemCount(std::size_t count) {
    if (count > maxItems) {
        throw Error("a list grows past the limit of {} items", maxItems);
    }
}

}  // namespace kvscope::jinja
