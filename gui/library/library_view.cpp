#include "library/library_view.h"

#include "library/library_list.h"
#include "widgets/widgets.h"

#include <QKeyEvent>
#include <QPainter>
#include <QStyledItemDelegate>

namespace kvscope {
namespace {

constexpr int padding = 10;
constexpr int lineGap = 5;
constexpr int cardGap = 6;

QColor colorOf(Tone tone) {
    switch (tone) {
    case Tone::Good: return theme().success;
    case Tone::Caution: return theme().warning;
    case Tone::Bad: return theme().danger;
    case Tone::Neutral: break;
    }
    return theme().muted;
}

// This function and the next draw at the right end of `line`, and shrink `line` by the width that they use.
void takeText(QPainter& painter, QRect& line, const QString& text, const QColor& color) {
    if (!text.isEmpty()) {
        painter.setPen(color);
        painter.drawText(line, Qt::AlignRight | Qt::AlignVCenter, text);
        line.setRight(line.right() - painter.fontMetrics().horizontalAdvance(text) - padding);
    }
}

void takePill(QPainter& painter, QRect& line, const QString& text, const QColor& color) {
    if (text.isEmpty()) {
        return;
    }
    QRect pill = line.adjusted(0, -1, 0, 1);
    pill.setLeft(line.right() - painter.fontMetrics().horizontalAdvance(text) - pill.height());
    painter.setPen(Qt::NoPen);
    painter.setBrush(blend(color, theme().surface, 0.14F));
    painter.drawRoundedRect(pill, pill.height() / 2.0, pill.height() / 2.0);
    painter.setPen(color);
    painter.drawText(pill, Qt::AlignCenter, text);
    line.setRight(pill.left() - padding);
}

class CardDelegate : public QStyledItemDelegate {
public:
    using QStyledItemDelegate::QStyledItemDelegate;

    QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex& /*index*/) const override {
        return {1, 2 * (option.fontMetrics.height() + padding) + lineGap + cardGap};
    }

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        const Theme& colors = theme();
        const bool isSelected = option.state.testFlag(QStyle::State_Selected);
        const bool isHovered = option.state.testFlag(QStyle::State_MouseOver);
        const QRect card = option.rect.adjusted(0, 0, 0, -cardGap);
        painter->save();
        painter->setRenderHint(QPainter::Antialiasing);
        painter->setPen(
            QPen(isSelected ? colors.accent : colors.border, option.state.testFlag(QStyle::State_HasFocus) ? 1.5 : 1));
        painter->setBrush(isSelected  ? blend(colors.accent, colors.surface, 0.08F)
                          : isHovered ? colors.window
                                      : colors.surface);
        painter->drawRoundedRect(QRectF(card).adjusted(0.5, 0.5, -0.5, -0.5), 8, 8);

        QRect first(card.left() + padding + 2, card.top() + padding, card.width() - 2 * padding - 4,
                    option.fontMetrics.height());
        QRect second = first.translated(0, first.height() + lineGap);
        if (const QVariant share = index.data(LibraryList::ShareRole); share.isValid()) {
            QRectF bar(first.left(), card.bottom() - 5, first.width(), 3);
            painter->fillRect(bar, colors.border);
            bar.setWidth(bar.width() * share.toDouble());
            painter->fillRect(bar, colors.accent);
        }
        painter->setFont(option.font);
        takeText(*painter, first, index.data(LibraryList::SizeRole).toString(), colors.text);
        painter->setFont(boldFont(option.font));
        paintElided(*painter, first, index.data().toString(), colors.text, Qt::ElideMiddle);

        painter->setFont(scaledFont(option.font, 0.92));
        takePill(*painter, second, index.data(LibraryList::BadgeRole).toString(),
                 colorOf(static_cast<Tone>(index.data(LibraryList::ToneRole).toInt())));
        takePill(*painter, second, index.data(LibraryList::PresenceRole).toString(), colors.muted);
        paintElided(*painter, second, index.data(LibraryList::FactsRole).toString(), colors.muted);
        painter->restore();
    }
};

}  // namespace

LibraryView::LibraryView() {
    setObjectName("libraryList");
    setAccessibleName("Models");
    setItemDelegate(new CardDelegate(this));
    setUniformItemSizes(true);
    setVerticalScrollMode(ScrollPerPixel);
    setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    viewport()->setAttribute(Qt::WA_Hover);
    connect(this, &QListView::doubleClicked, this, &LibraryView::currentChosen);
}

void LibraryView::setPlaceholder(const QString& text) {
    placeholder_ = text;
    viewport()->update();
}

void LibraryView::paintEvent(QPaintEvent* event) {
    QListView::paintEvent(event);
    if (model()->rowCount() == 0) {
        QPainter painter(viewport());
        paintPlaceholder(painter, viewport()->rect().adjusted(0, 0, 0, -40), 40, placeholder_);
    }
}

void LibraryView::keyPressEvent(QKeyEvent* event) {
    if (event->key() == Qt::Key_Return || event->key() == Qt::Key_Enter) {
        Q_EMIT currentChosen();
    } else {
        QListView::keyPressEvent(event);
    }
}

}  // namespace kvscope
