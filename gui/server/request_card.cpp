#include "server/request_card.h"

#include "common/served_wording.h"
#include "server/miss_sign.h"
#include "server/prompt_diff_view.h"
#include "state/shown_request.h"
#include "widgets/widgets.h"

#include <QComboBox>
#include <QLabel>
#include <QPushButton>

#include <algorithm>

namespace kvscope {

RequestCard::RequestCard(ShownRequest& shown)
    : shown_(shown), title_(makeLabel({}, "heading", "requestTitle")),
      facts_(makeWrappingLabel({}, "muted", "requestFacts")), answers_(new QComboBox),
      continue_(makeButton("continueAsChat", "Continue as a chat")),
      explanation_(makeWrappingLabel({}, "", "missExplanation")), diff_(new PromptDiffView),
      toToken_(makeButton("goToMissedToken", {}, "link")), toEarlier_(makeButton("goToEarlierRequest", {}, "link")),
      miss_(makeMissSection()) {
    setObjectName("requestCard");
    setProperty("look", "strip");
    title_->setMinimumWidth(1);
    facts_->setFont(scaledFont(font(), 0.92));
    answers_->setObjectName("requestAnswers");
    answers_->setAccessibleName("The answer that is shown");
    answers_->setFocusPolicy(Qt::TabFocus);
    QPushButton* back = makeButton("leaveRequest", "Back to my chat");
    back->setToolTip("Your own chat has stayed as it was (Esc)");
    makeColumn(this, {.margins = {12, 8, 10, 8}, .spacing = 4},
               {makeRow(nullptr, {.spacing = 6}, {{title_, 1}, continue_, back}),
                makeRow(nullptr, {.spacing = 6}, {{facts_, 1}, answers_}), miss_});

    connect(back, &QPushButton::clicked, &shown, &ShownRequest::close);
    connect(continue_, &QPushButton::clicked, this, &RequestCard::continuationRequested);
    connect(answers_, &QComboBox::activated, this,
            [this](int answer) { shown_.show({shown_.answer()->request, answer}); });
    connect(toToken_, &QPushButton::clicked, this, [this] {
        shown_.selectMissedToken();
        Q_EMIT missedTokenSelected();
    });
    connect(toEarlier_, &QPushButton::clicked, this, [this] {
        if (const std::optional<AnswerRef> earlier = shown_.earlierAnswer()) {
            shown_.show(*earlier);
        }
    });
    connect(&shown, &ShownRequest::changed, this, &RequestCard::refresh);
    hide();
}

QWidget* RequestCard::makeMissSection() {
    auto* sign = new Swatch({missSignSize, missSignSize},
                            [](QPainter& painter, const QRect& area) { paintMissSign(painter, area.topLeft()); });
    explanation_->setTextInteractionFlags(Qt::TextSelectableByMouse);
    auto* section = new QWidget;
    makeColumn(section, {.margins = {0, 4, 0, 0}, .spacing = 5},
               {makeRow(nullptr, {.spacing = 6}, {{sign, 0, Qt::AlignTop}, {explanation_, 1}}), diff_,
                makeRow(nullptr, {.spacing = 10}, {toToken_, toEarlier_, spareRoom})});
    return section;
}

void RequestCard::refresh() {
    if (shown_.answer()) {
        const ServedRequest& request = shown_.row().request;
        const QString status = request.status >= 400 ? QString(" with %1").arg(request.status) : "";
        const bool hasLeft = request.state == ServedRequest::State::Disconnected;
        title_->setText(dotted({QString("Request %1").arg(request.number), stateTextOf(request) + status}));
        facts_->setText(dotted({originOf(request), hasLeft ? "the connection ended before the answer" : "",
                                shown_.row().answers > 1 ? tokenCountsOf(request) : ""}));
        const QString problem = shown_.continuationProblem();
        continue_->setEnabled(problem.isEmpty());
        continue_->setToolTip(problem.isEmpty() ? "Begin a conversation with these messages and tools, and save it"
                                                : problem);
        refreshAnswers();
        refreshMiss();
    }
    setVisible(shown_.answer().has_value());
}

void RequestCard::refreshAnswers() {
    const ServedRow& row = shown_.row();
    const int perPrompt = row.answers / std::max(1, row.prompts);
    const auto nameOfAnswer = [&](int answer) {
        const QString prompt = QString("Prompt %1").arg(answer / perPrompt + 1);
        return dotted({row.prompts > 1 ? prompt : "", perPrompt > 1 ? candidateName(answer % perPrompt) : ""});
    };
    if (row.answers > 1 &&
        (answers_->count() != row.answers || answers_->itemText(row.answers - 1) != nameOfAnswer(row.answers - 1))) {
        answers_->clear();
        for (int answer = 0; answer < row.answers; ++answer) {
            answers_->addItem(nameOfAnswer(answer));
        }
    }
    answers_->setCurrentIndex(shown_.answer()->answer);
    answers_->setVisible(row.answers > 1);
}

void RequestCard::refreshMiss() {
    const std::optional<CacheMiss>& miss = shown_.miss();
    miss_->setVisible(miss.has_value());
    if (!miss) {
        return;
    }
    const std::optional<AnswerRef> earlier = shown_.earlierAnswer();
    explanation_->setText(QString::fromStdString(explain(*miss)));
    diff_->setDiff(miss->diff, earlier ? QString("#%1").arg(earlier->request) : "earlier",
                   QString("#%1").arg(shown_.answer()->request));
    toToken_->setText("Go to token " + countText(miss->token));
    toToken_->setEnabled(shown_.canSelectMissedToken());
    toEarlier_->setText(earlier ? QString("Go to request %1").arg(earlier->request)
                                : "The earlier prompt is not in the list");
    toEarlier_->setEnabled(earlier.has_value());
    toEarlier_->setVisible(miss->diff.has_value());
}

}  // namespace kvscope
