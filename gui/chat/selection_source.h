// Maps text that is selected in the chat back to its Markdown source.
#pragma once

#include "chat/turn_layout.h"

namespace kvscope {

// Returns the turn's source text between two positions, including its markup. Notices and faults are returned as they
// are displayed, and so is a selection that contains only code.
QString sourceOfSelection(const Turn& turn, bool isUnfolded, TextPosition begin, TextPosition end);

}  // namespace kvscope
