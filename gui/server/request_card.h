// The card above a served request's messages: who sent it, why it missed the cache, and the ways on from there.
#pragma once

#include <QFrame>

class QComboBox;
class QLabel;
class QPushButton;

namespace kvscope {

class PromptDiffView;
class ShownRequest;

// The card is hidden while no request is shown.
class RequestCard : public QFrame {
    Q_OBJECT

public:
    explicit RequestCard(ShownRequest& shown);

Q_SIGNALS:
    void continuationRequested();
    void missedTokenSelected();

private:
    QWidget* makeMissSection();
    void refresh();
    void refreshAnswers();
    void refreshMiss();

    ShownRequest& shown_;
    QLabel* title_;
    QLabel* facts_;
    QComboBox* answers_;
    QPushButton* continue_;
    QLabel* explanation_;
    PromptDiffView* diff_;
    QPushButton* toToken_;
    QPushButton* toEarlier_;
    QWidget* miss_;
};

}  // namespace kvscope
