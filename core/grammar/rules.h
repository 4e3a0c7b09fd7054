// A context-free grammar under construction, and its text in XGrammar's EBNF.
#pragma once

#include "grammar/automaton.h"

namespace kvscope::grammar {

enum class Rule : int {};

// A sequence of texts, characters and rules.
class Phrase {
public:
    Phrase() = default;
    Phrase(std::string_view text);
    Phrase(const char* text) : Phrase(std::string_view(text)) {}
    Phrase(const CharacterSet& characters);
    Phrase(Rule rule);

    // XGrammar counts these itself, with one mask for all counts, if a text that starts with none of them follows.
    static Phrase repeated(const CharacterSet& characters, Counts counts);

    Phrase& operator+=(const Phrase& other);

private:
    friend class Rules;

    std::string ebnf_;
    std::vector<Rule> uses_;
};

inline Phrase operator+(Phrase left, const Phrase& right) {
    left += right;
    return left;
}

class Rules {
public:
    // A rule that matches nothing so far.
    Rule add();
    Rule add(std::initializer_list<Phrase> choices);
    void addChoice(Rule rule, Phrase phrase);

    // One rule for each state. `spell` gives the ways to write one of some characters, and `end` follows the text.
    using Spelling = std::vector<Phrase> (*)(const CharacterSet&);
    Rule add(const Automaton& texts, const Phrase& end = {}, Spelling spell = nullptr);

    struct Size {
        std::size_t rules = 0;
        std::size_t bytes = 0;
    };

    // Rolling back drops the rules that were added since it had that size. No older rule may have got a choice since.
    Size size() const { return {choices_.size(), bytes_}; }
    void rollBack(Size size) {
        choices_.resize(size.rules);
        bytes_ = size.bytes;
    }

    // Whether it is far enough from its limits to take rules that it could do without.
    bool isSmall() const;

    // If `root` matches no text: a chain of rules that match none, from it down to a cause. In a cycle, the chain ends
    // with the first rule that comes twice.
    std::vector<Rule> chainOfFailure(Rule root) const;

    // Leaves out every choice that could not be finished, so that an answer never runs into a dead end.
    std::string toEbnf(Rule root) const;

private:
    std::vector<bool> findFinishable() const;

    std::vector<std::vector<Phrase>> choices_;  // by rule
    std::size_t bytes_ = 0;
};

}  // namespace kvscope::grammar
