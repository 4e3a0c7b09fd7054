// The commands that act on one message, with the title, shortcut and icon of each.
#pragma once

#include "widgets/theme.h"

#include <QKeySequence>

#include <optional>

namespace kvscope {

enum class TurnCommand { Copy, Edit, Regenerate, Continue, PreviousBranch, NextBranch, CopyCode, Fold };

QString titleOf(TurnCommand command);
QKeySequence keyOf(TurnCommand command);
std::optional<TurnCommand> commandWithKey(QKeyCombination key);

// Returns a tooltip that says what the command does and names its shortcut.
QString tipOf(TurnCommand command);

// `isOn` means that the text has been copied, or that the thought is unfolded.
Glyph glyphOf(TurnCommand command, bool isOn);

}  // namespace kvscope
