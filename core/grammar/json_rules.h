// The rules for JSON's own syntax: white space, strings, numbers and fixed values.
#pragma once

#include "grammar/numbers.h"
#include "grammar/rules.h"
#include "support/json.h"

namespace kvscope::grammar {

class JsonRules {
public:
    JsonRules(Rules& rules, Effort& effort);
    virtual ~JsonRules() = default;

    Rules& rules() const { return rules_; }
    Effort& effort() const { return effort_; }

    // Nothing, one space, or a line break and an indentation.
    Rule space() const { return space_; }

    virtual Phrase word(std::string_view json) { return json; }  // null, true or false
    virtual Phrase string(Counts length);
    virtual Phrase string(const Automaton& texts);
    Rule number(const NumberLimits& limits, bool allowsFraction);
    Phrase literal(const OrderedJson& value);
    virtual Phrase oneOf(std::span<const OrderedJson* const> values);

    // Call it after Rules::rollBack.
    void forgetRulesFrom(std::size_t count);

protected:
    Rule escape() const { return escape_; }
    Phrase uncountedString(const Automaton& texts);

private:
    Phrase endsOf(std::span<const std::string> literals, std::size_t offset);
    Phrase phraseOf(std::string_view marked) const;

    Rules& rules_;
    Effort& effort_;
    Rule space_;
    Rule escape_;                     // what follows a backslash
    std::vector<Rule> restOfString_;  // by the number of characters that it must still have
    std::map<std::pair<NumberLimits, bool>, Rule> numbers_;
};

}  // namespace kvscope::grammar
