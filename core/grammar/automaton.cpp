#include "grammar/automaton.h"

#include "utf8.h"

#include <algorithm>

namespace kvscope::grammar {
namespace {

constexpr char32_t lastCharacter = 0x10FFFF;
constexpr CharacterRange surrogates{0xD800, 0xDFFF};
constexpr std::size_t maxStates = 20'000;
constexpr int noState = -1;

// Runs both automata side by side. `right` may have rejected the text already, and is then in `noState`.
Automaton product(const Automaton& left, const Automaton& right, bool rightAccepts, Effort& effort) {
    const Automaton::State rejected;
    return explore(std::pair(0, 0), effort, [&](std::pair<int, int> key, const auto& addEdge) {
        const Automaton::State& leftState = left.states[key.first];
        const Automaton::State& rightState = key.second == noState ? rejected : right.states[key.second];
        effort.spend(leftState.edges.size() + rightState.edges.size());
        auto other = rightState.edges.begin();
        for (const auto& [range, target] : leftState.edges) {
            for (char32_t first = range.first; first <= range.last;) {
                while (other != rightState.edges.end() && other->range.last < first) {
                    ++other;
                }
                const bool isPastAll = other == rightState.edges.end();
                const bool isShared = !isPastAll && other->range.first <= first;
                const char32_t last =
                    isPastAll ? range.last
                              : std::min<char32_t>(range.last, isShared ? other->range.last : other->range.first - 1);
                if (isShared || !rightAccepts) {
                    addEdge({first, last}, {target, isShared ? other->target : noState});
                }
                first = last + 1;
            }
        }
        return leftState.accepts && rightState.accepts == rightAccepts;
    });
}

}  // namespace

CharacterSet::CharacterSet(std::vector<CharacterRange> ranges) {
    const auto append = [&](char32_t first, char32_t last) {
        if (first > last) {
            return;
        }
        if (!ranges_.empty() && first <= ranges_.back().last + 1) {
            ranges_.back().last = std::max(ranges_.back().last, last);
        } else {
            ranges_.push_back({first, last});
        }
    };
    std::ranges::sort(ranges, {}, &CharacterRange::first);
    for (const auto [first, last] : ranges) {
        append(first, std::min<char32_t>(last, surrogates.first - 1));
    }
    for (const auto [first, last] : ranges) {
        append(std::max<char32_t>(first, surrogates.last + 1), last);
    }
}

CharacterSet CharacterSet::all() {
    return ~CharacterSet();
}

bool CharacterSet::contains(char32_t code) const {
    const auto range = std::ranges::lower_bound(ranges_, code, {}, &CharacterRange::last);
    return range != ranges_.end() && range->first <= code;
}

CharacterSet CharacterSet::operator~() const {
    std::vector<CharacterRange> gaps;
    char32_t next = 0;
    for (const auto [first, last] : ranges_) {
        if (first > next) {
            gaps.push_back({next, first - 1});
        }
        next = last + 1;
    }
    gaps.push_back({next, lastCharacter});
    return CharacterSet(std::move(gaps));
}

CharacterSet CharacterSet::operator|(const CharacterSet& other) const {
    std::vector<CharacterRange> both = ranges_;
    both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
    return CharacterSet(std::move(both));
}

std::optional<int> Automaton::after(int state, char32_t code) const {
    const std::vector<Edge>& edges = states[state].edges;
    const auto edge = std::ranges::lower_bound(edges, code, {}, [](const Edge& each) { return each.range.last; });
    return edge == edges.end() || edge->range.first > code ? std::nullopt : std::optional(edge->target);
}

bool Automaton::accepts(std::string_view text) const {
    int state = 0;
    for (const char32_t code : charactersOf(text)) {
        const std::optional<int> next = after(state, code);
        if (!next) {
            return false;
        }
        state = *next;
    }
    return states[state].accepts;
}

std::map<int, CharacterSet> Automaton::charactersByTarget(int state) const {
    std::map<int, std::vector<CharacterRange>> ranges;
    for (const Edge& edge : states[state].edges) {
        ranges[edge.target].push_back(edge.range);
    }
    std::map<int, CharacterSet> sets;
    for (auto& [target, list] : ranges) {
        sets.emplace(target, std::move(list));
    }
    return sets;
}

Automaton trimmed(const Automaton& automaton) {
    const int count = static_cast<int>(automaton.states.size());
    std::vector<std::vector<int>> sources(count);
    std::vector<int> pending;
    for (int state = 0; state < count; ++state) {
        for (const Automaton::Edge& edge : automaton.states[state].edges) {
            sources[edge.target].push_back(state);
        }
        if (automaton.states[state].accepts) {
            pending.push_back(state);
        }
    }
    std::vector<bool> isLive(count);
    while (!pending.empty()) {
        const int state = pending.back();
        pending.pop_back();
        if (!isLive[state]) {
            isLive[state] = true;
            pending.insert(pending.end(), sources[state].begin(), sources[state].end());
        }
    }

    std::vector<int> numbers(count);
    Automaton result;
    for (int state = 0; state < count; ++state) {
        if (isLive[state] || state == 0) {
            numbers[state] = static_cast<int>(result.states.size());
            result.states.push_back(automaton.states[state]);
        }
    }
    for (Automaton::State& state : result.states) {
        std::erase_if(state.edges, [&](const Automaton::Edge& edge) { return !isLive[edge.target]; });
        for (Automaton::Edge& edge : state.edges) {
            edge.target = numbers[edge.target];
        }
    }
    return result;
}

void requireRoomForState(std::size_t states) {
    if (states >= maxStates) {
        throw Refusal("it is too large: following it takes more than {} states. Lower its counts, or simplify it.",
                      maxStates);
    }
}

Automaton intersection(const Automaton& left, const Automaton& right, Effort& effort) {
    return product(left, right, true, effort);
}

Automaton difference(const Automaton& left, const Automaton& right, Effort& effort) {
    return product(left, right, false, effort);
}

Automaton withLength(const Automaton& automaton, Counts length, Effort& effort) {
    return explore(std::pair(0, 0), effort, [&](std::pair<int, int> key, const auto& addEdge) {
        const auto [state, count] = key;
        const int next = length.most == Counts::unlimited ? std::min(count + 1, length.least) : count + 1;
        if (count < length.most) {
            for (const auto& [range, target] : automaton.states[state].edges) {
                addEdge(range, {target, next});
            }
        }
        return automaton.states[state].accepts && count >= length.least;
    });
}

Automaton anyText() {
    Automaton::State state{.accepts = true};
    const CharacterSet all = CharacterSet::all();
    for (const CharacterRange range : all.ranges()) {
        state.edges.push_back({range, 0});
    }
    return {{state}};
}

Automaton oneOfTexts(std::span<const std::string> texts) {
    std::vector<std::string_view> sorted(texts.begin(), texts.end());
    std::ranges::sort(sorted);  // so that each state's edges come in order
    Automaton trie{{{}}};
    for (const std::string_view text : sorted) {
        int state = 0;
        for (const char32_t code : charactersOf(text)) {
            if (trie.states[state].edges.empty() || trie.states[state].edges.back().range.first != code) {
                requireRoomForState(trie.states.size());
                trie.states[state].edges.push_back({{code, code}, static_cast<int>(trie.states.size())});
                trie.states.emplace_back();
            }
            state = trie.states[state].edges.back().target;
        }
        trie.states[state].accepts = true;
    }
    return trie;
}

std::u32string charactersOf(std::string_view text) {
    std::u32string characters;
    for (std::size_t offset = 0; offset < text.size(); offset = nextCharacter(text, offset)) {
        characters.push_back(codePointAt(text, offset));
    }
    return characters;
}

}  // namespace kvscope::grammar
