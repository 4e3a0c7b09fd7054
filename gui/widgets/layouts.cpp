#include "widgets/layouts.h"

#include <QScrollArea>

namespace kvscope {
namespace {

QBoxLayout* filledWith(QBoxLayout* box, const LayoutGaps& gaps, std::initializer_list<LayoutPart> parts) {
    box->setContentsMargins(gaps.margins);
    box->setSpacing(gaps.spacing);
    for (const LayoutPart& part : parts) {
        if (part.widget != nullptr) {
            box->addWidget(part.widget, part.stretch, part.alignment);
        } else if (part.layout != nullptr) {
            box->addLayout(part.layout, part.stretch);
        } else {
            box->addStretch(part.stretch);
        }
    }
    return box;
}

}  // namespace

QBoxLayout* makeRow(QWidget* owner, const LayoutGaps& gaps, std::initializer_list<LayoutPart> parts) {
    return filledWith(new QHBoxLayout(owner), gaps, parts);
}

QBoxLayout* makeColumn(QWidget* owner, const LayoutGaps& gaps, std::initializer_list<LayoutPart> parts) {
    return filledWith(new QVBoxLayout(owner), gaps, parts);
}

QScrollArea* makeScrollArea(QWidget* content) {
    auto* area = new QScrollArea;
    area->setWidget(content);
    area->setWidgetResizable(true);
    area->setFrameShape(QFrame::NoFrame);
    area->setFocusPolicy(Qt::NoFocus);
    area->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    return area;
}

}  // namespace kvscope
