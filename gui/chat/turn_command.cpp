#include "chat/turn_command.h"

#include "widgets/theme.h"

#include <QPainter>

#include <array>

namespace kvscope {
namespace {

struct CommandWords {
    const char* title;
    const char* purpose;
    QKeyCombination key;
};

// In the order of TurnCommand.
constexpr std::array<CommandWords, 8> commandWords{{
    {"Copy message", "Copy the message as it was written", Qt::CTRL | Qt::Key_C},
    {"Edit", "Edit the message. The old one stays as another branch", Qt::Key_F2},
    {"Regenerate", "Answer again, in a new branch", Qt::CTRL | Qt::Key_R},
    {"Continue", "Let the model go on with this answer", Qt::CTRL | Qt::Key_Return},
    {"Previous branch", "Show the previous version, with what followed it", Qt::CTRL | Qt::Key_Left},
    {"Next branch", "Show the next version, with what followed it", Qt::CTRL | Qt::Key_Right},
    {"Copy code", "Copy the code", Qt::CTRL | Qt::SHIFT | Qt::Key_C},
    {"Show or hide the thought", "Show or hide what the model thought before it replied", Qt::Key_Space},
}};

const CommandWords& wordsOf(TurnCommand command) {
    return commandWords.at(static_cast<std::size_t>(command));
}

// On the grid of 16 by 16 that the theme's glyphs have.
void strokeOwnGlyph(QPainter& painter, const QRect& square, bool isEnabled, const QList<QPolygonF>& lines) {
    painter.save();
    painter.translate(square.topLeft());
    painter.scale(square.width() / 16.0, square.height() / 16.0);
    painter.setPen(QPen(isEnabled ? theme().muted : theme().border, 1.5, Qt::SolidLine, Qt::RoundCap, Qt::RoundJoin));
    for (const QPolygonF& line : lines) {
        painter.drawPolyline(line);
    }
    painter.restore();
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

void paintCommandIcon(QPainter& painter, const QRectF& area, TurnCommand command, CommandLook look) {
    QRect square(0, 0, 14, 14);
    square.moveTopLeft((area.topLeft() + QPointF(area.height() / 2 - 7, area.height() / 2 - 7)).toPoint());
    const auto draw = [&](Glyph glyph) {
        glyphIcon(glyph).paint(&painter, square, Qt::AlignCenter, look.isEnabled ? QIcon::Normal : QIcon::Disabled);
    };
    using Points = QList<QPointF>;
    switch (command) {
    case TurnCommand::Copy:
    case TurnCommand::CopyCode: draw(look.isOn ? Glyph::Check : Glyph::Copy); break;
    case TurnCommand::Regenerate: draw(Glyph::Regenerate); break;
    case TurnCommand::PreviousBranch: draw(Glyph::Previous); break;
    case TurnCommand::NextBranch: draw(Glyph::Next); break;
    case TurnCommand::Edit:
        strokeOwnGlyph(painter, square, look.isEnabled,
                       {Points{{2.5, 13.5}, {3.2, 10.2}, {11, 2.4}, {13.6, 5}, {5.8, 12.8}, {2.5, 13.5}},
                        Points{{9.2, 4.2}, {11.8, 6.8}}});
        break;
    case TurnCommand::Continue:
        strokeOwnGlyph(painter, square, look.isEnabled,
                       {Points{{2.5, 3.5}, {2.5, 12.5}}, Points{{6, 3.5}, {13.5, 8}, {6, 12.5}, {6, 3.5}}});
        break;
    case TurnCommand::Fold:
        look.isOn ? strokeOwnGlyph(painter, square, true, {QPolygonF(Points{{4, 6}, {8, 10}, {12, 6}})})
                  : draw(Glyph::Next);
        break;
    }
}

}  // namespace kvscope
