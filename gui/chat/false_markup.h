// Finds the characters of an answer that CommonMark would swallow as markup, though their writer meant them as text.
#pragma once

#include <string>
#include <string_view>

namespace kvscope {

// Returns `source` with each such byte replaced by punctuation that means nothing in Markdown. The length stays the
// same, so a parser can read the result while the text is taken from `source`, at the same offsets. It follows that
// replacing a byte inside a block of code does no harm. docs/window.md lists the rules.
std::string maskFalseMarkup(std::string_view source);

}  // namespace kvscope
