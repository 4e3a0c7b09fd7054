// The cache inspector: totals, and the inspected step by layer or by page, each with its legend.
#pragma once

#include <QWidget>

class QLabel;
class QPushButton;

namespace kvscope {

class CacheMap;
class Highlights;
class Inspection;
class PageView;
class Selection;

class CachePanel : public QWidget {
public:
    CachePanel(Selection& selection, Inspection& inspection, Highlights& highlights);

    // The dock's title bar takes ownership of these.
    QLabel* summary() const { return summary_; }
    QWidget* viewChoice() const { return viewChoice_; }

    void showLayers();

    // `view` takes the place of the layers and the pages, except for a file that is shown.
    void setStandIn(QWidget* view);

private:
    void followCandidates();
    void refresh();
    void showScript();
    void followPointer();
    void refreshLegend();
    QString describeNorms(int layer, int position) const;

    Selection& selection_;
    Inspection& inspection_;
    Highlights& highlights_;
    QLabel* summary_;
    CacheMap* map_;
    PageView* pages_;
    QWidget* viewChoice_;
    QPushButton* showsLayers_;
    QPushButton* showsPages_;
    QWidget* standIn_ = nullptr;
    bool turnedToPages_ = false;  // the panel switched to the page view by itself, to show the candidates
};

}  // namespace kvscope
