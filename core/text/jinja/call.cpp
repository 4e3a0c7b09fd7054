#include "text/jinja/call.h"

#include "error.h"
#include "text/jinja/access.h"
#include "text/jinja/printing.h"
#include "text/jinja/unicode.h"

#include <algorithm>
#include <utility>

namespace kvscope::jinja {
namespace {

class BoundBuiltin : public Object {
public:
    BoundBuiltin(const Builtin& builtin, Value subject) : builtin_(builtin), subject_(std::move(subject)) {
        depth = subject_.depth() + 1;
    }

    std::string_view typeName() const override { return "function"; }
    Value call(Call& call) override { return invoke(builtin_, subject_, call.takeRest(), call.budget()); }

private:
    const Builtin& builtin_;
    Value subject_;
};

}  // namespace

Call::Call(std::string_view name, Value subject, Arguments arguments, Budget& budget)
    : name_(name), subject_(std::move(subject)), arguments_(std::move(arguments)), budget_(budget) {}

Text Call::printed(const Value& value) const {
    return toText(value, budget_);
}

Items Call::subjectItems() const {
    return iterate(subject_, budget_);
}

std::optional<Value> Call::take(std::string_view parameter) {
    if (taken_ < arguments_.positional.size()) {
        return arguments_.positional[taken_++];
    }
    return takeKeyword(parameter);
}

std::optional<Value> Call::takeKeyword(std::string_view parameter) {
    Entries& keywords = arguments_.keywords;
    budget_.spend(keywords.size());
    for (auto entry = keywords.begin(); entry != keywords.end(); ++entry) {
        if (entry->key.view() == parameter) {
            Value value = entry->value;
            keywords.erase(entry);
            return value;
        }
    }
    return std::nullopt;
}

Value Call::required(std::string_view parameter) {
    if (auto value = take(parameter)) {
        return *value;
    }
    throw Error("'{}' needs the argument '{}'", name_, parameter);
}

std::int64_t Call::integer(std::string_view parameter, std::int64_t fallback) {
    const Value value = optional(parameter);
    return value.is(Type::None) ? fallback : value.asInteger();
}

Items Call::takePositional() {
    const auto rest = std::span(arguments_.positional).subspan(std::exchange(taken_, arguments_.positional.size()));
    return {rest.begin(), rest.end()};
}

Entries Call::takeKeywords() {
    return std::exchange(arguments_.keywords, {});
}

void Call::requireAllTaken() const {
    if (taken_ < arguments_.positional.size()) {
        throw Error("'{}' was given too many arguments", name_);
    }
    if (!arguments_.keywords.empty()) {
        throw Error("'{}' takes no argument '{}'", name_, abbreviate(arguments_.keywords.front().key.view()));
    }
}

const Builtin* findBuiltin(std::span<const Builtin> table, std::string_view name) {
    const auto found = std::ranges::find(table, name, &Builtin::name);
    return found != table.end() ? &*found : nullptr;
}

Value invoke(const Builtin& builtin, const Value& subject, Arguments arguments, Budget& budget) {
    const auto payToRead = [&](const Value& value) {
        budget.spendOnScan(value.is(Type::String) ? value.text().size() : 0);
    };
    for (const Value& argument : arguments.positional) {
        payToRead(argument);
    }
    for (const Entry& keyword : arguments.keywords) {
        payToRead(keyword.value);
    }
    budget.spend(1);
    Call call(builtin.name, subject, std::move(arguments), budget);
    Value result = builtin.function(call);
    call.requireAllTaken();
    return budget.admit(std::move(result));
}

Value bindBuiltin(const Builtin& builtin, const Value& subject) {
    return Value(std::make_shared<BoundBuiltin>(builtin, subject));
}

}  // namespace kvscope::jinja
