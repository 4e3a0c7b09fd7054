// The window's look: its light and dark colours, style sheet, fonts and line icons.
#pragma once

#include <QColor>
#include <QFont>
#include <QIcon>

#include <optional>

namespace kvscope {

enum class ThemeChoice { System, Light, Dark };

struct Theme {
    QColor window;   // bars and panels
    QColor surface;  // the chat and text fields
    QColor raised;   // bubbles, code, empty tracks
    QColor border;
    QColor text;
    QColor muted;
    QColor accent;
    QColor textSelection;
    QColor tokenHighlight;
    QColor success;
    QColor warning;
    QColor danger;

    // `reused`, `prompt` and `generated` differ in lightness as well as hue. A checkpoint is drawn with its own shape.
    QColor reused;
    QColor prompt;
    QColor generated;
    QColor checkpoint;
};

// The colours in use.
const Theme& theme();

// Styles the whole application. Widgets are notified through QEvent::StyleChange.
void applyTheme(ThemeChoice choice);
ThemeChoice themeChoice();

// Sets whether ThemeChoice::System means dark. If `wantsDark` is empty, the platform's palette decides.
void followDesktop(std::optional<bool> wantsDark);

// Blends `color` over `background` with an opacity of `share` (0 to 1).
QColor blend(const QColor& color, const QColor& background, float share);

QFont scaledFont(QFont font, double factor);
QFont boldFont(QFont font);
QFont codeFont(const QFont& beside);

enum class Glyph {
    Plus,
    Sliders,
    More,
    Regenerate,
    Edit,
    Continue,
    Copy,
    Check,
    Close,
    Previous,
    Next,
    Down,
    Warning,
    Computer,
    Star,
    Search,
    Download,
    Folder,
    Key,
    Blocked
};

// A line icon, sharp at any scale, in the colours of whichever theme is in use when it is drawn.
QIcon glyphIcon(Glyph glyph);

QIcon applicationIcon();

}  // namespace kvscope
