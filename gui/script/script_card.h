// The card above a script's texts: the verdict on the run, and how far reading and explaining it have come.
#pragma once

#include <QFrame>

class QLabel;
class QPushButton;
class QScrollArea;

namespace kvscope {

class CodeLabel;
class ModelState;
class ScriptSteps;
class Selection;
class ShownScript;

class ScriptCard : public QFrame {
public:
    ScriptCard(ShownScript& shown, Selection& selection, const ModelState& model);

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    void addModelMenu();
    void refresh();
    void showVerdict(const ScriptSteps& steps);
    void showState(const ScriptSteps& steps);
    void fitDetails();

    ShownScript& shown_;
    Selection& selection_;
    const ModelState& model_;
    QLabel* title_;
    QPushButton* place_;
    QLabel* evidence_;
    CodeLabel* message_;
    CodeLabel* remedy_;
    CodeLabel* notes_;
    QLabel* origin_;
    QScrollArea* details_ = nullptr;
    QLabel* state_;
    QPushButton* stop_;
    QPushButton* again_;
    QPushButton* chooseModel_;
};

}  // namespace kvscope
