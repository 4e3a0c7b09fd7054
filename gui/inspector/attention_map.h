// A heat map of attention: a row for each head or layer along the position axis. Positions that share a pixel show the
// largest of their weights.
#pragma once

#include "inspector/position_view.h"

#include <QImage>

namespace kvscope {

struct AttentionRow {
    QString name;
    int first = 0;  // the position of the first weight; earlier positions are outside the layer's window
    std::vector<float> weights;
};

// "12.3%"
QString weightText(double weight);

class AttentionMap : public PositionView {
    Q_OBJECT

public:
    AttentionMap();

    void setWeights(std::vector<AttentionRow> rows, std::optional<int> markedRow);
    const std::vector<AttentionRow>& rows() const { return rows_; }

    // Fades the rows as out of date, and shows `notice` as the reason. With no rows, only the notice is shown.
    void setNotice(const QString& notice);
    const QString& notice() const { return notice_; }

    // Returns nothing for a cell outside its row's window.
    std::optional<float> weightAt(Cell cell) const;

    // The colour scale is logarithmic, and starts a little below the weight of uniform attention.
    QColor colorOf(float weight) const;

protected:
    void arrange() override;
    QString describe(QPoint point) const override;
    int positionAmong(int row, PositionRange positions) const override;
    void paintEvent(QPaintEvent* event) override;
    void changeEvent(QEvent* event) override;

private:
    int shadeOf(float weight) const;
    void mixShades();
    void drawHeat();
    void paintRowNames(QPainter& painter) const;
    void paintLegend(QPainter& painter) const;

    std::vector<AttentionRow> rows_;
    std::optional<int> markedRow_;
    QString notice_;
    int decades_ = 2;
    QList<QRgb> shades_;
    QImage heat_;  // one pixel high per row; null when it must be redrawn
};

}  // namespace kvscope
