// Goes from selected text back to what was written, with its Markdown.
#pragma once

#include "chat/turn_layout.h"

namespace kvscope {

// The turn's own text between two positions, with the markup that belongs to it. Notices and faults come as they are
// shown, and so does code that is selected alone.
QString sourceOfSelection(const Turn& turn, bool isUnfolded, TextPosition begin, TextPosition end);

}  // namespace kvscope
