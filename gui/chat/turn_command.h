// What can be done with one message: each command's words, key and icon.
#pragma once

#include "widgets/theme.h"

#include <QKeySequence>

#include <optional>

namespace kvscope {

enum class TurnCommand { Copy, Edit, Regenerate, Continue, PreviousBranch, NextBranch, CopyCode, Fold };

QString titleOf(TurnCommand command);
QKeySequence keyOf(TurnCommand command);
std::optional<TurnCommand> commandWithKey(QKeyCombination key);

// What it does, and its key.
QString tipOf(TurnCommand command);

// `isOn` means that the text has been copied, or that the thought is unfolded.
Glyph glyphOf(TurnCommand command, bool isOn);

}  // namespace kvscope
