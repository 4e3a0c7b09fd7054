// The message box at the foot of the chat, with the buttons that send it and choose how it is answered.
#pragma once

#include <QFrame>

class QBoxLayout;
class QComboBox;
class QPushButton;

namespace kvscope {

class AnswerSettings;
class AnswerStream;
class ChatState;
class MessageField;
class ModelState;
class Switch;

class Composer : public QFrame {
    Q_OBJECT

public:
    Composer(ModelState& model, AnswerSettings& settings, AnswerStream& stream, ChatState& chat,
             QWidget* constraintToggle);

    // Puts `text` in the box, and sends it once a model is ready.
    void sendWhenReady(const QString& text);

    // Puts a refused message back into the box, before whatever has been typed since.
    void restore(const QString& draft);

    // Sets whether the user is offered a plain completion of the text, without the chat template.
    void setOffersCompletion(bool offers);

protected:
    void resizeEvent(QResizeEvent* event) override;

private:
    QWidget* makeAnswerCount();
    void submit(bool isPlain);
    void fitButtons();
    void refresh();
    void refreshAdapter();
    void refreshAnswerCount();

    ModelState& model_;
    AnswerSettings& settings_;
    AnswerStream& stream_;
    ChatState& chat_;
    bool sendsWhenReady_ = false;
    bool offersCompletion_ = false;
    MessageField* box_;
    Switch* adapter_;
    QPushButton* regenerate_;
    QPushButton* complete_;
    QPushButton* stop_;
    QPushButton* send_;
    QComboBox* answerCount_ = nullptr;
    QBoxLayout* buttons_ = nullptr;
    QBoxLayout* spareRow_ = nullptr;  // holds the adapter's switch when it does not fit beside the buttons
};

}  // namespace kvscope
