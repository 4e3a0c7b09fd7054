#include "widgets/theme.h"

#include <QApplication>
#include <QFile>
#include <QFontDatabase>
#include <QIconEngine>
#include <QPainter>
#include <QPainterPath>
#include <QPalette>

namespace kvscope {
namespace {

constexpr Theme lightTheme{
    .window = {0xf5, 0xf6, 0xf8},
    .surface = {0xff, 0xff, 0xff},
    .raised = {0xea, 0xec, 0xf1},
    .border = {0xd8, 0xdc, 0xe3},
    .text = {0x1c, 0x21, 0x2b},
    .muted = {0x60, 0x69, 0x79},
    .accent = {0x2f, 0x63, 0xd8},
    .textSelection = {0xc4, 0xd8, 0xfc},
    .tokenHighlight = {0xff, 0xd7, 0x77},
    .success = {0x1a, 0x7a, 0x48},
    .warning = {0xc2, 0x7c, 0x00},
    .danger = {0xc8, 0x37, 0x2d},
    .reused = {0x1f, 0x5f, 0xa6},
    .prompt = {0x62, 0xb8, 0xea},
    .generated = {0xe6, 0x9f, 0x00},
    .checkpoint = {0xb4, 0x55, 0x8c},
};

constexpr Theme darkTheme{
    .window = {0x16, 0x18, 0x1d},
    .surface = {0x1d, 0x20, 0x27},
    .raised = {0x29, 0x2d, 0x37},
    .border = {0x35, 0x3a, 0x46},
    .text = {0xe4, 0xe7, 0xed},
    .muted = {0x98, 0xa1, 0xb1},
    .accent = {0x42, 0x73, 0xe3},
    .textSelection = {0x2f, 0x4a, 0x82},
    .tokenHighlight = {0x80, 0x5a, 0x08},
    .success = {0x5f, 0xc9, 0x8e},
    .warning = {0xe6, 0xa9, 0x3a},
    .danger = {0xf2, 0x75, 0x6b},
    .reused = {0x2d, 0x69, 0xb3},
    .prompt = {0x74, 0xc3, 0xf0},
    .generated = {0xe9, 0xa5, 0x1c},
    .checkpoint = {0xcc, 0x79, 0xa7},
};

bool isDark(const QPalette& palette) {
    return palette.color(QPalette::Window).lightness() < palette.color(QPalette::WindowText).lightness();
}

// These are the names of properties on the QApplication object.
constexpr const char* darkDesktopKey = "desktopIsDark";
constexpr const char* themeChoiceKey = "themeChoice";

// The application's palette hides the platform's, so it is removed for a moment.
bool platformIsDark() {
    const QPalette ours = QApplication::palette();
    QApplication::setPalette(QPalette());
    const bool dark = isDark(QApplication::palette());
    QApplication::setPalette(ours);
    return dark;
}

QPalette paletteOf(const Theme& colors) {
    QPalette palette(colors.raised, colors.window);
    for (const auto role : {QPalette::WindowText, QPalette::Text, QPalette::ButtonText, QPalette::ToolTipText}) {
        palette.setColor(role, colors.text);
        palette.setColor(QPalette::Disabled, role, blend(colors.muted, colors.window, 0.6F));
    }
    palette.setColor(QPalette::Base, colors.surface);
    palette.setColor(QPalette::AlternateBase, colors.window);
    palette.setColor(QPalette::ToolTipBase, colors.surface);
    palette.setColor(QPalette::PlaceholderText, colors.muted);
    palette.setColor(QPalette::Highlight, colors.textSelection);
    palette.setColor(QPalette::HighlightedText, colors.text);
    return palette;
}

QString styleSheetOf(const Theme& colors) {
    QFile file(":/kvscope.qss");
    QString sheet = file.open(QIODevice::ReadOnly) ? QString::fromUtf8(file.readAll()) : QString();
    const std::initializer_list<std::pair<const char*, QColor>> names = {
        {"@window", colors.window},
        {"@surface", colors.surface},
        {"@raised", colors.raised},
        {"@border", colors.border},
        {"@text", colors.text},
        {"@muted", colors.muted},
        {"@faint", blend(colors.muted, colors.window, 0.55F)},
        {"@accent", colors.accent},
        {"@hoverAccent", colors.accent.lighter(115)},
        {"@paleAccent", blend(colors.accent, colors.surface, 0.09F)},
        {"@success", colors.success},
        {"@paleSuccess", blend(colors.success, colors.surface, 0.1F)},
        {"@warning", colors.warning},
        {"@paleWarning", blend(colors.warning, colors.surface, 0.14F)},
        {"@danger", colors.danger},
        {"@paleDanger", blend(colors.danger, colors.surface, 0.12F)},
    };
    for (const auto& [name, color] : names) {
        sheet.replace(QLatin1String(name), color.name());
    }
    return sheet;
}

// Outlines are drawn on a grid of 16 by 16.
QPainterPath outlineOf(Glyph glyph) {
    QPainterPath path;
    const auto stroke = [&path](const QList<QPointF>& points) { path.addPolygon(points); };
    switch (glyph) {
    case Glyph::Plus:
        stroke({{8, 3}, {8, 13}});
        stroke({{3, 8}, {13, 8}});
        break;
    case Glyph::Sliders:
        for (const QPointF knob : {QPointF(10.5, 4.5), QPointF(5.5, 11.5)}) {
            stroke({{2, knob.y()}, {knob.x() - 2, knob.y()}});
            stroke({{knob.x() + 2, knob.y()}, {14, knob.y()}});
            path.addEllipse(knob, 2, 2);
        }
        break;
    case Glyph::More:
        for (const double x : {3.0, 8.0, 13.0}) {
            path.addEllipse(QPointF(x, 8), 0.7, 0.7);
        }
        break;
    case Glyph::Regenerate:
        path.arcMoveTo(3, 3, 10, 10, -15);
        path.arcTo(3, 3, 10, 10, -15, -315);
        stroke({{13, 2.5}, {13, 6}, {9.5, 6}});
        break;
    case Glyph::Edit:
        stroke({{2.5, 13.5}, {3.2, 10.2}, {11, 2.4}, {13.6, 5}, {5.8, 12.8}, {2.5, 13.5}});
        stroke({{9.2, 4.2}, {11.8, 6.8}});
        break;
    case Glyph::Continue:
        stroke({{2.5, 3.5}, {2.5, 12.5}});
        stroke({{6, 3.5}, {13.5, 8}, {6, 12.5}, {6, 3.5}});
        break;
    case Glyph::Copy:
        path.addRoundedRect(5.5, 5.5, 8, 8, 1.5, 1.5);
        stroke({{2.5, 10.5}, {2.5, 2.5}, {10.5, 2.5}});
        break;
    case Glyph::Check: stroke({{3, 8.5}, {6.5, 12}, {13, 4.5}}); break;
    case Glyph::Close:
        stroke({{4.5, 4.5}, {11.5, 11.5}});
        stroke({{11.5, 4.5}, {4.5, 11.5}});
        break;
    case Glyph::Previous: stroke({{10, 4}, {6, 8}, {10, 12}}); break;
    case Glyph::Next: stroke({{6, 4}, {10, 8}, {6, 12}}); break;
    case Glyph::Down: stroke({{4, 6}, {8, 10}, {12, 6}}); break;
    case Glyph::Warning:
        stroke({{8, 2}, {14.5, 13.5}, {1.5, 13.5}, {8, 2}});
        stroke({{8, 6.5}, {8, 9}});
        stroke({{8, 11.2}, {8, 11.3}});
        break;
    case Glyph::Computer:
        path.addRoundedRect(2, 3, 12, 8, 1.5, 1.5);
        stroke({{5.5, 13.5}, {10.5, 13.5}});
        break;
    case Glyph::Star:
        stroke({{8, 2},
                {9.8, 6},
                {14, 6.5},
                {10.9, 9.4},
                {11.7, 13.6},
                {8, 11.5},
                {4.3, 13.6},
                {5.1, 9.4},
                {2, 6.5},
                {6.2, 6},
                {8, 2}});
        break;
    case Glyph::Search:
        path.addEllipse(QPointF(7, 7), 4.5, 4.5);
        stroke({{10.4, 10.4}, {13.5, 13.5}});
        break;
    case Glyph::Download:
        stroke({{8, 2.5}, {8, 10}});
        stroke({{4.8, 7}, {8, 10.2}, {11.2, 7}});
        stroke({{3, 13.5}, {13, 13.5}});
        break;
    case Glyph::Folder: stroke({{2, 3.5}, {6.2, 3.5}, {7.7, 5.5}, {14, 5.5}, {14, 13}, {2, 13}, {2, 3.5}}); break;
    case Glyph::Key:
        path.addEllipse(QPointF(5.2, 10.8), 2.8, 2.8);
        stroke({{7.3, 8.7}, {13, 3}});
        stroke({{11, 5}, {13, 7}});
        break;
    case Glyph::Blocked:
        path.addEllipse(QPointF(8, 8), 5, 5);
        stroke({{4.5, 11.5}, {11.5, 4.5}});
        break;
    }
    return path;
}

class GlyphEngine : public QIconEngine {
public:
    explicit GlyphEngine(Glyph glyph) : glyph_(glyph) {}

    QIconEngine* clone() const override { return new GlyphEngine(glyph_); }

    void paint(QPainter* painter, const QRect& area, QIcon::Mode mode, QIcon::State /*state*/) override {
        const QColor color = mode == QIcon::Disabled ? theme().border : theme().muted;
        painter->save();
        painter->setRenderHint(QPainter::Antialiasing);
        painter->translate(area.topLeft());
        painter->scale(area.width() / 16.0, area.height() / 16.0);
        painter->strokePath(outlineOf(glyph_), QPen(color, 1.5, Qt::SolidLine, Qt::RoundCap, Qt::RoundJoin));
        painter->restore();
    }

    QPixmap pixmap(const QSize& size, QIcon::Mode mode, QIcon::State state) override {
        QPixmap result(size);
        result.fill(Qt::transparent);
        QPainter painter(&result);
        paint(&painter, result.rect(), mode, state);
        painter.end();
        return result;
    }

private:
    Glyph glyph_;
};

}  // namespace

const Theme& theme() {
    return isDark(QApplication::palette()) ? darkTheme : lightTheme;
}

void applyTheme(ThemeChoice choice) {
    if (!qApp->property(darkDesktopKey).isValid()) {
        qApp->setProperty(darkDesktopKey, isDark(QApplication::palette()));
    }
    qApp->setProperty(themeChoiceKey, static_cast<int>(choice));
    const bool darkDesktop = qApp->property(darkDesktopKey).toBool();
    const bool dark = choice == ThemeChoice::System ? darkDesktop : choice == ThemeChoice::Dark;
    const Theme& colors = dark ? darkTheme : lightTheme;
    if (qApp->styleSheet().isEmpty()) {
        QApplication::setStyle("Fusion");
    }
    QApplication::setPalette(paletteOf(colors));
    qApp->setStyleSheet(styleSheetOf(colors));
}

ThemeChoice themeChoice() {
    return static_cast<ThemeChoice>(qApp->property(themeChoiceKey).toInt());
}

void followDesktop(std::optional<bool> wantsDark) {
    const bool dark = wantsDark ? *wantsDark : platformIsDark();
    qApp->setProperty(darkDesktopKey, dark);
    if (themeChoice() == ThemeChoice::System && dark != isDark(QApplication::palette())) {
        applyTheme(ThemeChoice::System);
    }
}

QColor blend(const QColor& color, const QColor& background, float share) {
    const auto mix = [share](float front, float back) { return front * share + back * (1 - share); };
    return QColor::fromRgbF(mix(color.redF(), background.redF()), mix(color.greenF(), background.greenF()),
                            mix(color.blueF(), background.blueF()));
}

QFont scaledFont(QFont font, double factor) {
    if (font.pointSizeF() > 0) {
        font.setPointSizeF(font.pointSizeF() * factor);
    } else {
        font.setPixelSize(qRound(font.pixelSize() * factor));
    }
    return font;
}

QFont boldFont(QFont font) {
    font.setBold(true);
    return font;
}

QFont codeFont(const QFont& beside) {
    QFont font = scaledFont(beside, 0.95);
    const QString family = QFontDatabase::systemFont(QFontDatabase::FixedFont).family();
    // Qt's fixed font on Windows is Courier New, which is too faint beside the other text.
    font.setFamilies(family == "Courier New" ? QStringList{"Consolas", family} : QStringList{family});
    font.setStyleHint(QFont::Monospace);
    return font;
}

QIcon glyphIcon(Glyph glyph) {
    return QIcon(new GlyphEngine(glyph));
}

QIcon applicationIcon() {
    return QIcon(":/icons/kvscope.png");
}

}  // namespace kvscope
