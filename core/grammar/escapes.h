// Lets the grammar count an escape in a JSON string as one character.
//
// XGrammar counts quickly only in a run of one class of characters. So the class of a counted string holds a stand-in
// for each escape, which is a control character that no JSON text has, and the matcher swaps escapes for stand-ins.
#pragma once

#include "grammar/automaton.h"

#include <array>

namespace kvscope::grammar {

struct ShortEscape {
    char32_t character = 0;
    char letter = 0;  // after the backslash
};

inline constexpr std::array<ShortEscape, 7> shortEscapes{
    {{'"', '"'}, {'\\', '\\'}, {'\b', 'b'}, {'\f', 'f'}, {'\n', 'n'}, {'\r', 'r'}, {'\t', 't'}}};

// One for each short escape, and a last one that \/ and \uXXXX share.
inline constexpr std::string_view standIns = "\1\2\3\4\5\6\7\10";

// For the escapes that surely write one of `characters`.
CharacterSet standInsFor(const CharacterSet& characters);

struct FoldedText {
    std::string text;        // with a stand-in for each whole escape
    std::string unfinished;  // the start of an escape, at the end

    // The stand-ins that `unfinished` may yet come to.
    std::string_view nextStandIns() const;
};

// Empty if `bytes` has an invalid escape, or a stand-in of its own. A surrogate pair is one escape.
std::optional<FoldedText> foldEscapes(std::string_view bytes);

}  // namespace kvscope::grammar
