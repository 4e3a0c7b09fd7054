// The two views of a model's experts: those that one token was routed to, and the load of all of them.
#pragma once

#include "chat/expert_load.h"
#include "inspector/heat_map.h"

namespace kvscope {

// A row for each layer that has experts, with the token's experts in the router's order. Shades show their weights.
class ExpertChoiceMap : public HeatMap {
    Q_OBJECT

public:
    ExpertChoiceMap();

    void setRoutes(const ExpertRoutes& routes);

protected:
    int prepare(PositionRange axis) override;
    int lowestRow() const override;
    float intensityOf(float weight) const override;
    void paintOverRow(QPainter& painter, int row) const override;
    void paintLegend(QPainter& painter) const override;
    QString axisLabelOf(int position) const override;
    QString describe(QPoint point) const override;

private:
    QString describeCell(Cell cell) const;

    ExpertRoutes routes_;
    std::vector<int> layers_;  // of each row
    float heaviest_ = 1;
};

// A row for each layer that has experts, and a column for each expert. Shades show how many tokens each was given.
class ExpertLoadMap : public HeatMap {
    Q_OBJECT

public:
    ExpertLoadMap();

    // The experts in `marked` are those of the inspected token.
    void setLoad(const ExpertLoad& load, const ExpertRoutes& marked);

protected:
    int prepare(PositionRange axis) override;
    float intensityOf(float weight) const override;
    void paintOverRow(QPainter& painter, int row) const override;
    void paintLegend(QPainter& painter) const override;
    QString describe(QPoint point) const override;

private:
    QString describeCell(Cell cell) const;

    ExpertRoutes marked_;
    std::vector<int> layers_;  // of each row
    std::int64_t tokens_ = 0;
    float busiest_ = 1;
    float exponent_ = 1;  // of the colour scale
};

}  // namespace kvscope
