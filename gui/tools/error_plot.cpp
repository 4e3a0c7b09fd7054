#include "tools/error_plot.h"

#include "common/wording.h"
#include "widgets/theme.h"

#include <QHelpEvent>
#include <QPainter>
#include <QToolTip>

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

constexpr int gap = 6;
constexpr int leftMargin = 52;
constexpr int rightMargin = 20;
constexpr int extremeDecade = 12;  // errors beyond 1e±12 lie at the axis's ends

}  // namespace

ErrorPlot::ErrorPlot() {
    setObjectName("errorPlot");
    setAccessibleName("Error by position");
    setFont(scaledFont(font(), 0.9));
    setMinimumSize(360, 220);
}

void ErrorPlot::setComparison(Comparison comparison, int windowTokens) {
    comparison_ = std::move(comparison);
    windowTokens_ = comparison_.windowTokens.value_or(windowTokens);
    double lowest = comparison_.tolerance > 0 ? comparison_.tolerance : 1;
    double highest = lowest;
    for (const double error : comparison_.errors) {
        if (error > 0 && std::isfinite(error)) {
            lowest = std::min(lowest, error);
            highest = std::max(highest, error);
        }
    }
    const auto decadeOf = [](double value) {
        return std::clamp(static_cast<int>(std::floor(std::log10(value))), -extremeDecade, extremeDecade);
    };
    lowestDecade_ = decadeOf(lowest) - 1;
    highestDecade_ = decadeOf(highest) + 1;
    update();
}

// The plot area leaves two lines above it for labels, and two below it for the positions and the axis name.
QRectF ErrorPlot::area() const {
    const int labels = 2 * fontMetrics().height() + 2 * gap;
    return rect().adjusted(leftMargin, labels, -rightMargin, -labels);
}

double ErrorPlot::xOf(double position) const {
    return area().left() + area().width() * position / static_cast<double>(comparison_.errors.size());
}

double ErrorPlot::yOf(double error) const {
    if (!std::isfinite(error)) {
        return area().top();
    }
    const double share = error > 0 ? (std::log10(error) - lowestDecade_) / (highestDecade_ - lowestDecade_) : 0;
    return area().bottom() - std::clamp(share, 0.0, 1.0) * (area().height() - fontMetrics().height());
}

QPointF ErrorPlot::pointOf(int position) const {
    return {xOf(position + 0.5), yOf(comparison_.errors[position])};
}

void ErrorPlot::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(this);
    painter.fillRect(rect(), theme().surface);
    if (comparison_.errors.empty()) {
        painter.setPen(theme().muted);
        painter.drawText(rect(), Qt::AlignCenter, "The error at each position appears here.");
        return;
    }
    paintAxes(painter);
    paintPadding(painter);
    paintBars(painter);
    paintMarks(painter);
}

void ErrorPlot::paintAxes(QPainter& painter) const {
    const QRectF plot = area();
    const int line = fontMetrics().height();
    const auto addLevel = [&](double error, const QString& label) {
        const double y = std::round(yOf(error));
        painter.fillRect(QRectF(plot.left(), y, plot.width(), 1), theme().raised);
        painter.drawText(QRectF(0, y - line, plot.left() - gap, 2 * line), Qt::AlignRight | Qt::AlignVCenter, label);
    };
    painter.setPen(theme().muted);
    const int decadeStep = 1 + static_cast<int>((highestDecade_ - lowestDecade_) * 1.5 * line / plot.height());
    for (int decade = highestDecade_; decade >= lowestDecade_ + decadeStep; decade -= decadeStep) {
        addLevel(std::pow(10.0, decade), QString::number(std::pow(10.0, decade), 'g', 3));
    }
    addLevel(0, "0");
    if (std::ranges::any_of(comparison_.errors, [](double error) { return !std::isfinite(error); })) {
        addLevel(INFINITY, "∞");
    }

    const auto count = static_cast<int>(comparison_.errors.size());
    const int spacing = fontMetrics().horizontalAdvance(countText(count)) + 4 * gap;
    int step = 1;
    while (step < count && xOf(step) - plot.left() < spacing) {
        step *= 2;
    }
    for (int position = 0; position < count; position += step) {
        const double x = xOf(position + 0.5);
        painter.drawLine(QLineF(x, plot.bottom() + 1, x, plot.bottom() + 4));
        painter.drawText(QRectF(x - spacing, plot.bottom() + gap, 2 * spacing, line), Qt::AlignCenter,
                         countText(position));
    }
    painter.drawText(QRectF(plot.left(), plot.bottom() + gap + line, plot.width(), line + 2), Qt::AlignCenter,
                     comparison_.precision ? "Distance between the distributions, by position"
                                           : "Relative error of their logits, by position");
}

// The hatching is pale, since the tolerance's label lies on it.
void ErrorPlot::paintPadding(QPainter& painter) const {
    const QRectF padding(area().topLeft(), QPointF(xOf(comparison_.paddingTokens), area().bottom()));
    painter.fillRect(padding, QBrush(blend(theme().muted, theme().surface, 0.3F), Qt::BDiagPattern));
    if (const QString label = "padding"; fontMetrics().horizontalAdvance(label) < padding.width()) {
        painter.setPen(theme().muted);
        painter.drawText(padding.adjusted(0, 0, 0, -gap), Qt::AlignHCenter | Qt::AlignBottom, label);
    }
}

void ErrorPlot::paintBars(QPainter& painter) const {
    const std::vector<double>& errors = comparison_.errors;
    const QRectF plot = area();
    for (int first = comparison_.paddingTokens; first < std::ssize(errors);) {
        // Positions that share a column of pixels show their largest error.
        const double left = std::floor(xOf(first));
        double worst = 0;
        do {
            worst = std::max(worst, errors[first++]);
        } while (first < std::ssize(errors) && xOf(first) < left + 1);
        const double width = std::floor(xOf(first)) - left;
        const double top = std::min(std::round(yOf(worst)), plot.bottom() - 2);
        painter.fillRect(QRectF(left, top, width > 4 ? width - 1 : std::max(width, 1.0), plot.bottom() - top),
                         worst > comparison_.tolerance ? blend(theme().danger, theme().surface, 0.55F)
                                                       : theme().prompt);
    }
}

void ErrorPlot::paintMarks(QPainter& painter) const {
    const QRectF plot = area();
    const QFontMetrics metrics = fontMetrics();
    const auto addPosition = [&](double x, int row, const QPen& pen, const QString& label) {
        const int top = gap + row * metrics.height();
        const int labelWidth = metrics.horizontalAdvance(label);
        painter.setPen(pen);
        painter.drawLine(QLineF(x, top, x, plot.bottom()));
        const bool fitsAfter = x + gap + labelWidth < width();
        painter.drawText(QPointF(fitsAfter ? x + gap : x - gap - labelWidth, top + metrics.ascent()), label);
    };
    if (const auto position = comparison_.firstDivergence) {
        addPosition(xOf(*position + 0.5), 0, QPen(theme().danger, 2),
                    "first divergence: position " + countText(*position));
    }
    const int windowEdge = comparison_.paddingTokens + windowTokens_;
    if (windowTokens_ > 0 && windowEdge <= std::ssize(comparison_.errors)) {
        addPosition(xOf(windowEdge), 1, QPen(theme().text, 1, Qt::DotLine),
                    "edge of the window: " + countText(windowTokens_, "token"));
    }
    const double y = std::round(yOf(comparison_.tolerance));
    painter.setPen(QPen(theme().text, 1, Qt::DashLine));
    painter.drawLine(QLineF(plot.left(), y, plot.right(), y));
    painter.drawText(QPointF(plot.left() + gap, y - 4), QString("tolerance %1").arg(comparison_.tolerance));
}

bool ErrorPlot::event(QEvent* event) {
    if (event->type() != QEvent::ToolTip || comparison_.errors.empty()) {
        return QWidget::event(event);
    }
    const auto* help = static_cast<QHelpEvent*>(event);
    const auto count = static_cast<int>(comparison_.errors.size());
    const int position =
        std::clamp(static_cast<int>((help->x() - area().left()) / area().width() * count), 0, count - 1);
    const QString value =
        position < comparison_.paddingTokens
            ? "padding"
            : (comparison_.precision ? "distance " : "error ") + QString::number(comparison_.errors[position], 'g', 3);
    QToolTip::showText(help->globalPos(), QString("Position %1: %2").arg(countText(position), value), this);
    return true;
}

}  // namespace kvscope
