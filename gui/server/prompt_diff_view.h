// Two lines that show where a prompt parts from an earlier one, with the differences one above the other.
#pragma once

#include "protocol/cache_miss.h"

#include <QWidget>

namespace kvscope {

// Removed text has a minus sign and is struck through, and added text has a plus sign and is underlined. The tooltip
// has whatever does not fit.
class PromptDiffView : public QWidget {
public:
    PromptDiffView();

    // The view is hidden without a diff. The names stand before the two lines.
    void setDiff(const std::optional<PromptDiff>& diff, const QString& earlierName, const QString& laterName);

    QSize sizeHint() const override;

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    struct Side {
        QString name;
        QString difference;
    };

    void paintSide(QPainter& painter, const QRect& line, const Side& side, bool isRemoved) const;

    QString before_;
    QString after_;
    Side earlier_;
    Side later_;
};

}  // namespace kvscope
