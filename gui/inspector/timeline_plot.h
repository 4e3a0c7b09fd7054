// Plots a series' measures one above the other, with a cursor that the mouse and the keys move from token to token. The
// cost of painting depends on the width: tokens that share a pixel show their lowest and highest value.
#pragma once

#include "inspector/timeline_series.h"
#include "widgets/text_cache.h"

#include <QWidget>

namespace kvscope {

class TimelinePlot : public QWidget {
    Q_OBJECT

public:
    explicit TimelinePlot(const TimelineSeries& series);

    // Moves the cursor, and picks up changes to the series. With no cursor, the newest token's values are shown.
    void setCursorPoint(std::optional<int> point);
    int shownPoint() const;

    // The checkpoints that the shown step holds. The marks of all others are hollow.
    void setHeldCheckpoints(std::vector<int> lengths) { held_ = std::move(lengths); }

    // Where the mark of a token's checkpoints is drawn.
    QRect checkpointAreaOf(int point) const;

    // Where a token's value is drawn.
    QPoint placeOf(StepMeasure measure, int point) const;

    QSize sizeHint() const override;
    QSize minimumSizeHint() const override;

Q_SIGNALS:
    void pointChosen(int point);
    void liveRequested();

protected:
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void mouseReleaseEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;
    bool event(QEvent* event) override;

private:
    struct Lane {
        StepMeasure measure = StepMeasure::Latency;
        QRect area;
        Extremes scale;  // the values at the lane's bottom and top

        int yOf(float value) const;
    };

    QRect track() const;
    Lane laneOf(StepMeasure measure) const;
    double xOf(double point) const;
    PositionRange pointsAt(int x) const;
    void choose(int point);
    QString describe(QPoint place) const;
    void paintLane(QPainter& painter, const Lane& lane) const;
    void paintCheckpoints(QPainter& painter) const;
    bool isHeld(const TimelineSeries::Checkpoints& taken) const;
    void paintAxis(QPainter& painter) const;

    const TimelineSeries& series_;
    std::optional<int> cursor_;
    std::vector<int> held_;
    int axisPoints_ = 1;
    bool isScrubbing_ = false;
    mutable TextCache texts_;
};

}  // namespace kvscope
