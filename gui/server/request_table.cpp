#include "server/request_table.h"

#include "common/served_wording.h"
#include "server/miss_sign.h"
#include "state/shown_request.h"
#include "widgets/widgets.h"

#include <QHeaderView>
#include <QKeyEvent>
#include <QPainter>
#include <QScrollBar>

#include <algorithm>
#include <utility>

namespace kvscope {
namespace {

constexpr int requestCellPadding = 4;
constexpr int stateMarkWidth = 14;

// Each state has a shape as well as a colour: hollow while it waits, solid while it runs, and a glyph once it has
// ended.
void paintStateMark(QPainter& painter, const QRect& area, ServedRequest::State state) {
    using enum ServedRequest::State;
    const Theme& colors = theme();
    const QPointF centre(area.left() + 4.5, area.center().y() + 1);
    const auto stroke = [&](const QColor& color, std::initializer_list<QLineF> lines) {
        painter.setPen(QPen(color, 1.7, Qt::SolidLine, Qt::RoundCap));
        for (const QLineF& line : lines) {
            painter.drawLine(line.translated(centre));
        }
    };
    painter.save();
    painter.setRenderHint(QPainter::Antialiasing);
    if (state == Done) {
        stroke(colors.success, {{-3.5, 0, -1, 2.8}, {-1, 2.8, 3.8, -3}});
    } else if (state == Disconnected) {
        stroke(colors.muted, {{-3.5, 0, 3.5, 0}});
    } else if (state == Refused || state == Failed) {
        stroke(state == Failed ? colors.danger : colors.warning, {{-3, -3, 3, 3}, {-3, 3, 3, -3}});
    } else {
        const QColor color = state == Queued ? colors.muted : state == Prefilling ? colors.prompt : colors.generated;
        painter.setPen(QPen(color, 1.5));
        painter.setBrush(state == Queued ? QBrush() : QBrush(color));
        painter.drawEllipse(centre, 3.3, 3.3);
    }
    painter.restore();
}

class RequestDelegate : public QAbstractItemDelegate {
public:
    RequestDelegate(const ServedList& list, const ShownRequest& shown, QTableView& table)
        : QAbstractItemDelegate(&table), list_(list), shown_(shown), table_(table) {}

    QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        return option.fontMetrics.size(Qt::TextSingleLine, index.data().toString());
    }

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        const ServedRow& row = list_.at(index.row());
        const int column = index.column();
        if (shown_.answer() && shown_.answer()->request == row.request.number) {
            painter->fillRect(option.rect, blend(theme().accent, theme().window, 0.16F));
            if (column == 0 && table_.hasFocus()) {
                painter->fillRect(QRect(option.rect.topLeft(), QSize(2, option.rect.height())), theme().accent);
            }
        }
        QRect area = option.rect.adjusted(requestCellPadding, 0, -requestCellPadding, 0);
        const QString text = index.data().toString();
        painter->setFont(option.font);
        if (column == ServedList::Question) {
            paintQuestion(*painter, area, text, row);
        } else if (column == ServedList::State) {
            paintStateMark(*painter, area, row.request.state);
            paintElided(*painter, area.adjusted(stateMarkWidth, 0, 0, 0), text, theme().text);
        } else if (column == ServedList::Client) {
            paintElided(*painter, area, text, theme().muted);
        } else {
            painter->setPen(column == ServedList::Number ? theme().muted : theme().text);
            painter->drawText(area, Qt::AlignRight | Qt::AlignVCenter, text);
        }
        if (column == ServedList::Cached && !text.isEmpty()) {
            area.setRight(area.right() - option.fontMetrics.horizontalAdvance("100%") - requestCellPadding);
            paintCachedShare(*painter, area, row.request);
        }
    }

private:
    // In a narrow table the client has no column, and is on a second line here.
    void paintQuestion(QPainter& painter, QRect area, const QString& text, const ServedRow& row) const {
        const bool hasTwoLines = table_.isColumnHidden(ServedList::Client);
        if (hasTwoLines) {
            area.adjust(0, 2, 0, -2);
            area.setHeight(area.height() / 2);
        }
        paintElided(painter, area, text, row.prompts > 0 ? theme().text : theme().muted);
        if (hasTwoLines) {
            painter.setFont(scaledFont(painter.font(), 0.88));
            paintElided(painter, area.translated(0, area.height()), senderOf(row.request), theme().muted);
        }
    }

    static void paintCachedShare(QPainter& painter, const QRect& area, const ServedRequest& request) {
        if (request.cacheMiss) {
            paintMissSign(painter, {area.left(), area.center().y() - 7});
        }
        const int left = area.left() + missSignSize + requestCellPadding;
        const QRectF track(left, area.center().y() - 3, area.right() - left, 8);
        const double share = static_cast<double>(request.cachedTokens) / request.promptTokens;
        paintShareBar(painter, track, share, share > 0 ? theme().reused : theme().raised);
    }

    const ServedList& list_;
    const ShownRequest& shown_;
    const QTableView& table_;
};

}  // namespace

RequestTable::RequestTable(ServedList& list, ShownRequest& shown) : list_(list), shown_(shown) {
    setObjectName("requestsTable");
    setAccessibleName("Requests");
    setAccessibleDescription("Up and Down show a request in place of the chat, and Escape goes back to the chat.");
    makePlain(*this);
    setModel(&list);
    setItemDelegate(new RequestDelegate(list, shown, *this));
    setVerticalScrollMode(ScrollPerPixel);
    setAutoScroll(false);
    horizontalHeader()->setSectionResizeMode(QHeaderView::Fixed);
    horizontalHeader()->setSectionResizeMode(ServedList::Question, QHeaderView::Stretch);
    horizontalHeader()->setMinimumSectionSize(1);

    QScrollBar* bar = verticalScrollBar();
    connect(bar, &QScrollBar::valueChanged, this, [this, bar](int value) { followsNewest_ = value == bar->maximum(); });
    connect(bar, &QScrollBar::rangeChanged, this, [this, bar](int /*least*/, int most) {
        followsNewest_ = most == 0 || (followsNewest_ && !shown_.answer());
        if (followsNewest_) {
            bar->setValue(most);
        }
    });
    // The rows in view stay in their places when older ones leave the list.
    connect(&list, &ServedList::rowsAboutToBeRemoved, this, [this, bar](const QModelIndex&, int first, int last) {
        if (const int above = std::min(last + 1, rowAt(0)) - first; above > 0 && (!followsNewest_ || shown_.answer())) {
            bar->setValue(bar->value() - above * verticalHeader()->defaultSectionSize());
        }
    });
    connect(&list, &ServedList::rowsInserted, this, [this] { arrangeColumns(); });
    connect(&shown, &ShownRequest::changed, this, &RequestTable::followShown);
}

void RequestTable::resizeEvent(QResizeEvent* event) {
    arrangeColumns();
    QTableView::resizeEvent(event);
    if (shown_.answer()) {
        scrollTo(currentIndex());
    }
}

void RequestTable::arrangeColumns() {
    const QFontMetrics metrics = fontMetrics();
    const auto fit = [&](int column, const QString& widest, int more) {
        setColumnWidth(column, metrics.horizontalAdvance(widest) + 2 * requestCellPadding + more);
    };
    const bool isNarrow = width() < 48 * metrics.height();
    const int rows = list_.rowCount();
    fit(ServedList::Number, QString::number(rows > 0 ? list_.at(rows - 1).request.number : 0), 8);
    fit(ServedList::State, "Dropped", stateMarkWidth + 4);
    fit(ServedList::Client, "Anthropic/Python", 4);
    fit(ServedList::Queue, "888 ms", 0);
    fit(ServedList::FirstToken, "1st token", 2);
    fit(ServedList::Speed, "8,888", 4);
    fit(ServedList::Cached, "100%", 56);
    setColumnHidden(ServedList::Client, isNarrow);
    verticalHeader()->setDefaultSectionSize(isNarrow ? 2 * metrics.height() + 4 : metrics.height() + 8);
}

void RequestTable::choose(int row) {
    if (row >= 0 && row < list_.rowCount() && list_.at(row).request.number != shownNumber_) {
        shown_.show({.request = list_.at(row).request.number});
    }
}

void RequestTable::followShown() {
    const std::uint64_t number = shown_.answer() ? shown_.answer()->request : 0;
    if (std::exchange(shownNumber_, number) != number) {
        const std::optional<int> row = list_.rowOf(number);
        setCurrentIndex(row ? list_.index(*row, ServedList::Question) : QModelIndex());
        scrollTo(currentIndex());
        viewport()->update();
    }
}

// Only the user chooses a request. Qt's current row also moves when the table gets the focus or loses rows.
void RequestTable::mousePressEvent(QMouseEvent* event) {
    if (event->button() == Qt::LeftButton) {
        choose(rowAt(event->pos().y()));
    }
}

void RequestTable::keyPressEvent(QKeyEvent* event) {
    const int last = list_.rowCount() - 1;
    const std::optional<int> row = list_.rowOf(shownNumber_);
    const int page = std::max(1, viewport()->height() / verticalHeader()->defaultSectionSize());
    const auto moved = [&](int offset) { return row ? std::clamp(*row + offset, 0, last) : last; };
    switch (event->key()) {
    case Qt::Key_Up: return choose(moved(-1));
    case Qt::Key_Down: return choose(moved(1));
    case Qt::Key_PageUp: return choose(moved(-page));
    case Qt::Key_PageDown: return choose(moved(page));
    case Qt::Key_Home: return choose(0);
    case Qt::Key_End: return choose(last);
    case Qt::Key_Return:
    case Qt::Key_Enter: return choose(moved(0));
    default: event->ignore();
    }
}

}  // namespace kvscope
