// The layers panel: shows in which layer the selected token emerges, and whether the KV cache passes its check.
#pragma once

#include <QWidget>

class QLabel;
class QPushButton;
class QTableView;

namespace kvscope {

class Inspection;
class LayersModel;

class LayersPanel : public QWidget {
public:
    explicit LayersPanel(Inspection& inspection);

private:
    void setUpTable();
    void refresh();
    void refreshVerdict();

    Inspection& inspection_;
    LayersModel* model_;
    QLabel* placeholder_;
    QWidget* content_;
    QLabel* forming_;
    QPushButton* check_;
    QLabel* verdict_;
    QTableView* table_;
};

}  // namespace kvscope
