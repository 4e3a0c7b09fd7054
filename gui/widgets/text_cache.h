// Draws single lines of text, and keeps them shaped: shaping costs more than drawing, and the inspector's panels draw
// the same words and numbers in row after row and frame after frame.
#pragma once

#include <QFont>
#include <QHash>
#include <QStaticText>

class QPainter;

namespace kvscope {

class TextCache {
public:
    const QFont& font() const { return font_; }
    void setFont(const QFont& font);
    double widthOf(const QString& text) { return shaped(text).size().width(); }

    // Draws with the painter's pen, at the left or right of `area` and centred vertically. Nothing is clipped.
    void draw(QPainter& painter, const QRectF& area, Qt::Alignment alignment, const QString& text);

private:
    QStaticText shaped(const QString& text);

    QFont font_;
    QHash<QString, QStaticText> texts_;
};

}  // namespace kvscope
