// The values that a template computes with: Python's, as far as a chat template can reach them.
#pragma once

#include "text/jinja/text.h"

#include <cstdint>
#include <memory>

namespace kvscope::jinja {

class Call;
class Object;
class Value;
struct Entry;

using Items = std::vector<Value>;
using Entries = std::vector<Entry>;  // in the order of insertion, with distinct keys

enum class Type {
    Undefined,
    None,
    Boolean,
    Integer,
    Float,
    String,
    Dict,
    Object,
    // List and all later types hold items.
    List,
    Tuple,
    Range,
    DictKeys,
    DictValues,
    DictItems,
    Generator,  // what `map` and `select` give: always true, without a length, and empty once it has been read
};

// The part of a value that its copies share.
struct Payload {
    Payload() = default;
    Payload(const Payload&) = delete;
    Payload& operator=(const Payload&) = delete;
    virtual ~Payload();

    std::size_t bytes = 128;               // the memory used, starting with about the cost of the allocation
    int depth = 0;                         // bounded, because printing, comparing and destroying all recurse
    std::shared_ptr<std::size_t> account;  // the Budget's memory counter, set once `bytes` is added to it
};

// Cheap to copy. Strings, lists and dicts never change, as in the sandbox that Transformers uses.
class Value {
public:
    Value() = default;  // None
    Value(Text text);
    explicit Value(std::shared_ptr<Object> object);

    static Value undefined(std::string_view reason);
    static Value boolean(bool truth) { return {Type::Boolean, truth ? 1 : 0}; }
    static Value integer(std::int64_t number) { return {Type::Integer, number}; }
    static Value count(std::size_t number) { return integer(static_cast<std::int64_t>(number)); }
    static Value real(double number);
    static Value markup(Text text);  // a string that `safe` or `escape` has declared to be HTML
    static Value sequence(Type type, Items items);
    static Value list(Items items) { return sequence(Type::List, std::move(items)); }
    static Value tuple(Items items) { return sequence(Type::Tuple, std::move(items)); }
    static Value dict(Entries entries);

    Type type() const { return type_; }
    bool is(Type type) const { return type_ == type; }
    bool isInteger() const { return is(Type::Integer) || is(Type::Boolean); }
    bool isNumber() const { return isInteger() || is(Type::Float); }
    bool isSequence() const { return type_ >= Type::List; }
    bool isMarkup() const { return is(Type::String) && integer_ != 0; }
    bool isTrue() const;
    std::string_view typeName() const;  // the type's name in Python

    // Each of these throws when the value is of another type.
    std::int64_t asInteger() const;
    double asReal() const;
    const Text& text() const;
    std::string_view view() const { return text().view(); }
    const Items& items() const;
    const Entries& entries() const;
    Object& object() const;
    void requireDefined() const;

    // Removes and returns the next `count` items of a generator.
    Items consume(std::size_t count) const;

    Payload* payload() const { return payload_.get(); }
    int depth() const { return payload_ ? payload_->depth : 0; }

private:
    Value(Type type, std::int64_t number, std::shared_ptr<Payload> payload = {})
        : type_(type), integer_(number), payload_(std::move(payload)) {}

    void require(bool holds, std::string_view expected) const;

    Type type_ = Type::None;
    std::int64_t integer_ = 0;  // also the bits of a float, and whether a string is markup
    std::shared_ptr<Payload> payload_;
};

struct Entry {
    Value key;
    Value value;
};

// A value with behaviour of its own: a namespace, a loop, a macro or a function.
class Object : public Payload {
public:
    virtual std::string_view typeName() const = 0;
    virtual Value attribute(std::string_view name);
    virtual bool isCallable() const { return true; }
    virtual Value call(Call& call);
};

// Appends an item, and throws if the list would exceed maxItems.
void addItem(Items& items, Value item);
void requireItemCount(std::size_t count);

}  // namespace kvscope::jinja
