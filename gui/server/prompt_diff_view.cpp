#include "server/prompt_diff_view.h"

#include "common/wording.h"
#include "widgets/theme.h"

#include <QPainter>

#include <algorithm>

namespace kvscope {
namespace {

constexpr int diffPadding = 6;

// Spaces stay as they are, except in a difference that could not be seen otherwise.
QString diffTextOf(const std::string& text, bool showsSpaces) {
    QStringList words;
    for (const QString& word : QString::fromStdString(text).split(' ')) {
        words << visibleToken(word.toStdString());
    }
    return words.join(showsSpaces ? QChar(u'␣') : QChar(' '));
}

}  // namespace

PromptDiffView::PromptDiffView() {
    setObjectName("promptDiff");
    setAccessibleName("Where the prompt parts from the earlier one");
    setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
}

void PromptDiffView::setDiff(const std::optional<PromptDiff>& diff, const QString& earlierName,
                             const QString& laterName) {
    setVisible(diff.has_value());
    if (!diff) {
        return;
    }
    const auto withoutSpaces = [](const std::string& text) { return QString::fromStdString(text).remove(' '); };
    const bool showsSpaces = withoutSpaces(diff->removed) == withoutSpaces(diff->added);
    before_ = diffTextOf(diff->before, false);
    after_ = diffTextOf(diff->after, false);
    earlier_ = {earlierName, diffTextOf(diff->removed, showsSpaces)};
    later_ = {laterName, diffTextOf(diff->added, showsSpaces)};
    const QString whole =
        QString("After: %1\nRemoved: %2\nAdded: %3").arg(before_, earlier_.difference, later_.difference);
    setAccessibleDescription(whole);
    setToolTip(plainToolTip(whole));
    update();
}

QSize PromptDiffView::sizeHint() const {
    return {0, 2 * (QFontMetrics(codeFont(font())).height() + diffPadding)};
}

void PromptDiffView::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(this);
    painter.setLayoutDirection(Qt::LeftToRight);
    const QRect line(0, 0, width(), height() / 2);
    paintSide(painter, line, earlier_, true);
    paintSide(painter, line.translated(0, line.height()), later_, false);
}

// The difference gets its room first, and the text before it keeps its end, so both lines part at the same place.
void PromptDiffView::paintSide(QPainter& painter, const QRect& line, const Side& side, bool isRemoved) const {
    const QFont plain = codeFont(font());
    const QFontMetrics metrics(plain);
    const QColor color = isRemoved ? theme().danger : theme().success;
    const auto widthOf = [&metrics](const QString& one, const QString& other) {
        return std::max(metrics.horizontalAdvance(one), metrics.horizontalAdvance(other));
    };
    painter.fillRect(line, blend(color, theme().surface, 0.08F));
    painter.setFont(plain);
    QRect rest = line.adjusted(diffPadding, 0, -diffPadding, 0);
    const auto write = [&](const QString& text, const QColor& pen) {
        painter.setPen(pen);
        painter.drawText(rest, Qt::AlignVCenter | Qt::AlignLeft | Qt::TextSingleLine, text);
        rest.setLeft(rest.left() + metrics.horizontalAdvance(text));
    };
    write(isRemoved ? "− " : "+ ", color);
    const int textLeft = rest.left() + widthOf(earlier_.name, later_.name) + 2 * diffPadding;
    write(side.name, theme().muted);
    rest.setLeft(textLeft);

    const int spare = rest.width() - widthOf(earlier_.difference, later_.difference);
    const int roomBefore = std::max(rest.width() / 4, after_.isEmpty() ? spare : spare * 2 / 3);
    write(metrics.elidedText(before_, Qt::ElideLeft, roomBefore), theme().text);

    const QString difference = metrics.elidedText(side.difference, Qt::ElideRight, rest.width());
    const QRect mark(rest.left(), line.top() + 2, std::max(2, metrics.horizontalAdvance(difference)),
                     line.height() - 4);
    painter.fillRect(mark, blend(color, theme().surface, difference.isEmpty() ? 1 : 0.3F));
    QFont marked = plain;
    marked.setStrikeOut(isRemoved);
    marked.setUnderline(!isRemoved);
    painter.setFont(marked);
    write(difference, theme().text);
    painter.setFont(plain);
    write(metrics.elidedText(after_, Qt::ElideRight, rest.width()), theme().text);
}

}  // namespace kvscope
