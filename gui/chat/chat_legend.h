// The legend under the chat, which explains the colours and marks on its text. It lists only those in use.
#pragma once

#include "chat/text_marks.h"

#include <QWidget>

class QLabel;
class QPushButton;

namespace kvscope {

class ChatOverlay;
class Inspection;

class ChatLegend : public QWidget {
public:
    ChatLegend(Inspection& inspection, const ChatOverlay& overlay);

    // Limits the legend to the tint, which is the only mark that the raw view draws.
    void setTintOnly(bool isTintOnly);

private:
    struct MarginNote {
        MarginMark::Kind kind = MarginMark::Kind::LeftWindow;
        QWidget* row = nullptr;
        QLabel* words = nullptr;
    };

    QWidget* makeTintRow();
    void refresh();

    Inspection& inspection_;
    const ChatOverlay& overlay_;
    bool isTintOnly_ = false;
    QWidget* tint_ = nullptr;
    QPushButton* scorePrompt_ = nullptr;
    QLabel* scoring_ = nullptr;
    QWidget* attention_ = nullptr;
    QLabel* attentionWords_ = nullptr;
    std::vector<MarginNote> marginNotes_;
};

}  // namespace kvscope
