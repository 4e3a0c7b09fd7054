// Rows, columns and scrolling areas, each made in one call.
#pragma once

#include <QBoxLayout>

class QScrollArea;

namespace kvscope {

// A widget or a layout, and its share of the spare room.
struct LayoutPart {
    LayoutPart(QWidget* part, int share = 0, Qt::Alignment place = {})
        : widget(part), stretch(share), alignment(place) {}
    LayoutPart(QLayout* part, int share = 0) : layout(part), stretch(share) {}

    QWidget* widget = nullptr;
    QLayout* layout = nullptr;
    int stretch = 0;
    Qt::Alignment alignment;
};

// Empty space that takes one share of the spare room.
inline const LayoutPart spareRoom{static_cast<QWidget*>(nullptr), 1};

// A negative value leaves the choice to Qt's style.
struct LayoutGaps {
    QMargins margins{-1, -1, -1, -1};
    int spacing = -1;
};

// `owner` is null for a layout that goes into another.
QBoxLayout* makeRow(QWidget* owner, const LayoutGaps& gaps, std::initializer_list<LayoutPart> parts = {});
QBoxLayout* makeColumn(QWidget* owner, const LayoutGaps& gaps, std::initializer_list<LayoutPart> parts = {});

// An area with no frame that scrolls `content` up and down, and never takes the focus.
QScrollArea* makeScrollArea(QWidget* content);

}  // namespace kvscope
