// What a remote engine tells of its cache: the prompt tokens that it reused, and its own /metrics.
#pragma once

#include "state/selection.h"

#include <QWidget>

class QLabel;
class QProgressBar;
class QStandardItemModel;
class QTableView;

namespace kvscope {

// The metrics are read only while the view is visible.
class RemoteCacheView : public QWidget {
public:
    RemoteCacheView(Requests& requests, const Selection& selection);

protected:
    void showEvent(QShowEvent* event) override;
    void hideEvent(QHideEvent* event) override;

private:
    void showReuse();
    void showMetrics(const EngineMetrics& metrics);
    void endReading(const RequestEnded& ending);

    const Selection& selection_;
    QLabel* reuse_;
    QProgressBar* share_;
    QLabel* problem_;
    QStandardItemModel* rows_;
    QTableView* table_;
    RequestSlot reading_;
    QTimer nextReading_;
};

}  // namespace kvscope
