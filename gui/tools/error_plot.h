// Plots a comparison's error by position, on a logarithmic axis. It paints at most one bar per column of pixels.
#pragma once

#include "protocol/diagnoses.h"

#include <QWidget>

namespace kvscope {

class ErrorPlot : public QWidget {
public:
    ErrorPlot();

    // `windowTokens` is the model's sliding window, or 0. A comparison without errors empties the plot.
    void setComparison(Comparison comparison, int windowTokens);

    // The top of a position's bar. An error of zero lies on the axis, and an infinite one above every other.
    QPointF pointOf(int position) const;

protected:
    void paintEvent(QPaintEvent* event) override;
    bool event(QEvent* event) override;

private:
    QRectF area() const;
    double xOf(double position) const;
    double yOf(double error) const;
    void paintAxes(QPainter& painter) const;
    void paintPadding(QPainter& painter) const;
    void paintBars(QPainter& painter) const;
    void paintMarks(QPainter& painter) const;

    Comparison comparison_;
    int windowTokens_ = 0;
    int lowestDecade_ = 0;
    int highestDecade_ = 1;
};

}  // namespace kvscope
