// Rows along the axis of cache positions, which can be zoomed and panned from the whole context down to single slots.
// It has the axis, the tokens' labels and the cell that is pointed at; a subclass lays out and paints the rows.
// The maps of experts use the same axis for their columns.
#pragma once

#include "protocol/step_record.h"
#include "widgets/text_cache.h"

#include <QAbstractScrollArea>

#include <functional>

namespace kvscope {

// Returns an axis length that fits `count`. It grows in jumps (64, 96, 128, 192…), so the axis rarely rescales.
int steadyAxisLength(int count);

class PositionView : public QAbstractScrollArea {
    Q_OBJECT

public:
    struct Cell {
        int row = 0;
        int position = 0;

        bool operator==(const Cell&) const = default;
    };

    // Returns the display text of the token at a position, or an empty string.
    using Labels = std::function<QString(int position)>;

    PositionView();

    void setLabels(Labels labels) { labels_ = std::move(labels); }

    // Makes the zoom out, zoom in and fit buttons. Their object names start with `name`.
    QWidget* makeZoomButtons(const QString& name);

    // The range includes positions that are only partly visible at the edges.
    PositionRange positionsInView() const;

    // Returns the centre of a cell, in viewport coordinates.
    QPoint pointOf(int row, int position) const;

    // The cell that the mouse or the arrow keys point at.
    const std::optional<Cell>& pointedCell() const { return pointed_; }

    // Sets the line of text above the axis that describes the pointed cell.
    void setReadout(const QString& text);
    const QString& readout() const { return readout_; }

Q_SIGNALS:
    void pointed();
    void rowClicked(int row);
    void zoomChanged();

protected:
    static constexpr int margin = 12;
    static constexpr int labelGap = 8;

    // An override of `arrange` must call `setTrack`, then `setRows`.
    virtual void arrange() = 0;
    virtual QString describe(QPoint point) const = 0;

    // Chooses the position that the mouse points at when several positions share a pixel.
    virtual int positionAmong(int /*row*/, PositionRange positions) const { return positions.begin; }

    virtual QString axisLabelOf(int position) const;

    // The track spans `axis`, whose positions up to `head` are in use. A zoomed view that shows the head follows it.
    void setTrack(int left, int right, PositionRange axis, int head);
    void setRows(int count, int height);
    int roomForRows() const;

    bool isZoomed() const { return zoomedSpan_.has_value(); }
    int axisHeight() const { return axisHeight_; }
    int trackLeft() const { return trackLeft_; }
    int trackRight() const { return trackRight_; }
    int rowHeight() const { return rowHeight_; }
    int rowTop(int row) const;
    int rowsBottom() const;
    std::optional<int> rowAt(int y) const;
    std::optional<Cell> cellAt(QPoint place) const;
    PositionRange rowsInView() const;
    double pitch() const { return (trackRight_ - trackLeft_) / span(); }  // pixels per position
    double xOf(double position) const { return trackLeft_ + (position - first_) * pitch(); }
    double positionAt(double x) const { return first_ + (x - trackLeft_) / pitch(); }
    bool isOnTrack(double x) const { return trackLeft_ <= x && x <= trackRight_; }

    // The area is clipped to the track. It is empty if no position is in view, and otherwise at least a pixel wide.
    QRectF areaOf(PositionRange positions, double top, double height) const;

    void reveal(int position);
    void revealRow(int row);

    // From now on, the view is zoomed in all the way until the user zooms out, and a short axis leaves room to spare.
    void startZoomedIn() { staysZoomedIn_ = true; }

    TextCache& texts() const { return texts_; }
    void writeOnAxis(QPainter& painter, int x, Qt::Alignment alignment, const QString& text) const;

    // Paints the borders between positions or pages over the rows, if the zoom leaves room for them.
    void paintBorders(QPainter& painter, bool ofPagesToo) const;

    // Paints the axis, the labels, and the pointed cell with its readout. Call this after all other painting.
    void paintFrame(QPainter& painter) const;

    void resizeEvent(QResizeEvent* event) override;
    void wheelEvent(QWheelEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;
    void focusOutEvent(QFocusEvent* event) override;
    void hideEvent(QHideEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void mouseReleaseEvent(QMouseEvent* event) override;
    bool viewportEvent(QEvent* event) override;

private:
    struct Drag {
        int x = 0;
        double first = 0;
        bool hasMoved = false;
    };

    double span() const { return zoomedSpan_.value_or(axis_.end - axis_.begin); }
    double narrowestSpan() const;
    bool isInView(int position) const;
    void settleView();
    void panTo(double first);
    void zoom(double factor, std::optional<double> anchor = {});
    void point(std::optional<Cell> cell);
    void movePointer(int rows, int positions);
    int labelsHeight() const;

    void paintAxis(QPainter& painter) const;
    void paintLabels(QPainter& painter) const;

    Labels labels_;
    PositionRange axis_{0, 1};
    int head_ = -1;
    double first_ = 0;                  // the position at the track's left
    std::optional<double> zoomedSpan_;  // empty while the whole axis is in view
    bool staysZoomedIn_ = false;
    int trackLeft_ = 0;
    int trackRight_ = 1;
    int axisHeight_ = 0;
    int rowCount_ = 0;
    int rowHeight_ = 1;
    std::optional<Cell> pointed_;
    std::optional<Drag> drag_;
    QString readout_;
    mutable TextCache texts_;
    mutable TextCache tokenTexts_;
};

}  // namespace kvscope
