#include "chat/turn_command.h"

#include <algorithm>
#include <array>

namespace kvscope {
namespace {

struct CommandWords {
    const char* title;
    const char* purpose;
    QKeyCombination key;
    Glyph glyph;
};

// In the order of TurnCommand.
constexpr std::array<CommandWords, 8> commandWords{{
    {"Copy message", "Copy the message as it was written", Qt::CTRL | Qt::Key_C, Glyph::Copy},
    {"Edit", "Edit the message. The old one stays as another branch", Qt::Key_F2, Glyph::Edit},
    {"Regenerate", "Answer again, in a new branch", Qt::CTRL | Qt::Key_R, Glyph::Regenerate},
    {"Continue", "Let a local model go on with this answer", Qt::CTRL | Qt::Key_Return, Glyph::Continue},
    {"Previous branch", "Show the previous version, with what followed it", Qt::CTRL | Qt::Key_Left, Glyph::Previous},
    {"Next branch", "Show the next version, with what followed it", Qt::CTRL | Qt::Key_Right, Glyph::Next},
    {"Copy code", "Copy the code", Qt::CTRL | Qt::SHIFT | Qt::Key_C, Glyph::Copy},
    {"Show or hide the thought", "Show or hide what the model thought before it replied", Qt::Key_Space, Glyph::Next},
}};

const CommandWords& wordsOf(TurnCommand command) {
    return commandWords.at(static_cast<std::size_t>(command));
}

}  // namespace

QString titleOf(TurnCommand command) {
    return wordsOf(command).title;
}

QKeySequence keyOf(TurnCommand command) {
    return {wordsOf(command).key};
}

std::optional<TurnCommand> commandWithKey(QKeyCombination key) {
    const auto* const found = std::ranges::find(commandWords, key, &CommandWords::key);
    if (found == commandWords.end()) {
        return std::nullopt;
    }
    return static_cast<TurnCommand>(found - commandWords.begin());
}

QString tipOf(TurnCommand command) {
    return QString("%1 (%2)").arg(wordsOf(command).purpose, keyOf(command).toString(QKeySequence::NativeText));
}

Glyph glyphOf(TurnCommand command, bool isOn) {
    const Glyph whenOn = command == TurnCommand::Fold ? Glyph::Down : Glyph::Check;
    return isOn ? whenOn : wordsOf(command).glyph;
}

}  // namespace kvscope
