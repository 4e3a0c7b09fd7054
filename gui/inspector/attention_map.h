// A heat map of attention: a row for each head or layer along the position axis, and a column for the sinks.
#pragma once

#include "inspector/heat_map.h"

namespace kvscope {

// "12.3%"
QString weightText(double weight);

// The colour scale is logarithmic, and starts a little below the weight of uniform attention. The positions before a
// row's first weight are outside its layer's window.
class AttentionMap : public HeatMap {
    Q_OBJECT

public:
    AttentionMap();

    // Where a row's sink is drawn, in viewport coordinates. It is empty if no row has a sink.
    QRect sinkAreaOf(int row) const;

protected:
    int prepare(PositionRange axis) override;
    float intensityOf(float weight) const override;
    void paintOverRow(QPainter& painter, int row) const override;
    void paintLegend(QPainter& painter) const override;
    QString describe(QPoint point) const override;

private:
    int decades_ = 2;
    int sinkWidth_ = 0;
};

}  // namespace kvscope
