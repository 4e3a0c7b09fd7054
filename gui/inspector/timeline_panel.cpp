#include "inspector/timeline_panel.h"

#include "files.h"
#include "inspector/step_csv.h"
#include "inspector/timeline_plot.h"
#include "shell/menus.h"
#include "widgets.h"
#include "wording.h"
#include "workbench.h"

#include <QBoxLayout>
#include <QFileDialog>
#include <QLabel>
#include <QPushButton>
#include <QToolButton>

#include <algorithm>

namespace kvscope {

TimelinePanel::TimelinePanel(Workbench& workbench, const Menus& menus)
    : workbench_(workbench), plot_(new TimelinePlot(series_)), exported_(new Banner("exported", Banner::Kind::News)),
      exportFailure_(new Banner("exportFailure", Banner::Kind::Failure)), summary_(makeLabel({}, "muted")),
      tools_(new QWidget(this)), previous_(makeIconButton("timelinePrevious", Glyph::Previous, "Previous token")),
      next_(makeIconButton("timelineNext", Glyph::Next, "Next token")),
      live_(makeButton("timelineLive", "Live", "segment")), pause_(makeButton("pause", "Pause", "segment")),
      step_(makeButton("stepOneToken", "Step", "segment")), export_(makeButton("exportSteps", "CSV…", "segment")) {
    summary_->setObjectName("timelineSummary");
    summary_->setParent(this);
    setUpTools();
    addCommands(menus);
    setFocusProxy(plot_);

    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(0, 0, 0, 2);
    layout->setSpacing(2);
    layout->addWidget(exported_);
    layout->addWidget(exportFailure_);
    layout->addWidget(plot_, 1);

    connect(plot_, &TimelinePlot::pointChosen, this, &TimelinePanel::choosePoint);
    connect(plot_, &TimelinePlot::liveRequested, live_, &QPushButton::click);
    connect(&exportJob_, &BackgroundJob::failed, this, [this](const QString& message) {
        exportFailure_->setMessage("The steps were not exported. " + message);
        refreshTools();
        Q_EMIT exportEnded();
    });
    followConversation(workbench.conversation());
    followConversation(workbench.recording());
    connect(&workbench, &Workbench::recordingChanged, this, [this] { series_.forgetFrom(0); });
    for (const auto signal : {&Workbench::inspectedStepChanged, &Workbench::recordingChanged,
                              &Workbench::activityChanged, &Workbench::pauseChanged}) {
        connect(&workbench, signal, this, &TimelinePanel::refresh);
    }
    connect(&workbench.bridge(), &EngineBridge::stepped, this, [this] {
        if (workbench_.hasSelection()) {  // or else the inspected step has changed
            refresh();
        }
    });
}

void TimelinePanel::setUpTools() {
    live_->setToolTip("Follow the newest token again (End)");
    step_->setToolTip("Pause, and let the model write one more token (F9)");
    export_->setToolTip("Export each token’s step as a row of a CSV file");
    export_->setAccessibleName("Export the steps as CSV");
    auto* row = new QHBoxLayout(tools_);
    row->setContentsMargins(0, 0, 0, 0);
    row->setSpacing(0);
    for (QWidget* button : std::initializer_list<QWidget*>{previous_, next_, live_, pause_, step_, export_}) {
        row->addSpacing(button == pause_ || button == export_ ? 8 : 0);
        row->addWidget(button);
    }
    for (const auto& [button, offset] : {std::pair(previous_, -1), std::pair(next_, 1)}) {
        button->setAutoRepeat(true);
        connect(button, &QToolButton::clicked, this, [this, by = offset] { choosePoint(plot_->shownPoint() + by); });
    }
    connect(live_, &QPushButton::clicked, this, [this] { workbench_.selectToken(std::nullopt); });
    connect(pause_, &QPushButton::clicked, this, &TimelinePanel::togglePause);
    connect(step_, &QPushButton::clicked, &workbench_, &Workbench::stepOneToken);
    connect(export_, &QPushButton::clicked, this, &TimelinePanel::chooseExportFile);
}

void TimelinePanel::addCommands(const Menus& menus) {
    menus.add(
        Menu::Inspect, "pauseOrResume", "Pause or &resume", "F8", [this] { togglePause(); },
        [this] { return canPause(); });
    menus.add(
        Menu::Inspect, "writeOneToken", "Step &one token", "F9", [this] { workbench_.stepOneToken(); },
        [this] { return workbench_.canStepOneToken(); });
    menus.add(
        Menu::Inspect, "exportCsv", "&Export the steps as CSV…", "", [this] { chooseExportFile(); },
        [this] { return canExport(); });
    menus.addSeparator(Menu::Inspect);
}

// The workbench may be in the middle of a change, so the refresh waits for its end.
void TimelinePanel::followConversation(const ConversationModel& conversation) {
    const auto forgetFrom = [this](int row) {
        series_.forgetFrom(row);
        QMetaObject::invokeMethod(this, &TimelinePanel::refresh, Qt::QueuedConnection);
    };
    connect(&conversation, &ConversationModel::modelReset, this, [forgetFrom] { forgetFrom(0); });
    for (const auto signal : {&ConversationModel::rowsRemoved, &ConversationModel::rowsInserted}) {
        connect(&conversation, signal, this, [forgetFrom](const QModelIndex&, int first) { forgetFrom(first); });
    }
}

void TimelinePanel::showEvent(QShowEvent* /*event*/) {
    refresh();
}

void TimelinePanel::refresh() {
    if (!isVisible()) {
        return;
    }
    const ConversationModel& shown = workbench_.shown();
    const std::optional<int> candidate = workbench_.inspectedCandidate();
    std::optional<int> candidateRow;
    if (!shown.candidates().empty()) {
        candidateRow = shown.firstAnswerRow() + candidate.value_or(0);
    }
    series_.follow(shown.turns(), candidateRow);
    const std::optional<TokenRef>& selected = workbench_.selectedToken();
    const std::optional<int> cursor = selected ? series_.pointOf(*selected) : std::nullopt;
    plot_->setCursorPoint(cursor);
    const QString count = series_.size() > 0 ? countText(series_.size(), "token") : "";
    summary_->setText(
        dotted({workbench_.isPaused() ? "paused" : "", cursor ? countText(*cursor + 1) + " of " + count : count}));
    refreshTools();
}

void TimelinePanel::refreshTools() {
    const bool isPaused = workbench_.isPaused();
    const bool isAnswering = workbench_.activity() == Workbench::Activity::Answering;
    previous_->setEnabled(plot_->shownPoint() > 0);
    next_->setEnabled(plot_->shownPoint() + 1 < series_.size());
    live_->setEnabled(workbench_.hasSelection() || workbench_.inspectsFault());
    pause_->setEnabled(canPause());
    pause_->setText(isPaused ? "Resume" : "Pause");
    pause_->setToolTip(isPaused      ? "Let the model write on (F8)"
                       : isAnswering ? "Hold the answer after this token (F8)"
                                     : "Hold the next answer at its start, to step through it (F8)");
    step_->setEnabled(workbench_.canStepOneToken());
    export_->setEnabled(series_.size() > 0 && !exportJob_.isRunning());
}

void TimelinePanel::choosePoint(int point) {
    if (point >= 0 && point < series_.size()) {
        workbench_.selectToken(series_.tokenAt(point));
    }
}

bool TimelinePanel::canPause() const {
    return workbench_.isPaused() || workbench_.activity() == Workbench::Activity::Answering || workbench_.canSend();
}

void TimelinePanel::togglePause() {
    workbench_.isPaused() ? workbench_.resume() : workbench_.pause();
}

bool TimelinePanel::canExport() const {
    return !exportJob_.isRunning() &&
           std::ranges::any_of(workbench_.shown().turns(), [](const Turn& turn) { return !turn.tokens.empty(); });
}

void TimelinePanel::chooseExportFile() {
    auto* dialog = new QFileDialog(this, "Export the steps, which hold the answers’ text", {}, "CSV files (*.csv)");
    dialog->setAttribute(Qt::WA_DeleteOnClose);
    dialog->setAcceptMode(QFileDialog::AcceptSave);
    dialog->setDefaultSuffix("csv");
    dialog->selectFile("steps.csv");
    connect(dialog, &QFileDialog::fileSelected, this, &TimelinePanel::exportTo);
    dialog->open();
}

void TimelinePanel::exportTo(const QString& file) {
    exported_->setMessage({});
    exportFailure_->setMessage({});
    exportJob_.start(
        [steps = stepsToExport(workbench_.shown().turns()), file](const std::stop_token&) {
            writeStepsCsv(steps, pathFromUtf8(file.toStdString()));
            return std::ssize(steps);
        },
        [this, file](qint64 count) {
            exported_->setMessage(QString("Exported %1 to %2").arg(countText(count, "step"), breakable(file)));
            refreshTools();
            Q_EMIT exportEnded();
        });
    refreshTools();
}

}  // namespace kvscope
