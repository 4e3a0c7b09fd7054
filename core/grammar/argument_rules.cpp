#include "grammar/argument_rules.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope::grammar {
namespace {

// To know which keys have been written takes two rules for each subset of them.
constexpr std::size_t mostTrackedKeys = 5;

// The other control characters are the grammar's stand-ins.
CharacterSet rawCharacters() {
    return ~CharacterSet{{0, 0x08}, {0x0B, 0x0C}, {0x0E, 0x1F}};
}

CharacterSet withoutCharacters(const CharacterSet& characters, std::string_view excluded) {
    std::vector<CharacterRange> ranges;
    for (const unsigned char each : excluded) {
        ranges.push_back({each, each});
    }
    return characters & ~CharacterSet(ranges);
}

std::vector<Phrase> spellingsOf(const CharacterSet& characters) {
    return characters.empty() ? std::vector<Phrase>() : std::vector<Phrase>{characters};
}

std::vector<Phrase> spellRaw(const CharacterSet& characters) {
    return spellingsOf(characters & rawCharacters());
}

std::vector<Phrase> spellInSingleQuotes(const CharacterSet& characters) {
    return spellingsOf(withoutCharacters(characters & rawCharacters(), "'\\"));
}

std::vector<Phrase> spellBareKey(const CharacterSet& characters) {
    return spellingsOf(withoutCharacters(characters & rawCharacters(), "\t\n\r \"'(),:<=>[\\]{}"));
}

// State i has seen the first i characters of `closing`, whose first character must not come again in it.
Automaton textsWithout(std::string_view closing) {
    Automaton texts;
    for (int seen = 0; seen < std::ssize(closing); ++seen) {
        Automaton::State state{.accepts = true};
        const auto addEdges = [&](const CharacterSet& characters, int target) {
            for (const CharacterRange& range : characters.ranges()) {
                state.edges.push_back({range, target});
            }
        };
        const auto only = [](unsigned char character) { return CharacterSet{{character, character}}; };
        addEdges(~(only(closing[0]) | only(closing[seen])), 0);
        addEdges(only(closing[0]), 1);
        if (seen > 0 && seen + 1 < std::ssize(closing)) {
            addEdges(only(closing[seen]), seen + 1);
        }
        std::ranges::sort(state.edges, {}, [](const Automaton::Edge& edge) { return edge.range.first; });
        texts.states.push_back(std::move(state));
    }
    return texts;
}

}  // namespace

ArgumentRules::ArgumentRules(Rules& rules, Effort& effort, const CallRules& call, Phrase quote)
    : JsonRules(rules, effort), call_(call), quote_(std::move(quote)), anyString_(JsonRules::string(Counts())) {
    if (call.syntax == ArgumentSyntax::Gemma) {
        anyString_ = quote_ + rules.add(textsWithout(gemmaQuote), quote_, spellRaw);
    } else if (call.syntax != ArgumentSyntax::PlainJson) {
        const Rule rest = rules.add({"'"});
        rules.addChoice(rest, spellInSingleQuotes(CharacterSet::all()).front() + rest);
        rules.addChoice(rest, Phrase("\\") + rules.add({escape(), "'"}) + rest);
        anyString_ = rules.add({anyString_, Phrase("'") + rest});
    }
    if (hasXmlParameters()) {
        anyParameter_ = rules.add(textsWithout(parameterClosing), parameterClosing, spellRaw);
    }
}

// Templates print these with Python's `string` filter as often as with `tojson`.
Phrase ArgumentRules::word(std::string_view json) {
    if (call_.syntax == ArgumentSyntax::PlainJson || call_.syntax == ArgumentSyntax::Gemma) {
        return json;
    }
    return rules().add({json, json == "null" ? "None" : json == "true" ? "True" : "False"});
}

Phrase ArgumentRules::string(Counts length) {
    if (call_.syntax == ArgumentSyntax::PlainJson) {
        return JsonRules::string(length);
    }
    return length == Counts() ? anyString_ : string(withLength(anyText(), length, effort()));
}

Phrase ArgumentRules::string(const Automaton& texts) {
    switch (call_.syntax) {
    case ArgumentSyntax::PlainJson: return JsonRules::string(texts);
    case ArgumentSyntax::Gemma: return quote_ + rawText(texts, gemmaQuote, quote_);
    default: return rules().add({uncountedString(texts), Phrase("'") + rules().add(texts, "'", spellInSingleQuotes)});
    }
}

Rule ArgumentRules::rawText(const Automaton& texts, std::string_view closing, const Phrase& end) {
    return rules().add(intersection(texts, textsWithout(closing), effort()), end, spellRaw);
}

Phrase ArgumentRules::oneOf(std::span<const OrderedJson* const> values) {
    if (call_.syntax == ArgumentSyntax::PlainJson) {
        return JsonRules::oneOf(values);
    }
    const Rule rule = rules().add();
    for (const OrderedJson* value : values) {
        rules().addChoice(rule, spelled(*value));
        if (const auto* text = value->get_ptr<const std::string*>();
            text != nullptr && call_.syntax != ArgumentSyntax::Gemma && value->dump() == '"' + *text + '"' &&
            text->find('\'') == std::string::npos) {
            rules().addChoice(rule, Phrase('\'' + *text + '\''));
        }
    }
    return rule;
}

Phrase ArgumentRules::spelled(const OrderedJson& value) {
    effort().spend();
    if (value.is_null() || value.is_boolean()) {
        return word(value.dump());
    }
    if (call_.syntax != ArgumentSyntax::Gemma || value.is_number()) {
        return literal(value);
    }
    if (value.is_string()) {
        return quote_ + Phrase(value.get<std::string>()) + quote_;
    }
    Phrase phrase = value.is_array() ? "[" : "{";
    for (auto item = value.begin(); item != value.end(); ++item) {
        const std::string key = value.is_object() ? item.key() + ':' : "";
        phrase += Phrase(item == value.begin() ? key : ',' + key) + spelled(*item);
    }
    return phrase + (value.is_array() ? "]" : "}");
}

Phrase ArgumentRules::endOfParameter() {
    return Phrase("\n") + parameterClosing;
}

Phrase ArgumentRules::stringParameter(const std::optional<Automaton>& texts) {
    return texts ? rawText(*texts, parameterClosing, endOfParameter()) : anyParameter_;
}

// The key, and all that comes before its value.
Phrase ArgumentRules::keyOf(const Member& member, std::span<const std::string> named, bool isOutermost) {
    const auto others = [&](Counts length) {
        return difference(withLength(anyText(), length, effort()), oneOfTexts(named), effort());
    };
    if (call_.syntax == ArgumentSyntax::PlainJson || (call_.syntax != ArgumentSyntax::Gemma && !isOutermost)) {
        const OrderedJson name(member.name.value_or(""));
        const Phrase key = member.name     ? oneOf(std::array{&name})
                           : named.empty() ? string(Counts())
                                           : string(others(Counts()));
        return key + ":" + space();
    }
    const Phrase key = member.name ? Phrase(*member.name) : rules().add(others({.least = 1}), {}, spellBareKey);
    switch (call_.syntax) {
    case ArgumentSyntax::Xml: return Phrase(parameterOpening) + key + afterParameterName;
    case ArgumentSyntax::Python: return key + "=";
    default: return key + ":" + space();
    }
}

// A state is the set of tracked keys that have been written. A larger object tracks only its required keys, so an
// optional one could come twice. If even those are too many, they come in order, and a state is their count.
Phrase ArgumentRules::object(std::vector<Member> members, bool isOutermost) {
    if (call_.sortsKeys) {
        std::ranges::sort(members, {}, &Member::name);
    }
    std::vector<std::string> named;
    for (const Member& member : members) {
        if (member.name) {
            named.push_back(*member.name);
        }
    }
    std::vector<Rule> tracked;
    std::size_t required = 0;  // as a set
    const Rule untracked = rules().add();
    for (const Member& member : members) {
        const Phrase whole = keyOf(member, named, isOutermost) + member.value;
        if (member.isRequired || (member.name && named.size() <= mostTrackedKeys)) {
            required |= member.isRequired && tracked.size() < mostTrackedKeys ? 1U << tracked.size() : 0U;
            tracked.push_back(rules().add({whole}));
        } else {
            rules().addChoice(untracked, whole);
        }
    }
    const bool isOrdered = tracked.size() > mostTrackedKeys;
    const auto mayClose = [&](std::size_t state) {
        return isOrdered ? state == tracked.size() : (state & required) == required;
    };
    const bool isXml = isOutermost && hasXmlParameters();
    const bool isPython = isOutermost && call_.syntax == ArgumentSyntax::Python;
    const Phrase closing = isXml ? functionClosing : isPython ? ")" : "}";

    std::vector<Rule> rests(isOrdered ? tracked.size() + 1 : 1U << tracked.size());
    std::ranges::generate(rests, [this] { return rules().add(); });
    const Rule first = mayClose(0) ? rules().add({closing}) : rules().add();
    for (std::size_t state = 0; state < rests.size(); ++state) {
        effort().spend(1 + tracked.size());
        const Rule next = rules().add({Phrase(untracked) + rests[state]});
        for (std::size_t key = 0; key < tracked.size(); ++key) {
            if (isOrdered ? key == state : (state >> key & 1U) == 0) {
                rules().addChoice(next, Phrase(tracked[key]) + rests[isOrdered ? state + 1 : state | 1U << key]);
            }
        }
        rules().addChoice(rests[state], (isXml ? Phrase() : Phrase(",")) + space() + next);
        if (mayClose(state)) {
            rules().addChoice(rests[state], Phrase(space()) + closing);
        }
        if (state == 0) {
            rules().addChoice(first, next);
        }
    }
    return (isXml ? Phrase() : Phrase(isPython ? "(" : "{")) + space() + first;
}

}  // namespace kvscope::grammar
