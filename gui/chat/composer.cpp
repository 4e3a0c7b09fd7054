#include "chat/composer.h"

#include "chat/message_field.h"
#include "common/wording.h"
#include "state/answer_settings.h"
#include "state/answer_stream.h"
#include "state/chat_state.h"
#include "state/model_state.h"
#include "widgets/widgets.h"

#include <QComboBox>
#include <QGuiApplication>
#include <QInputMethod>
#include <QPushButton>
#include <QStyledItemDelegate>

namespace kvscope {

Composer::Composer(ModelState& model, AnswerSettings& settings, AnswerStream& stream, ChatState& chat,
                   QWidget* constraintToggle)
    : model_(model), settings_(settings), stream_(stream), chat_(chat),
      box_(new MessageField("composer", 8, "Send a message (Shift+Enter for a new line)")),
      adapter_(new Switch("adapterSwitch")), regenerate_(makeButton("regenerate", "Regenerate")),
      complete_(makeButton("complete", "Complete")), stop_(makeButton("stop", "Stop", "primary")),
      send_(makeButton("send", "Send", "primary")) {
    setObjectName("composerFrame");
    setFocusProxy(box_);
    box_->setAccessibleName("Message");
    regenerate_->setIcon(glyphIcon(Glyph::Regenerate));
    regenerate_->setAccessibleName("Regenerate");
    regenerate_->setToolTip("Answer the last message again (Ctrl+R)");
    complete_->setToolTip("Have the model go on with this text as it is: with no template, system prompt or earlier "
                          "message (Ctrl+Enter)");
    stop_->setToolTip("Stop the answer (Esc)");
    send_->setToolTip("Send the message (Enter)");

    spareRow_ = new QVBoxLayout;
    buttons_ =
        makeRow(nullptr, {.spacing = 8},
                {makeAnswerCount(), constraintToggle, adapter_, spareRoom, regenerate_, complete_, stop_, send_});
    for (QPushButton* button : {regenerate_, complete_, stop_, send_}) {
        button->setMinimumWidth(button == stop_ || button == send_ ? 72 : 0);
        button->setSizePolicy(QSizePolicy::Fixed, QSizePolicy::Preferred);
    }
    makeColumn(this, {.margins = {8, 7, 8, 8}, .spacing = 2}, {box_, spareRow_, buttons_});

    connect(box_, &MessageField::textChanged, this, [this] {
        chat_.draft().setMessage(box_->text());
        refresh();
    });
    connect(&chat.draft(), &Draft::replaced, this, [this] {
        sendsWhenReady_ = false;  // the waiting text belonged to the previous conversation
        const QSignalBlocker notTyped(box_);
        box_->setText(chat_.draft().message());
        refresh();
    });
    connect(box_, &MessageField::submitted, this, [this](Qt::KeyboardModifiers modifiers) {
        submit(offersCompletion_ && modifiers.testFlag(Qt::ControlModifier));
    });
    connect(regenerate_, &QPushButton::clicked, &chat, &ChatState::regenerate);
    connect(complete_, &QPushButton::clicked, this, [this] { submit(true); });
    connect(stop_, &QPushButton::clicked, &stream, &AnswerStream::stop);
    connect(send_, &QPushButton::clicked, this, [this] { submit(false); });
    connect(adapter_, &Switch::clicked, &model, &ModelState::switchAdapter);
    connect(&model, &ModelState::changed, this, &Composer::refresh);
    connect(&chat.conversation(), &ConversationModel::modelReset, this, &Composer::refresh);
    connect(&settings, &AnswerSettings::changed, this, &Composer::refresh);
    connect(&stream, &AnswerStream::changed, this, [this] {
        refresh();
        if (sendsWhenReady_) {
            submit(false);
        }
    });
    refresh();
}

QWidget* Composer::makeAnswerCount() {
    answerCount_ = new QComboBox;
    answerCount_->setObjectName("answerCount");
    answerCount_->setAccessibleName("Number of answers");
    answerCount_->setToolTip("Write several answers side by side from one prompt, and keep one");
    answerCount_->setItemDelegate(new QStyledItemDelegate(answerCount_));  // the default ignores the style sheet
    answerCount_->setFocusPolicy(Qt::TabFocus);
    answerCount_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
    connect(answerCount_, &QComboBox::activated, this, [this](int row) { settings_.setAnswerCount(row + 1); });
    return answerCount_;
}

void Composer::resizeEvent(QResizeEvent* event) {
    QFrame::resizeEvent(event);
    fitButtons();
}

void Composer::fitButtons() {
    const bool isNarrow = width() < (offersCompletion_ ? 46 : 41) * fontMetrics().height();
    (isNarrow ? buttons_ : spareRow_)->removeWidget(adapter_);
    if (QBoxLayout* row = isNarrow ? spareRow_ : buttons_; row->indexOf(adapter_) < 0) {
        row->insertWidget(isNarrow ? 0 : 2, adapter_);
    }
    regenerate_->setText(isNarrow ? "" : "Regenerate");
    regenerate_->setShortcut(QKeySequence("Ctrl+R"));  // setText clears the shortcut
}

void Composer::setOffersCompletion(bool offers) {
    offersCompletion_ = offers;
    fitButtons();
    refresh();
}

void Composer::sendWhenReady(const QString& text) {
    box_->setText(text);
    sendsWhenReady_ = true;
    submit(false);
}

void Composer::submit(bool isPlain) {
    if (box_->isComposing()) {
        QGuiApplication::inputMethod()->commit();
    }
    if (stream_.canStart() && !box_->isBlank()) {
        const QString text = box_->text();
        sendsWhenReady_ = false;
        box_->clear();
        chat_.send(text, isPlain);
    }
}

void Composer::restore(const QString& draft) {
    if (const QString typedSince = box_->text(); !draft.isEmpty()) {
        box_->setText(typedSince.isEmpty() ? draft : draft + '\n' + typedSince);
    }
}

void Composer::refresh() {
    const bool isAnswering = stream_.isRunning();
    refreshAdapter();
    refreshAnswerCount();
    regenerate_->setVisible(!chat_.conversation().turns().empty());
    regenerate_->setEnabled(chat_.canRegenerate());
    (isAnswering ? send_ : stop_)->hide();
    (isAnswering ? stop_ : send_)->show();
    send_->setEnabled(stream_.canStart() && !box_->isBlank());
    complete_->setVisible(offersCompletion_);
    complete_->setEnabled(send_->isEnabled());
}

void Composer::refreshAdapter() {
    const auto& adapter = model_.adapter();
    const ModelChoice& choice = model_.currentChoice();
    const auto& model = model_.summary();
    adapter_->setVisible(adapter && model && choice.source.toStdString() == model->source);
    if (adapter) {
        adapter_->setChecked(!choice.adapter.isEmpty());
        adapter_->setText("Adapter: " + shortModelName(adapter->name.toStdString()).replace('&', "&&"));
        adapter_->setToolTip(plainToolTip(adapter->name + "\nSwitching it reloads the model. The chat stays."));
    }
}

void Composer::refreshAnswerCount() {
    if (answerCount_->count() != settings_.mostAnswers()) {
        answerCount_->clear();
        for (int count = 1; count <= settings_.mostAnswers(); ++count) {
            answerCount_->addItem(countText(count, "answer"));
        }
    }
    const int count = settings_.answerCount();
    answerCount_->setCurrentIndex(count - 1);
    setLook(answerCount_, count > 1 ? "on" : "off");
}

}  // namespace kvscope
