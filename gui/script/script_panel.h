// The Script panel: the calls of a script's recording, and the rows of the one that is inspected.
#pragma once

#include <QWidget>

class QLabel;
class QTableView;

namespace kvscope {

class CallTable;
class Selection;
class SlotGrid;

class ScriptPanel : public QWidget {
public:
    explicit ScriptPanel(Selection& selection);

    // The dock's title bar takes ownership of these.
    QLabel* summary() const { return summary_; }
    QWidget* tools() const { return tools_; }

    QSize sizeHint() const override { return {560, 190}; }

protected:
    void showEvent(QShowEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;

private:
    void setUpCalls();
    void refresh();
    void chooseCall(int call);

    Selection& selection_;
    CallTable* calls_;
    QTableView* table_;
    SlotGrid* grid_;
    QLabel* summary_;
    QWidget* tools_;
    bool isRefreshing_ = false;
};

}  // namespace kvscope
