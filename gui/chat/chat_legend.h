// Says, under the chat, what each colour and mark on its text means. It shows only those that are in use.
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

    // The raw view has the tint, but no other mark.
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
