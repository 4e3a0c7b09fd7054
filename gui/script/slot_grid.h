// The rows of one call of a script, slot by slot: each token, its position, and whether the mask hides it. The slots
// of later calls follow in outline. Only the rows in view are looked up, and only the slots in view are painted.
#pragma once

#include "inspector/position_view.h"
#include "state/script_view.h"

#include <map>

namespace kvscope {

class SlotGrid : public PositionView {
    Q_OBJECT

public:
    SlotGrid();

    // Shows the step's call, and scrolls to a step that is new. Without a step the grid is empty.
    void setStep(SharedScriptView script, std::optional<ScriptStep> step);

    QString describeCell(Cell cell) const;

Q_SIGNALS:
    void stepChosen(kvscope::ScriptStep step);

protected:
    void arrange() override;
    QString describe(QPoint point) const override;
    void paintEvent(QPaintEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;

private:
    const RowSlot& slotAt(Cell cell) const;
    std::optional<ScriptStep> stepAt(Cell cell) const;
    void paintCell(QPainter& painter, Cell cell) const;
    void paintOutline(QPainter& painter, Cell cell, const QColor& color) const;
    void revealStep();
    void choosePointedCell();

    SharedScriptView script_;
    std::optional<ScriptStep> step_;
    int slots_ = 0;  // of the longest text that the call's rows go on to
    mutable std::map<int, std::vector<RowSlot>> rows_;
    mutable TextCache tokens_;
};

}  // namespace kvscope
