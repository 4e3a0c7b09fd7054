#include "grammar/json_rules.h"

#include "grammar/escapes.h"

#include <nlohmann/json.hpp>

namespace kvscope::grammar {
namespace {

constexpr int maxIndentation = 40;
constexpr int maxUncountedLength = 8;  // up to here, each character gets a rule, and so a mask of its own

// XGrammar joins the common starts of a rule's choices only up to 100,000 bytes. Past that it follows each choice
// apart, and a single mask takes minutes.
constexpr std::size_t maxLiteralBytesInRule = 32'000;

constexpr char spaceMark = '\n';  // where white space may come in a literal, whose own line breaks are escaped

CharacterSet unescapedCharacters() {
    return ~CharacterSet{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}};
}

std::vector<Phrase> spellInString(const CharacterSet& characters) {
    std::vector<CharacterRange> letters;
    for (const auto [code, letter] : shortEscapes) {
        if (characters.contains(code)) {
            letters.push_back({static_cast<char32_t>(letter), static_cast<char32_t>(letter)});
        }
    }
    std::vector<Phrase> spellings;
    if (const CharacterSet plain = characters & unescapedCharacters(); !plain.empty()) {
        spellings.emplace_back(plain);
    }
    if (!letters.empty()) {
        spellings.push_back("\\" + Phrase(CharacterSet(letters)));
    }
    // Other control characters are written only where nothing else will do.
    if (spellings.empty()) {
        spellings.emplace_back(fmt::format("\\u{:04x}", static_cast<unsigned>(characters.ranges().front().first)));
    }
    return spellings;
}

// The characters and lengths of `texts`, if those are all that it limits.
std::optional<std::pair<CharacterSet, Counts>> asRepetition(const Automaton& texts) {
    const int last = static_cast<int>(texts.states.size()) - 1;
    const CharacterSet characters = texts.charactersByTarget(0)[1];
    int least = 0;
    for (int state = 0; state < last; ++state) {
        if (texts.charactersByTarget(state) != std::map<int, CharacterSet>{{state + 1, characters}} ||
            (!texts.states[state].accepts && state != least++)) {
            return std::nullopt;
        }
    }
    return texts.states[last].edges.empty() ? std::optional(std::pair(characters, Counts{least, last})) : std::nullopt;
}

Phrase countedString(const CharacterSet& characters, Counts length) {
    return "\"" + Phrase::repeated((characters & unescapedCharacters()) | standInsFor(characters), length) + "\"";
}

std::string markedLiteral(const OrderedJson& value, Effort& effort) {
    effort.spend();
    if (value.is_primitive() || value.empty()) {
        return value.dump();
    }
    std::string text = value.is_array() ? "[" : "{";
    for (auto item = value.begin(); item != value.end(); ++item) {
        text.append(item == value.begin() ? "" : ",").push_back(spaceMark);
        if (value.is_object()) {
            text += OrderedJson(item.key()).dump() + ':' + spaceMark;
        }
        text += markedLiteral(*item, effort);
    }
    return text + spaceMark + (value.is_array() ? ']' : '}');
}

Rule addSpace(Rules& rules) {
    Rule indentation = rules.add({Phrase()});
    for (int count = 0; count < maxIndentation; ++count) {
        indentation = rules.add({Phrase(), Phrase(CharacterSet{{'\t', '\t'}, {' ', ' '}}) + indentation});
    }
    return rules.add({Phrase(), " ", Phrase("\n") + indentation});
}

// A surrogate comes only in a pair.
Rule addEscape(Rules& rules) {
    const Phrase hex = CharacterSet{{'0', '9'}, {'A', 'F'}, {'a', 'f'}};
    const Phrase d = CharacterSet{{'D', 'D'}, {'d', 'd'}};
    const Phrase notD = CharacterSet{{'0', '9'}, {'A', 'C'}, {'E', 'F'}, {'a', 'c'}, {'e', 'f'}};
    const Phrase high = d + CharacterSet{{'8', '9'}, {'A', 'B'}, {'a', 'b'}} + hex + hex;
    const Phrase low = d + CharacterSet{{'C', 'F'}, {'c', 'f'}} + hex + hex;
    return rules.add({"\"", "\\", "/", "b", "f", "n", "r", "t", "u" + notD + hex + hex + hex,
                      "u" + d + CharacterSet{{'0', '7'}} + hex + hex, "u" + high + "\\u" + low});
}

}  // namespace

JsonRules::JsonRules(Rules& rules, Effort& effort)
    : rules_(rules), effort_(effort), space_(addSpace(rules)), escape_(addEscape(rules)) {
    for (int least = 0; least <= maxUncountedLength; ++least) {
        const Rule rule = restOfString_.emplace_back(least == 0 ? rules.add({"\""}) : rules.add());
        const Rule next = restOfString_[std::max(least - 1, 0)];
        rules.addChoice(rule, Phrase(unescapedCharacters()) + next);
        rules.addChoice(rule, Phrase("\\") + escape_ + next);
    }
}

Phrase JsonRules::string(Counts length) {
    if (length.empty()) {
        return rules_.add();
    }
    if (length.most == Counts::unlimited && length.least <= maxUncountedLength) {
        return Phrase("\"") + restOfString_[length.least];
    }
    return length.most == 0 ? "\"\"" : countedString(CharacterSet::all(), length);
}

Phrase JsonRules::string(const Automaton& texts) {
    effort_.spend(texts.states.size());
    if (const auto repetition = asRepetition(texts); repetition && repetition->second.most > maxUncountedLength) {
        if (!(repetition->first & unescapedCharacters()).empty()) {
            return countedString(repetition->first, repetition->second);
        }
    }
    return uncountedString(texts);
}

Phrase JsonRules::uncountedString(const Automaton& texts) {
    return Phrase("\"") + rules_.add(texts, "\"", spellInString);
}

void JsonRules::forgetRulesFrom(std::size_t count) {
    std::erase_if(numbers_, [count](const auto& entry) { return static_cast<std::size_t>(entry.second) >= count; });
}

Rule JsonRules::number(const NumberLimits& limits, bool allowsFraction) {
    const auto known = numbers_.find({limits, allowsFraction});
    if (known != numbers_.end()) {
        return known->second;
    }
    return numbers_[{limits, allowsFraction}] = rules_.add(numeralsWithin(limits, allowsFraction, effort_));
}

Phrase JsonRules::literal(const OrderedJson& value) {
    return phraseOf(markedLiteral(value, effort_));
}

Phrase JsonRules::oneOf(std::span<const OrderedJson* const> values) {
    std::vector<std::string> literals;
    for (const OrderedJson* value : values) {
        effort_.spend(literals.emplace_back(markedLiteral(*value, effort_)).size() / 4);
    }
    std::ranges::sort(literals);
    literals.erase(std::unique(literals.begin(), literals.end()), literals.end());
    return endsOf(literals, 0);
}

// The sorted `literals` have their first `offset` bytes in common. Too many for one rule are halved.
Phrase JsonRules::endsOf(std::span<const std::string> literals, std::size_t offset) {
    std::size_t bytes = 0;
    for (const std::string& text : literals) {
        bytes += text.size() - offset;
    }
    if (bytes <= maxLiteralBytesInRule || literals.size() == 1) {
        const Rule rule = rules_.add();
        for (const std::string_view text : literals) {
            rules_.addChoice(rule, phraseOf(text.substr(offset)));
        }
        return rule;
    }
    const std::string& last = literals.back();
    std::size_t shared = std::ranges::mismatch(literals.front(), last).in2 - last.begin();
    while ((last[shared] & 0xC0) == 0x80) {  // back to the start of a character
        --shared;
    }
    const std::size_t half = literals.size() / 2;
    return phraseOf(std::string_view(last).substr(offset, shared - offset)) +
           rules_.add({endsOf(literals.first(half), shared), endsOf(literals.subspan(half), shared)});
}

Phrase JsonRules::phraseOf(std::string_view marked) const {
    Phrase phrase;
    while (!marked.empty()) {
        const std::string_view run = marked.substr(0, marked.find(spaceMark));
        phrase += run.empty() ? Phrase(space_) : Phrase(run);
        marked.remove_prefix(std::max<std::size_t>(run.size(), 1));
    }
    return phrase;
}

}  // namespace kvscope::grammar
