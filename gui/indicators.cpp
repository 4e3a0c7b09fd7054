#include "indicators.h"

#include "widgets.h"
#include "wording.h"
#include "workbench.h"

#include <QBoxLayout>
#include <QLabel>
#include <QProgressBar>
#include <QPushButton>
#include <QStatusBar>
#include <QToolButton>

namespace kvscope {
namespace {

// Calls `refresh` now and after every change, for as long as `owner` lives.
template <typename Refresh>
void follow(const Workbench& workbench, QWidget* owner, const Refresh& refresh) {
    QObject::connect(&workbench, &Workbench::activityChanged, owner, refresh);
    QObject::connect(&workbench, &Workbench::inspectedStepChanged, owner, refresh);
    QObject::connect(&workbench, &Workbench::fileJobsChanged, owner, refresh);
    QObject::connect(&workbench.conversation(), &ConversationModel::dataChanged, owner, refresh);
    refresh();
}

bool hasBegunWriting(const ConversationModel& conversation) {
    return std::ranges::any_of(std::span(conversation.turns()).subspan(conversation.firstAnswerRow()),
                               [](const Turn& answer) { return !answer.tokens.empty(); });
}

QString activityText(const Workbench& workbench) {
    switch (workbench.activity()) {
    case Workbench::Activity::Loading: return "Loading the model…";
    case Workbench::Activity::Unloading: return "Unloading the model…";
    case Workbench::Activity::Answering:
        return hasBegunWriting(workbench.conversation()) ? "Writing…" : "Reading the prompt…";
    case Workbench::Activity::RunningLab: return "Running the fault lab…";
    case Workbench::Activity::Examining: return "Examining the model…";
    case Workbench::Activity::Comparing: return "Comparing logits…";
    case Workbench::Activity::Idle: break;
    }
    if (workbench.hasFileJobs()) {
        return "Busy with a capture’s file…";
    }
    if (!workbench.conversation().candidates().empty()) {
        return "Keep one of the answers to go on";
    }
    return workbench.model() ? "Ready" : "No model";
}

QString speedsOf(const Turn& answer) {
    const QString reading = "Prompt " + speedText(answer.reading.perSecond());
    const QString writing =
        (answer.isCandidate ? " · Each answer " : " · Answer ") + speedText(answer.writing.perSecond());
    return answer.writing.tokens > 0 ? reading + writing : reading;
}

}  // namespace

QStatusBar* makeStatusBar(const Workbench& workbench, QWidget* downloads) {
    QLabel* activity = makeLabel();
    QLabel* speed = makeLabel();
    speed->setObjectName("speed");
    speed->setToolTip("Tokens a second, over the latest answer");
    QLabel* context = makeLabel();
    context->setObjectName("contextUse");
    context->setToolTip("Positions in use, and the most that the chat can have");
    auto* meter = new QProgressBar;
    meter->setAccessibleName("Context in use");
    meter->setTextVisible(false);
    meter->setFixedWidth(110);

    auto* bar = new QStatusBar;
    bar->setSizeGripEnabled(false);
    bar->setContentsMargins(2, 0, 12, 0);
    bar->addWidget(activity);
    bar->addWidget(downloads, 1);
    for (QLabel* label : {speed, context}) {
        label->setAlignment(Qt::AlignRight | Qt::AlignVCenter);
        bar->addPermanentWidget(withSteadyWidth(label));
    }
    bar->addPermanentWidget(meter);
    follow(workbench, bar, [=, &workbench] {
        const auto& model = workbench.model();
        const Turn* answer = workbench.liveAnswer();
        const int used = answer != nullptr ? answer->latestStep->position + 1 : 0;
        activity->setText(activityText(workbench));
        speed->setText(answer != nullptr ? speedsOf(*answer) : "");
        context->setText(model ? "Context " + countText(used) + " / " + countText(model->contextTokens) : "");
        meter->setVisible(model.has_value());
        meter->setMaximum(model ? model->contextTokens : 1);
        meter->setValue(used);
    });
    return bar;
}

QWidget* makeTokenStepper(Workbench& workbench) {
    QLabel* state = makeLabel({}, "muted");
    state->setObjectName("inspecting");
    state->setAlignment(Qt::AlignRight | Qt::AlignVCenter);
    state->setMinimumWidth(1);
    QPushButton* live = makeButton("backToLive", "Back to live");
    live->setToolTip("Follow the newest token again (Esc)");
    QObject::connect(live, &QPushButton::clicked, &workbench, [&workbench] { workbench.selectToken(std::nullopt); });
    const auto makeStep = [&workbench](const char* name, Glyph glyph, const QString& purpose, int offset) {
        QToolButton* button = makeIconButton(name, glyph, purpose);
        button->setAutoRepeat(true);
        QObject::connect(button, &QToolButton::clicked, &workbench,
                         [&workbench, offset] { workbench.selectBeside(offset); });
        return button;
    };
    QToolButton* previous = makeStep("previousToken", Glyph::Previous, "Previous token", -1);
    QToolButton* next = makeStep("nextToken", Glyph::Next, "Next token", 1);

    auto* stepper = new QWidget;
    stepper->setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Preferred);
    auto* row = new QHBoxLayout(stepper);
    row->setContentsMargins(0, 0, 0, 0);
    row->addWidget(state, 1);
    row->addWidget(live);
    row->addWidget(previous);
    row->addWidget(next);

    follow(workbench, stepper, [=, &workbench] {
        const auto& selected = workbench.selectedToken();
        if (selected) {
            const Turn& turn = workbench.shown().turns()[selected->turn];
            const auto& model = workbench.model();
            const bool byAnother = model && !turn.isRecorded && turn.modelName != titleOf(*model).toStdString();
            state->setText(
                QString("Token %1 of %2").arg(countText(selected->token + 1), countText(std::ssize(turn.tokens))) +
                (byAnother ? ", by an earlier model" : ""));
        } else if (const auto& inPrompt = workbench.selectedPromptToken()) {
            state->setText(QString("Prompt, position %1").arg(countText(inPrompt->position)));
        } else if (workbench.inspectsFault()) {
            state->setText("Just before the fault");
        } else if (workbench.shownCapture()) {
            state->setText("End of the recording");
        } else {
            state->setText(workbench.tokenBeside(0) ? "Live · click a token to inspect it" : "");
        }
        live->setVisible(!workbench.shownCapture() && (workbench.hasSelection() || workbench.inspectsFault()));
        previous->setEnabled(workbench.canSelectBeside(-1));
        next->setEnabled(workbench.canSelectBeside(1));
    });
    return stepper;
}

}  // namespace kvscope
