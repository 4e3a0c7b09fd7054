#include "shell/indicators.h"

#include "common/wording.h"
#include "state/capture_files.h"
#include "state/script_view.h"
#include "state/shown_script.h"
#include "state/tools.h"
#include "widgets/widgets.h"

#include <QLabel>
#include <QProgressBar>
#include <QPushButton>
#include <QStatusBar>
#include <QToolButton>

namespace kvscope {
namespace {

// Calls `refresh` now, and whenever the inspected step or an answer changes, for as long as `owner` lives.
template <typename Refresh>
void follow(const Selection& selection, QWidget* owner, const Refresh& refresh) {
    QObject::connect(&selection, &Selection::inspectedStepChanged, owner, refresh);
    QObject::connect(&selection.conversation(), &ConversationModel::dataChanged, owner, refresh);
    QObject::connect(&selection.recording(), &ConversationModel::dataChanged, owner, refresh);
    refresh();
}

bool hasBegunWriting(const Conversation& conversation) {
    return std::ranges::any_of(std::span(conversation.turns()).subspan(conversation.firstAnswerRow()),
                               [](const Turn& answer) { return !answer.tokens.empty(); });
}

QString activityText(const ModelState& model, const Conversation& conversation, const AnswerStream& stream,
                     const Tools& tools, const CaptureFiles& files, const ShownScript& script) {
    const std::initializer_list<std::pair<bool, const char*>> byPrecedence{
        {model.isLoading(), model.isRemote() ? "Connecting…" : "Loading the model…"},
        {model.activity() == ModelState::Activity::Unloading, "Unloading the model…"},
        {stream.isRunning(), hasBegunWriting(conversation) ? "Writing…" : "Reading the prompt…"},
        {tools.lab.isRunning(), "Running the fault lab…"},
        {tools.doctor.isRunning(), "Examining the model…"},
        {tools.comparison.isRunning(), "Comparing logits…"},
        {script.isOpening(), "Reading the recording…"},
        {script.isExplaining(), "Explaining the recording…"},
        {files.isBusy(), "Busy with a capture’s file…"},
        {!conversation.candidates().empty(), "Keep one of the answers to go on"},
        {true, model.summary() ? "Ready" : "No model"}};
    return std::ranges::find(byPrecedence, true, &std::pair<bool, const char*>::first)->second;
}

QString speedsOf(const Turn& answer) {
    const QString reading = "Prompt " + speedText(answer.reading.perSecond());
    const QString writing = (answer.isCandidate ? "Each answer " : "Answer ") + speedText(answer.writing.perSecond());
    return dotted({answer.reading.tokens > 0 ? reading : "", answer.writing.tokens > 0 ? writing : ""});
}

}  // namespace

QStatusBar* makeStatusBar(const ModelState& model, const Selection& selection, const AnswerStream& stream,
                          const Tools& tools, const CaptureFiles& files, const ShownScript& script,
                          QWidget* downloads) {
    QLabel* activity = makeLabel();
    QLabel* speed = makeLabel({}, "", "speed");
    speed->setToolTip("Tokens a second, over the latest answer or the request that is shown");
    QLabel* context = makeLabel({}, "", "contextUse");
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
    const auto refresh = [=, &model, &selection, &stream, &tools, &files, &script] {
        const bool showsRequest = selection.showsRecording() && !selection.shownCapture();
        const Turn* answer = showsRequest ? &selection.recording().turns().back() : selection.liveAnswer();
        const int used = answer != nullptr && answer->latestStep ? answer->latestStep->position + 1 : 0;
        const int most = showsRequest ? answer->contextTokens : model.summary() ? model.summary()->contextTokens : 0;
        activity->setText(activityText(model, selection.conversation(), stream, tools, files, script));
        speed->setText(answer != nullptr ? speedsOf(*answer) : "");
        // A remote server may not tell its context size, or the length of the prompt.
        const bool isKnown = most > 0 && (answer == nullptr || used > 0);
        context->setText(isKnown ? "Context " + countText(used) + " / " + countText(most) : "");
        meter->setVisible(isKnown);
        meter->setMaximum(isKnown ? most : 1);
        meter->setValue(used);
    };
    QObject::connect(&stream, &AnswerStream::changed, bar, refresh);
    QObject::connect(&tools, &Tools::activityChanged, bar, refresh);
    QObject::connect(&files, &CaptureFiles::busyChanged, bar, refresh);
    QObject::connect(&script, &ShownScript::changed, bar, refresh);
    follow(selection, bar, refresh);
    return bar;
}

QWidget* makeTokenStepper(const ModelState& model, Selection& selection) {
    QLabel* state = makeLabel({}, "muted", "inspecting");
    state->setAlignment(Qt::AlignRight | Qt::AlignVCenter);
    state->setMinimumWidth(1);
    QPushButton* live = makeButton("backToLive", "Back to live");
    live->setToolTip("Follow the newest token again (Esc)");
    QObject::connect(live, &QPushButton::clicked, &selection, [&selection] { selection.selectToken(std::nullopt); });
    const auto makeStep = [&selection](const char* name, Glyph glyph, const QString& purpose, int offset) {
        QToolButton* button = makeIconButton(name, glyph, purpose);
        button->setAutoRepeat(true);
        QObject::connect(button, &QToolButton::clicked, &selection,
                         [&selection, offset] { selection.selectBeside(offset); });
        return button;
    };
    QToolButton* previous = makeStep("previousToken", Glyph::Previous, "Previous token", -1);
    QToolButton* next = makeStep("nextToken", Glyph::Next, "Next token", 1);

    auto* stepper = new QWidget;
    stepper->setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Preferred);
    makeRow(stepper, {.margins = {}}, {{state, 1}, live, previous, next});

    follow(selection, stepper, [=, &model, &selection] {
        const auto& selected = selection.selectedToken();
        const std::optional<ScriptStep> step = selection.inspectedScriptStep();
        if (step) {
            state->setText(QString("Call %1, row %2, slot %3")
                               .arg(countText(step->call), countText(step->row),
                                    countText(selection.shownScript()->steps.slotOf(*step))));
        } else if (selected) {
            const Turn& turn = selection.shown().turns()[selected->turn];
            const auto& loaded = model.summary();
            const bool byAnother = loaded && !turn.isRecorded && turn.modelName != titleOf(*loaded).toStdString();
            state->setText(
                QString("Token %1 of %2").arg(countText(selected->token + 1), countText(std::ssize(turn.tokens))) +
                (byAnother ? ", by an earlier model" : ""));
        } else if (const auto& inPrompt = selection.selectedPromptToken()) {
            state->setText(QString("Prompt, position %1").arg(countText(inPrompt->position)));
        } else if (selection.inspectsFault()) {
            state->setText("Just before the fault");
        } else if (selection.shownCapture()) {
            state->setText("End of the recording");
        } else {
            state->setText(selection.tokenBeside(0) ? "Live · click a token to inspect it" : "");
        }
        const bool hasLive = step ? !selection.shownScript()->steps.run().hasEnded : !selection.shownCapture();
        live->setVisible(hasLive &&
                         (selection.hasSelection() || selection.inspectsFault() || selection.selectedScriptStep()));
        previous->setEnabled(selection.canSelectBeside(-1));
        next->setEnabled(selection.canSelectBeside(1));
    });
    return stepper;
}

}  // namespace kvscope
