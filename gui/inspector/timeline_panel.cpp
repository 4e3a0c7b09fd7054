#include "inspector/timeline_panel.h"

#include "common/wording.h"
#include "files.h"
#include "inspector/step_csv.h"
#include "inspector/timeline_plot.h"
#include "shell/menus.h"
#include "state/answer_stream.h"
#include "state/selection.h"
#include "state/steering.h"
#include "widgets/widgets.h"

#include <QLabel>
#include <QMenu>
#include <QPushButton>
#include <QToolButton>

#include <algorithm>

namespace kvscope {

TimelinePanel::TimelinePanel(Selection& selection, AnswerStream& stream, Steering& steering, const Menus& menus)
    : selection_(selection), stream_(stream), steering_(steering), plot_(new TimelinePlot(series_)),
      exported_(new Banner("exported", Banner::Kind::News)),
      exportFailure_(new Banner("exportFailure", Banner::Kind::Failure)),
      summary_(makeLabel({}, "muted", "timelineSummary")), tools_(new QWidget(this)),
      previous_(makeIconButton("timelinePrevious", Glyph::Previous, "Previous token")),
      next_(makeIconButton("timelineNext", Glyph::Next, "Next token")),
      live_(makeButton("timelineLive", "Live", "segment")), pause_(makeButton("pause", "Pause", "segment")),
      step_(makeButton("stepOneToken", "Step", "segment")), export_(makeButton("exportSteps", "CSV…", "segment")) {
    summary_->setParent(this);
    setUpTools();
    addCommands(menus);
    setFocusProxy(plot_);

    makeColumn(this, {.margins = {0, 0, 0, 2}, .spacing = 2}, {exported_, exportFailure_, {plot_, 1}});

    connect(plot_, &TimelinePlot::pointChosen, this, &TimelinePanel::choosePoint);
    connect(plot_, &TimelinePlot::liveRequested, live_, &QPushButton::click);
    connect(&exportJob_, &BackgroundJob::failed, this, [this](const Failure& failure) {
        exportFailure_->setMessage("The steps were not exported. " + messageOf(failure));
        refreshTools();
        Q_EMIT exportEnded();
    });
    followConversation(selection.conversation());
    followConversation(selection.recording());
    connect(&selection, &Selection::recordingChanged, this, [this] { series_.forgetFrom(0); });
    connect(&selection, &Selection::inspectedStepChanged, this, &TimelinePanel::refresh);
    connect(&stream, &AnswerStream::changed, this, &TimelinePanel::refresh);
    const auto followSteps = [this] {
        if (selection_.hasSelection()) {  // otherwise inspectedStepChanged refreshes the panel
            refresh();
        }
    };
    connect(&stream, &AnswerStream::stepped, this, followSteps);
    connect(&selection.recording(), &ConversationModel::dataChanged, this, followSteps);
}

void TimelinePanel::setUpTools() {
    live_->setToolTip("Follow the newest token again (End)");
    step_->setToolTip("Pause, and let the model write one more token (F9)");
    export_->setToolTip("Export each token’s step as a row of a CSV file");
    export_->setAccessibleName("Export the steps as CSV");
    auto* row = makeRow(tools_, {.margins = {}, .spacing = 0});
    for (QWidget* button : std::initializer_list<QWidget*>{previous_, next_, live_, pause_, step_, export_}) {
        row->addSpacing(button == pause_ || button == export_ ? 8 : 0);
        row->addWidget(button);
    }
    for (const auto& [button, offset] : {std::pair(previous_, -1), std::pair(next_, 1)}) {
        button->setAutoRepeat(true);
        connect(button, &QToolButton::clicked, this, [this, by = offset] { choosePoint(plot_->shownPoint() + by); });
    }
    connect(live_, &QPushButton::clicked, this, [this] { selection_.selectToken(std::nullopt); });
    connect(pause_, &QPushButton::clicked, this, &TimelinePanel::togglePause);
    connect(step_, &QPushButton::clicked, this, [this] { steering_.stepOneToken(); });
    connect(export_, &QPushButton::clicked, this, &TimelinePanel::chooseExportFile);
}

void TimelinePanel::addCommands(const Menus& menus) {
    menus.add(
        Menu::Inspect, "pauseOrResume", "Pause or &resume", "F8", [this] { togglePause(); },
        [this] { return canPause(); });
    menus.add(
        Menu::Inspect, "writeOneToken", "Step &one token", "F9", [this] { steering_.stepOneToken(); },
        [this] { return steering_.canStepOneToken(); });
    menus.add(
        Menu::Inspect, "exportCsv", "&Export the steps as CSV…", "", [this] { chooseExportFile(); },
        [this] { return canExport(); });
    menus[Menu::Inspect]->addSeparator();
}

// The conversation may be in the middle of a change, so the refresh is queued.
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
    const ConversationModel& shown = selection_.shown();
    const std::optional<int> candidate = selection_.inspectedCandidate();
    std::optional<int> candidateRow;
    if (!shown.candidates().empty()) {
        candidateRow = shown.firstAnswerRow() + candidate.value_or(0);
    }
    series_.setScript(selection_.shownScript());
    series_.follow(shown.turns(), candidateRow);
    const std::optional<TokenRef>& selected = selection_.selectedToken();
    const std::optional<int> cursor = selected ? series_.pointOf(*selected) : std::nullopt;
    plot_->setCursorPoint(cursor);
    if (series_.size() > 0) {
        const TokenRef token = series_.tokenAt(plot_->shownPoint());
        const SharedStepRecord& record = shown.turns()[token.turn].tokens[token.token].record;
        plot_->setHeldCheckpoints(record ? record->checkpoints : std::vector<int>());
    }
    const QString count = series_.size() > 0 ? countText(series_.size(), "token") : "";
    summary_->setText(
        dotted({stream_.isPaused() ? "paused" : "", cursor ? countText(*cursor + 1) + " of " + count : count}));
    refreshTools();
}

void TimelinePanel::refreshTools() {
    const bool isPaused = stream_.isPaused();
    const bool isAnswering = stream_.isRunning();
    previous_->setEnabled(plot_->shownPoint() > 0);
    next_->setEnabled(plot_->shownPoint() + 1 < series_.size());
    live_->setEnabled(selection_.hasSelection() || selection_.inspectsFault() || selection_.selectedScriptStep());
    pause_->setEnabled(canPause());
    pause_->setText(isPaused ? "Resume" : "Pause");
    pause_->setToolTip(isPaused      ? "Let the model write on (F8)"
                       : isAnswering ? "Hold the answer after this token (F8)"
                                     : "Hold the next answer at its start, to step through it (F8)");
    if (!steering_.canPause()) {
        pause_->setToolTip("A remote engine cannot be paused");
        step_->setToolTip(pause_->toolTip());
    }
    step_->setEnabled(steering_.canStepOneToken());
    export_->setEnabled(series_.size() > 0 && !exportJob_.isRunning());
}

void TimelinePanel::choosePoint(int point) {
    if (point >= 0 && point < series_.size()) {
        selection_.selectToken(series_.tokenAt(point));
    }
}

bool TimelinePanel::canPause() const {
    return steering_.canPause() && (stream_.isPaused() || stream_.isRunning() || stream_.canStart());
}

void TimelinePanel::togglePause() {
    stream_.setPaused(!stream_.isPaused());
}

bool TimelinePanel::canExport() const {
    return !exportJob_.isRunning() &&
           std::ranges::any_of(selection_.shown().turns(), [](const Turn& turn) { return !turn.tokens.empty(); });
}

void TimelinePanel::chooseExportFile() {
    askWhereToSave(this, "Export the steps, which hold the answers’ text", "CSV files (*.csv)", "steps.csv",
                   [this](const QString& file) { exportTo(file); });
}

void TimelinePanel::exportTo(const QString& file) {
    exported_->setMessage({});
    exportFailure_->setMessage({});
    exportJob_.start(
        [steps = stepsToExport(selection_.shown().turns()), file](const std::stop_token&) {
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
