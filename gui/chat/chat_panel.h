// The middle of the window: banners, the conversation or a welcome in its place, and the message box.
#pragma once

#include <QFrame>

class QLabel;
class QPushButton;
class QStackedWidget;

namespace kvscope {

class AnswerSettings;
class AnswerStream;
class Banner;
class ChatLegend;
class ChatOverlay;
class ChatState;
class CommandLink;
class Composer;
class ConstraintEditor;
class Highlights;
class Inspection;
class ModelState;
class Selection;
class Steering;
class Switch;

class ChatPanel : public QFrame {
    Q_OBJECT

public:
    // `notices` is shown above the chat.
    ChatPanel(ModelState& model, AnswerSettings& settings, Selection& selection, AnswerStream& stream, ChatState& chat,
              Steering& steering, Inspection& inspection, const Highlights& highlights, QWidget* notices);

    Composer& composer() const { return *composer_; }
    void toggleRawView();
    void showRawView();
    void toggleTint();

Q_SIGNALS:
    void folderRequested();
    void fileRequested();
    void libraryRequested();
    void tourRequested();

private:
    void setUpViewBar();
    QWidget* makeWelcome();
    QWidget* makeChat(ChatState& chat);

    void restoreDraft(const QString& reason, const QString& refused);
    void refresh();
    void refreshBanners();
    void refreshWelcome();

    ModelState& model_;
    AnswerSettings& settings_;
    Selection& selection_;
    Banner* weightsLost_;
    Banner* unloaded_;
    Banner* refusal_;
    Banner* greedy_;
    ConstraintEditor* constraint_;
    ChatOverlay* overlay_;
    QWidget* viewBar_;
    QPushButton* showsText_;
    QPushButton* showsRaw_;
    Switch* tint_;
    ChatLegend* legend_;
    Composer* composer_;
    CommandLink* commands_;
    QWidget* inputs_ = nullptr;  // the widgets that are hidden while a recording is shown
    QStackedWidget* pages_ = nullptr;
    QLabel* welcomeTitle_ = nullptr;
    QLabel* welcomeFacts_ = nullptr;
    QLabel* welcomeText_ = nullptr;
    QWidget* welcomeChoices_ = nullptr;
};

}  // namespace kvscope
