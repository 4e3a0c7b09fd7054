// The rules for the values in a tool call, in each syntax that models write arguments in.
#pragma once

#include "grammar/json_rules.h"
#include "text/tokenizer/call_format.h"

namespace kvscope::grammar {

class ArgumentRules final : public JsonRules {
public:
    struct Member {
        std::optional<std::string> name;  // unset for any key that no other member names
        Phrase value;
        bool isRequired = false;
    };

    // `quote` is what the grammar has for Gemma's quotation mark.
    ArgumentRules(Rules& rules, Effort& effort, const CallRules& call, Phrase quote);

    Phrase word(std::string_view json) override;
    Phrase string(Counts length) override;
    Phrase string(const Automaton& texts) override;
    Phrase oneOf(std::span<const OrderedJson* const> values) override;

    // Models do not keep to the order of a schema's keys, so this takes them in any order.
    Phrase object(std::vector<Member> members, bool isOutermost);

    // The value of an XML parameter runs up to its closing tag, and a string there has no quotes.
    bool hasXmlParameters() const { return call_.syntax == ArgumentSyntax::Xml; }
    static Phrase endOfParameter();
    Phrase stringParameter(const std::optional<Automaton>& texts);

private:
    Phrase spelled(const OrderedJson& value);
    Phrase keyOf(const Member& member, std::span<const std::string> named, bool isOutermost);
    Rule rawText(const Automaton& texts, std::string_view closing, const Phrase& end);

    const CallRules& call_;
    Phrase quote_;
    Phrase anyString_;
    Phrase anyParameter_;
};

}  // namespace kvscope::grammar
