#include "script/script_card.h"

#include "common/script_wording.h"
#include "files.h"
#include "state/script_view.h"
#include "state/shown_script.h"
#include "widgets/code_label.h"
#include "widgets/widgets.h"

#include <QEvent>
#include <QLabel>
#include <QMenu>
#include <QPushButton>
#include <QRegularExpression>
#include <QScrollArea>

#include <algorithm>

namespace kvscope {
namespace {

QString scriptParagraph(const std::string& text) {
    constexpr int longest = 1'500;
    return shortened(text, longest).simplified();
}

// "run.kvrec · chat.py · Transformers 5.27.1 · bfloat16 on cuda:0"
QString originOf(const ScriptRun& run) {
    const RecordedModel* model = run.models.empty() ? nullptr : &run.models.front();
    return dotted(
        {recordedName(toUtf8(run.file.filename())), recordedName(run.script),
         run.transformersVersion.empty() ? "" : "Transformers " + recordedName(run.transformersVersion),
         model != nullptr ? QString::fromUtf8(precisionNames.at(static_cast<std::size_t>(model->precision))) : "",
         model != nullptr ? recordedName(model->device) : ""});
}

// The verdict's message, its remedy and its notes.
QString wordsOf(const Explanation& explanation) {
    std::string words =
        explanation.diagnosis ? explanation.diagnosis->message + ' ' + explanation.diagnosis->remedy : "";
    for (const std::string& note : explanation.notes) {
        words += ' ' + note;
    }
    return QString::fromStdString(words);
}

// The explanation is worded for the command line, where these flags name other weights.
bool asksForWeights(const Explanation& explanation) {
    static const QRegularExpression flag("[ `](-m|--lora)\\b");
    return wordsOf(explanation).contains(flag);
}

bool quotesError(const Explanation& explanation, const RecordedError& error) {
    const std::string where = error.line.empty() ? "" : " at " + error.line;
    return wordsOf(explanation).contains(QString::fromStdString(error.exception + where + ':'));
}

QString notesOn(const ScriptSteps& steps) {
    constexpr int mostNotes = 20;
    QStringList lines;
    const SharedExplanation& explanation = steps.explanation();
    const std::vector<RecordedError>& errors = steps.run().errors;
    if (!errors.empty() && !(explanation && quotesError(*explanation, errors.back()))) {
        const RecordedError& error = errors.back();
        lines << QString("The script raised %1%2: %3")
                     .arg(recordedName(error.exception), error.line.empty() ? "" : " at " + recordedName(error.line),
                          scriptParagraph(error.message));
    }
    if (explanation) {
        lines << (explanation->diagnosis ? scriptParagraph(explanation->summary) : "");
        for (auto note = explanation->notes.begin(); note != explanation->notes.end() && lines.size() < mostNotes;
             ++note) {
            lines << scriptParagraph(*note);
        }
    }
    lines.removeAll(QString());
    return lines.join('\n');
}

}  // namespace

ScriptCard::ScriptCard(ShownScript& shown, Selection& selection, const ModelState& model)
    : shown_(shown), selection_(selection), model_(model), title_(makeLabel({}, "heading", "scriptVerdict")),
      place_(makeButton("goToBadStep", {}, "link")), evidence_(makeLabel({}, "", "scriptEvidence")),
      message_(new CodeLabel("", "scriptMessage")), remedy_(new CodeLabel("heading", "scriptRemedy")),
      notes_(new CodeLabel("muted", "scriptNotes")), origin_(makeWrappingLabel({}, "muted", "scriptOrigin")),
      state_(makeWrappingLabel({}, "muted", "scriptState")), stop_(makeButton("stopExplaining", "Stop", "link")),
      again_(makeButton("explainAgain", "Explain", "link")),
      chooseModel_(makeButton("chooseScriptModel", "Choose the model…", "link")) {
    setObjectName("scriptCard");
    title_->setFont(scaledFont(font(), 1.15));
    title_->setMinimumWidth(1);
    evidence_->setMinimumWidth(1);
    notes_->setFont(scaledFont(font(), 0.92));
    origin_->setFont(notes_->font());
    place_->setToolTip("Select the first step that went wrong");
    chooseModel_->setToolTip("Replay the run on other weights, as -m and --lora do on the command line");
    for (QLabel* label : {origin_, state_}) {
        label->setTextInteractionFlags(Qt::TextSelectableByMouse);
    }
    auto* text = new QWidget;
    text->setObjectName("scriptDetailsText");
    makeColumn(text, {.margins = {}, .spacing = 3}, {message_, remedy_, notes_, origin_});
    details_ = makeScrollArea(text);
    details_->setObjectName("scriptDetails");
    details_->setAccessibleName("The verdict’s details");
    details_->setFocusPolicy(Qt::TabFocus);
    details_->installEventFilter(this);
    QPushButton* back = makeButton("leaveScript", "Back to my chat");
    back->setToolTip("Close the recording (Esc)");
    makeColumn(this, {.margins = {12, 8, 10, 8}, .spacing = 3},
               {makeRow(nullptr, {.spacing = 6}, {{title_, 1}, back}),
                makeRow(nullptr, {.spacing = 6}, {place_, {evidence_, 1}}), details_,
                makeRow(nullptr, {.spacing = 8}, {{state_, 1}, stop_, again_, {chooseModel_, 0, Qt::AlignRight}})});
    addModelMenu();

    connect(back, &QPushButton::clicked, &selection, &Selection::closeRecording);
    connect(place_, &QPushButton::clicked, this,
            [this] { selection_.selectScriptStep(*selection_.shownScript()->steps.badStep()); });
    connect(stop_, &QPushButton::clicked, &shown, &ShownScript::stopExplaining);
    connect(again_, &QPushButton::clicked, this, [this] { shown_.explainWith(shown_.weights()); });
    connect(&shown, &ShownScript::changed, this, &ScriptCard::refresh);
    hide();
}

void ScriptCard::addModelMenu() {
    auto* menu = new QMenu(chooseModel_);
    menu->setObjectName("scriptModelMenu");
    const auto explainWith = [this](const QString& path) { shown_.explainWith({.source = path}); };
    QAction* loaded =
        menu->addAction("The &loaded model", this, [this] { shown_.explainWith(model_.currentChoice()); });
    loaded->setObjectName("explainWithLoaded");
    menu->addAction("A &folder…", this,
                    [this, explainWith] { askForFolder(window(), "Choose the script’s model", explainWith); });
    menu->addAction("A &GGUF file…", this, [this, explainWith] { askForGgufFile(window(), explainWith); });
    menu->addAction("An &adapter’s folder…", this, [this] {
        askForFolder(window(), "Choose the script’s adapter",
                     [this](const QString& path) { shown_.explainWith({shown_.weights().source, path}); });
    });
    connect(menu, &QMenu::aboutToShow, this, [this, loaded] { loaded->setEnabled(model_.isReady()); });
    chooseModel_->setMenu(menu);
}

void ScriptCard::refresh() {
    if (const SharedScriptView& script = selection_.shownScript()) {
        showVerdict(script->steps);
        showState(script->steps);
        fitDetails();
    }
    setVisible(selection_.shownScript() != nullptr);
}

void ScriptCard::showVerdict(const ScriptSteps& steps) {
    const Explanation* explanation = steps.explanation().get();
    const Diagnosis* diagnosis = explanation != nullptr && explanation->diagnosis ? &*explanation->diagnosis : nullptr;
    const bool isRight = explanation != nullptr && diagnosis == nullptr && !explanation->compared.empty();
    const bool isWhole = explanation != nullptr && steps.run().hasEnded && explanation->calls == steps.callCount();
    if (diagnosis != nullptr) {
        title_->setText(diagnosis->cause == Cause::Unknown
                            ? "It went wrong, for an unknown cause"
                            : "It went wrong: " + QString::fromUtf8(nameOf(diagnosis->cause)));
    } else if (isRight) {
        // Only the summary knows whether all of the run could be checked.
        title_->setText(isWhole ? "No mistake was found"
                                : "No mistake so far, in " + countText(explanation->calls, "call"));
    } else {
        title_->setText(explanation != nullptr              ? "No logits were compared"
                        : shown_.whyUnexplained().isEmpty() ? "Not explained yet"
                                                            : "Not explained");
    }
    setLook(this, diagnosis != nullptr ? "danger" : isRight ? "success" : "strip");

    const std::optional<ScriptStep> bad = steps.badStep();
    place_->setVisible(bad.has_value());
    if (bad) {
        place_->setText(QString("Call %1, row %2, position %3")
                            .arg(countText(bad->call), countText(bad->row), countText(diagnosis->place->position)));
    }
    const QString where = bad                      ? recordedName(steps.call(bad->call).line)
                          : steps.callCount() == 0 ? "Before the first call"
                                                   : "";
    const bool isReproduced = diagnosis != nullptr && diagnosis->isReproduced;
    const QString evidence = dotted({where, isReproduced ? "reproduced in our engine" : "not reproduced"});
    showText(evidence_, diagnosis != nullptr ? evidence : "");
    message_->setMessage(diagnosis != nullptr     ? scriptParagraph(diagnosis->message)
                         : explanation != nullptr ? scriptParagraph(explanation->summary)
                                                  : "");
    remedy_->setMessage(diagnosis != nullptr ? scriptParagraph(diagnosis->remedy) : "");
    notes_->setMessage(notesOn(steps));
    origin_->setText(breakable(originOf(steps.run())));
}

void ScriptCard::showState(const ScriptSteps& steps) {
    constexpr int longest = 300;
    const bool lacksWeights = steps.explanation() && !steps.explanation()->model && steps.callCount() > 0;
    const bool isStopped = !shown_.whyUnexplained().isEmpty();
    const QString reading = !shown_.readFailure().isEmpty() ? shown_.readFailure()
                            : steps.run().hasEnded          ? ""
                                                            : "Following: the script is running, or was killed";
    const QString explaining = shown_.isExplaining() ? shown_.activity() + "…"
                               : isStopped           ? shown_.whyUnexplained()
                               : lacksWeights        ? "Without the weights, tokens are shown as ids."
                                                     : "";
    showText(state_, breakable(dotted({reading.left(longest), explaining.left(longest)}).simplified()));
    stop_->setVisible(shown_.isExplaining());
    again_->setVisible(isStopped && !model_.isRemote());
    const bool mayBeOtherWeights = steps.explanation() && asksForWeights(*steps.explanation());
    chooseModel_->setVisible((lacksWeights || isStopped || mayBeOtherWeights) && !shown_.isExplaining() &&
                             !model_.isRemote());
}

// The details scroll once they would take too much room from the texts.
void ScriptCard::fitDetails() {
    const int most = std::max(5 * fontMetrics().lineSpacing(), window()->height() * 17 / 100);
    details_->setFixedHeight(std::min(most, details_->widget()->layout()->totalHeightForWidth(details_->width())));
}

bool ScriptCard::eventFilter(QObject* watched, QEvent* event) {
    if (event->type() == QEvent::Resize) {
        fitDetails();
    }
    return QFrame::eventFilter(watched, event);
}

}  // namespace kvscope
