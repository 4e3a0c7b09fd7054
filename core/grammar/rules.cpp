#include "grammar/rules.h"

#include <algorithm>

namespace kvscope::grammar {
namespace {

// XGrammar cannot be stopped while it compiles a grammar, only left to it, and these keep that short.
constexpr std::size_t maxRules = 20'000;
constexpr std::size_t maxGrammarBytes = 1 << 20;
constexpr std::size_t maxRangesInRule = 500;

std::size_t indexOf(Rule rule) {
    return static_cast<std::size_t>(rule);
}

std::string escaped(char32_t code) {
    if ((code >= '0' && code <= '9') || (code >= 'A' && code <= 'Z') || (code >= 'a' && code <= 'z')) {
        return {static_cast<char>(code)};
    }
    const auto number = static_cast<unsigned>(code);
    return code <= 0xFFFF ? fmt::format("\\u{:04X}", number) : fmt::format("\\U{:08X}", number);
}

std::string listed(const std::vector<CharacterRange>& ranges) {
    std::string text;
    for (const auto [first, last] : ranges) {
        text += first == last ? escaped(first) : escaped(first) + "-" + escaped(last);
    }
    return text;
}

}  // namespace

Phrase::Phrase(std::string_view text) : ebnf_(" \"") {
    for (const char character : text) {
        const bool needsEscape = character == '"' || character == '\\' || (character >= 0 && character < ' ');
        ebnf_ += needsEscape ? escaped(static_cast<char32_t>(character)) : std::string(1, character);
    }
    ebnf_ += '"';
}

Phrase::Phrase(const CharacterSet& characters) : ebnf_(" [" + listed(characters.ranges()) + "]") {}

Phrase::Phrase(Rule rule) : ebnf_(fmt::format(" r{}", indexOf(rule))), uses_{rule} {}

Phrase Phrase::repeated(const CharacterSet& characters, Counts counts) {
    Phrase phrase;
    phrase.ebnf_ = fmt::format(" [^{}\\uD800-\\uDFFF]{{{},{}}}", listed((~characters).ranges()), counts.least,
                               counts.most == Counts::unlimited ? "" : std::to_string(counts.most));
    return phrase;
}

Phrase& Phrase::operator+=(const Phrase& other) {
    ebnf_ += other.ebnf_;
    uses_.insert(uses_.end(), other.uses_.begin(), other.uses_.end());
    return *this;
}

Rule Rules::add() {
    if (choices_.size() == maxRules) {
        throw Refusal("it is too large: its grammar has more than {} rules. Simplify it, or lower its counts.",
                      maxRules);
    }
    choices_.emplace_back();
    return static_cast<Rule>(choices_.size() - 1);
}

Rule Rules::add(std::initializer_list<Phrase> choices) {
    const Rule rule = add();
    for (const Phrase& choice : choices) {
        addChoice(rule, choice);
    }
    return rule;
}

void Rules::addChoice(Rule rule, Phrase phrase) {
    bytes_ += phrase.ebnf_.size();
    if (bytes_ > maxGrammarBytes) {
        throw Refusal("it is too large: its grammar has more than {} bytes. Simplify it, or lower its counts.",
                      maxGrammarBytes);
    }
    choices_[indexOf(rule)].push_back(std::move(phrase));
}

Rule Rules::add(const Automaton& texts, const Phrase& end, Spelling spell) {
    std::vector<Rule> rules(texts.states.size());
    std::ranges::generate(rules, [this] { return add(); });
    for (int state = 0; state < std::ssize(rules); ++state) {
        if (texts.states[state].edges.size() > maxRangesInRule) {
            throw Refusal("it is too large: it chooses among more than {} ranges of characters at once. Join some.",
                          maxRangesInRule);
        }
        if (texts.states[state].accepts) {
            addChoice(rules[state], end);
        }
        for (const auto& [target, characters] : texts.charactersByTarget(state)) {
            for (const Phrase& spelling : spell != nullptr ? spell(characters) : std::vector<Phrase>{characters}) {
                addChoice(rules[state], spelling + rules[target]);
            }
        }
    }
    return rules[0];
}

bool Rules::isSmall() const {
    return choices_.size() < maxRules / 4 && bytes_ < maxGrammarBytes / 4;
}

std::vector<bool> Rules::findFinishable() const {
    struct Choice {
        std::size_t rule = 0;
        std::size_t waitsFor = 0;
    };
    std::vector<Choice> choices;
    std::vector<std::vector<std::size_t>> users(choices_.size());
    std::vector<std::size_t> pending;
    for (std::size_t rule = 0; rule < choices_.size(); ++rule) {
        for (const Phrase& phrase : choices_[rule]) {
            for (const Rule used : phrase.uses_) {
                users[indexOf(used)].push_back(choices.size());
            }
            choices.push_back({rule, phrase.uses_.size()});
            if (phrase.uses_.empty()) {
                pending.push_back(rule);
            }
        }
    }
    std::vector<bool> isFinishable(choices_.size());
    while (!pending.empty()) {
        const std::size_t rule = pending.back();
        pending.pop_back();
        if (isFinishable[rule]) {
            continue;
        }
        isFinishable[rule] = true;
        for (const std::size_t user : users[rule]) {
            if (--choices[user].waitsFor == 0) {
                pending.push_back(choices[user].rule);
            }
        }
    }
    return isFinishable;
}

std::vector<Rule> Rules::chainOfFailure(Rule root) const {
    const std::vector<bool> isFinishable = findFinishable();
    if (isFinishable[indexOf(root)]) {
        return {};
    }
    std::vector<bool> isInChain(choices_.size());
    std::vector<Rule> chain{root};
    for (std::size_t rule = indexOf(root); !isInChain[rule] && !choices_[rule].empty(); rule = indexOf(chain.back())) {
        isInChain[rule] = true;
        const std::vector<Rule>& uses = choices_[rule].front().uses_;
        chain.push_back(*std::ranges::find_if(uses, [&](Rule used) { return !isFinishable[indexOf(used)]; }));
    }
    return chain;
}

std::string Rules::toEbnf(Rule root) const {
    const std::vector<bool> isFinishable = findFinishable();
    std::string text = "root ::=" + Phrase(root).ebnf_ + "\n";
    std::vector<bool> isWritten(choices_.size());
    std::vector<Rule> pending{root};
    while (!pending.empty()) {
        const std::size_t rule = indexOf(pending.back());
        pending.pop_back();
        if (isWritten[rule]) {
            continue;
        }
        isWritten[rule] = true;
        text += fmt::format("r{}", rule);
        std::string_view separator = " ::=";
        for (const Phrase& phrase : choices_[rule]) {
            if (std::ranges::all_of(phrase.uses_, [&](Rule used) { return isFinishable[indexOf(used)]; })) {
                text += std::exchange(separator, " |");
                text += phrase.ebnf_.empty() ? " \"\"" : phrase.ebnf_;
                pending.insert(pending.end(), phrase.uses_.begin(), phrase.uses_.end());
            }
        }
        text += '\n';
    }
    return text;
}

}  // namespace kvscope::grammar
