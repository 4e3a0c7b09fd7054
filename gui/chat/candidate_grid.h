// Several answers to one question as cards side by side, until one is kept.
#pragma once

#include <QWidget>

#include <vector>

class QGridLayout;
class QPushButton;

namespace kvscope {

class ChatOverlay;
class ChatState;
class Selection;

class CandidateGrid : public QWidget {
    Q_OBJECT

public:
    CandidateGrid(Selection& selection, ChatState& chat, const ChatOverlay& overlay);

Q_SIGNALS:
    void kept();

protected:
    void resizeEvent(QResizeEvent* event) override;

private:
    struct Card {
        QWidget* frame = nullptr;
        QPushButton* title = nullptr;
    };

    Card makeCard(int candidate);
    void arrange();
    void markInspected();

    Selection& selection_;
    ChatState& chat_;
    const ChatOverlay& overlay_;
    QGridLayout* grid_;
    std::vector<Card> cards_;  // those past the last candidate are hidden
};

}  // namespace kvscope
