// Sets of characters, and sets of texts as deterministic automata over characters.
#pragma once

#include "grammar/effort.h"

#include <limits>
#include <map>
#include <span>
#include <string_view>
#include <vector>

namespace kvscope::grammar {

struct CharacterRange {
    char32_t first = 0;
    char32_t last = 0;

    bool operator==(const CharacterRange&) const = default;
};

// Never holds a surrogate, which UTF-8 cannot write.
class CharacterSet {
public:
    CharacterSet() = default;
    explicit CharacterSet(std::vector<CharacterRange> ranges);
    CharacterSet(std::initializer_list<CharacterRange> ranges) : CharacterSet(std::vector(ranges)) {}
    static CharacterSet all();

    const std::vector<CharacterRange>& ranges() const { return ranges_; }  // sorted, and apart
    bool empty() const { return ranges_.empty(); }
    bool contains(char32_t code) const;

    bool operator==(const CharacterSet&) const = default;
    CharacterSet operator~() const;
    CharacterSet operator|(const CharacterSet& other) const;
    CharacterSet operator&(const CharacterSet& other) const { return ~(~*this | ~other); }

private:
    std::vector<CharacterRange> ranges_;
};

// Limits on a number of characters, items or properties.
struct Counts {
    static constexpr int unlimited = std::numeric_limits<int>::max();

    int least = 0;
    int most = unlimited;

    Counts operator&(const Counts& other) const { return {std::max(least, other.least), std::min(most, other.most)}; }
    bool empty() const { return least > most; }
    bool contains(std::size_t count) const {
        return std::cmp_less_equal(least, count) && std::cmp_less_equal(count, most);
    }
    auto operator<=>(const Counts&) const = default;
};

// State 0 is the start.
struct Automaton {
    struct Edge {
        CharacterRange range;
        int target = 0;
    };
    struct State {
        std::vector<Edge> edges;  // sorted, and apart
        bool accepts = false;
    };

    std::vector<State> states;

    std::optional<int> after(int state, char32_t code) const;
    bool accepts(std::string_view text) const;
    bool isEmpty() const { return !states[0].accepts && states[0].edges.empty(); }  // once trimmed
    std::map<int, CharacterSet> charactersByTarget(int state) const;
};

// Drops the states from which no text is accepted.
Automaton trimmed(const Automaton& automaton);

void requireRoomForState(std::size_t states);

// The automaton whose states are the keys that can be reached from `start`. `visit(key, addEdge)` calls
// `addEdge(range, nextKey)` in rising order of the ranges, and returns whether the key accepts.
template <typename Key, typename Visit>
Automaton explore(const Key& start, Effort& effort, const Visit& visit) {
    std::map<Key, int> numbers{{start, 0}};
    std::vector<const Key*> keys{&numbers.begin()->first};
    Automaton automaton;
    while (automaton.states.size() < keys.size()) {
        Automaton::State state;
        const auto addEdge = [&](CharacterRange range, const Key& next) {
            effort.spend(4);
            const auto [entry, isNew] = numbers.try_emplace(next, static_cast<int>(keys.size()));
            if (isNew) {
                requireRoomForState(keys.size());
                keys.push_back(&entry->first);
            }
            state.edges.push_back({range, entry->second});
        };
        state.accepts = visit(*keys[automaton.states.size()], addEdge);
        automaton.states.push_back(std::move(state));
    }
    return trimmed(automaton);
}

Automaton intersection(const Automaton& left, const Automaton& right, Effort& effort);
Automaton difference(const Automaton& left, const Automaton& right, Effort& effort);
Automaton withLength(const Automaton& automaton, Counts length, Effort& effort);
Automaton anyText();
Automaton oneOfTexts(std::span<const std::string> texts);

std::u32string charactersOf(std::string_view text);

}  // namespace kvscope::grammar
