// The experts inspector: the experts of the inspected step's token, or the load of all experts over the chat.
#pragma once

#include <QWidget>

class QLabel;

namespace kvscope {

class ExpertChoiceMap;
class ExpertLoadMap;
class Inspection;
class Selection;

class ExpertsPanel : public QWidget {
public:
    ExpertsPanel(const Selection& selection, Inspection& inspection);

protected:
    void showEvent(QShowEvent* event) override;

private:
    void refresh();

    const Selection& selection_;
    Inspection& inspection_;
    QLabel* subject_;
    ExpertChoiceMap* choices_;
    ExpertLoadMap* load_;
};

}  // namespace kvscope
