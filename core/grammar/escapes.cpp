#include "grammar/escapes.h"

#include "grammar/regex.h"

#include <algorithm>

namespace kvscope::grammar {
namespace {

const Automaton& validEscapes() {
    static const Automaton escapes = [] {
        Effort effort({});
        return textsMatching(fmt::format(R"(\\(["\\/bfnrt]|u({1}{0}|[dD][0-7]){0}{0}|)"
                                         R"(u[dD][89abAB]{0}{0}\\u[dD][c-fC-F]{0}{0}))",
                                         "[0-9a-fA-F]", "[0-9a-cefA-CEF]"),
                             Anchoring::WholeText, effort);
    }();
    return escapes;
}

std::size_t indexOfEscape(char letter) {
    return std::ranges::find(shortEscapes, letter, &ShortEscape::letter) - shortEscapes.begin();
}

}  // namespace

CharacterSet standInsFor(const CharacterSet& characters) {
    std::vector<CharacterRange> ranges;
    for (std::size_t index = 0; index < standIns.size(); ++index) {
        if (index < shortEscapes.size() ? characters.contains(shortEscapes[index].character)
                                        : characters == CharacterSet::all()) {
            const auto code = static_cast<char32_t>(standIns[index]);
            ranges.push_back({code, code});
        }
    }
    return CharacterSet(std::move(ranges));
}

std::string_view FoldedText::nextStandIns() const {
    return unfinished.size() > 1 ? standIns.substr(indexOfEscape(unfinished[1]), 1) : standIns;
}

std::optional<FoldedText> foldEscapes(std::string_view bytes) {
    const Automaton& escapes = validEscapes();
    FoldedText folded;
    int state = 0;
    for (const char byte : bytes) {
        if (state == 0 && byte != '\\' && standIns.find(byte) == std::string_view::npos) {
            folded.text += byte;
            continue;
        }
        const std::optional<int> next = escapes.after(state, static_cast<unsigned char>(byte));
        if (!next) {
            return std::nullopt;
        }
        state = *next;
        folded.unfinished += byte;
        if (escapes.states[state].accepts) {
            folded.text += folded.nextStandIns();
            folded.unfinished.clear();
            state = 0;
        }
    }
    return folded;
}

}  // namespace kvscope::grammar
