// Draws the KV cache at one step along the position axis. Layers that hold the same are folded into one row, which a
// click or Enter opens. It paints a few spans for each row in view, however long the context is.
#pragma once

#include "inspector/position_view.h"
#include "state/cache_rows.h"
#include "state/cache_spans.h"

#include <set>

namespace kvscope {

class CacheMap : public PositionView {
    Q_OBJECT

public:
    CacheMap();

    // Sets the text that is shown instead of the rows while there are no layers.
    void setPlaceholder(const QString& text) { placeholder_ = text; }

    // Without a record, the rows are those of an empty cache with the layers of `model`.
    void setStep(SharedStepRecord record, int contextTokens, const std::vector<LayerSummary>& model);

    // A script's cache has no pages and no known size. Each layer has a length, and its `slots` are its capacity.
    void setScriptStep(SharedStepRecord record);

    // The devices are shown in a column if there is one device name for each layer.
    void setDevices(std::vector<std::string> layerDevices);
    QString deviceOf(int layer) const;

    // A new mark is scrolled into view.
    void markFault(const std::optional<CacheMark>& mark);
    const std::optional<CacheMark>& faultMark() const { return fault_; }

    const SharedStepRecord& record() const { return record_; }
    const std::vector<LayerRecord>& layers() const { return record_ ? record_->layers : emptyLayers_; }
    const CacheRows& rows() const { return rows_; }

protected:
    void arrange() override;
    QString describe(QPoint point) const override;
    void paintEvent(QPaintEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;

private:
    // The positions of the columns beside the track, in viewport coordinates.
    struct Columns {
        int occupancyRight = 0;
        int bytesRight = 0;
        int deviceRight = 0;
        bool hasFigures = true;  // the right-hand columns, which are hidden while the track is zoomed
    };

    void paintHeadings(QPainter& painter) const;
    void paintFoldName(QPainter& painter, int index) const;
    void paintRow(QPainter& painter, int index) const;
    void paintContents(QPainter& painter, int index) const;
    void paintStates(QPainter& painter, int index) const;
    void paintWriteHead(QPainter& painter) const;
    void paintFault(QPainter& painter) const;
    void paintFlag(QPainter& painter, int x, double tipOffset, const QColor& color, const QString& label) const;
    QRectF barOf(int index, PositionRange positions) const;
    QString describeRow(const CacheRow& row) const;
    std::optional<int> faultRow() const;
    void scrollToFault();
    void toggleFold(int index);

    SharedStepRecord record_;
    std::vector<LayerSummary> model_;
    std::vector<LayerRecord> emptyLayers_;
    CacheRows rows_;
    std::set<int> openFolds_;
    std::vector<std::string> devices_;
    std::optional<CacheMark> fault_;
    int contextTokens_ = 0;
    bool isScripts_ = false;
    QString placeholder_;
    Columns columns_;
};

}  // namespace kvscope
