// Rows of weights as shades of one hue. Columns that share a pixel show the largest of their weights.
#pragma once

#include "inspector/position_view.h"

#include <QImage>

namespace kvscope {

struct HeatRow {
    QString name;
    int first = 0;  // the column of the first weight
    std::vector<float> weights;
    std::optional<float> sink;  // in attention, the weight that goes to no position
};

class HeatMap : public PositionView {
    Q_OBJECT

public:
    HeatMap();

    void setWeights(std::vector<HeatRow> rows, std::optional<int> markedRow);
    const std::vector<HeatRow>& rows() const { return rows_; }

    // Fades the rows as out of date, and shows `notice` as the reason. With no rows, only the notice is shown.
    void setNotice(const QString& notice);
    const QString& notice() const { return notice_; }

    // Returns nothing for a cell that its row does not cover.
    std::optional<float> weightAt(Cell cell) const;

    QColor colorOf(float weight) const;

protected:
    // Called whenever the rows are laid out. It sets the colour scale, and returns the room it needs left of the track.
    virtual int prepare(PositionRange axis) = 0;

    virtual int lowestRow() const;  // rows shrink to fit down to this height, and then the view scrolls
    virtual float intensityOf(float weight) const = 0;  // from 0 to 1
    virtual void paintOverRow(QPainter& painter, int row) const = 0;
    virtual void paintLegend(QPainter& painter) const = 0;  // the readout takes its line while there is one

    // These paint a part of the legend, and advance `x` past it.
    void writeInLegend(QPainter& painter, int& x, const QString& text) const;
    void paintScale(QPainter& painter, int& x) const;
    QRectF swatchInLegend(int& x) const;

    void arrange() override;
    int positionAmong(int row, PositionRange positions) const override;
    void paintEvent(QPaintEvent* event) override;
    void changeEvent(QEvent* event) override;

private:
    int shadeOf(float weight) const;
    void mixShades();
    void drawHeat();
    void paintRowNames(QPainter& painter) const;

    std::vector<HeatRow> rows_;
    std::optional<int> markedRow_;
    QString notice_;
    int namesRight_ = 0;
    QList<QRgb> shades_;
    QImage heat_;  // one pixel high per row; null when it must be redrawn
};

}  // namespace kvscope
