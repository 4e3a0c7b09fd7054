// The tour: a bundled recording, and a strip of short steps that each point at a panel. It needs no model or network.
#pragma once

#include "protocol/answer.h"

#include <QPointer>
#include <QToolBar>

class QLabel;
class QMainWindow;
class QPushButton;

namespace kvscope {

class Docks;
class FaultList;
class Selection;

class Tour : public QToolBar {
public:
    // The tour takes a row under the window's tool bar, and is hidden until it starts.
    Tour(QMainWindow& window, Selection& selection, FaultList& faults, Docks& docks);

    void start();

private:
    void goTo(int step);

    QMainWindow& window_;
    Selection& selection_;
    FaultList& faults_;
    Docks& docks_;
    SharedCapture capture_;
    int step_ = 0;
    QLabel* title_;
    QLabel* text_;
    QPushButton* back_;
    QPushButton* next_;
    QPointer<QWidget> ring_;
};

}  // namespace kvscope
