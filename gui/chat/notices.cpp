#include "chat/notices.h"

#include "common/wording.h"
#include "files.h"
#include "state/capture_files.h"
#include "state/shown_script.h"
#include "state/tools.h"
#include "widgets/widgets.h"

#include <QPushButton>

namespace kvscope {
namespace {

QString captionOf(const Capture& capture) {
    constexpr int longest = 60;
    const QString subject =
        capture.lab ? "the lab’s " + shortened(*capture.lab, longest) : shortened(capture.model.name, longest);
    const QString file = capture.file.empty() ? "" : '\n' + shortened(toUtf8(capture.file.filename()), 2L * longest);
    QString batch;
    if (capture.sequences.size() > 1) {
        batch = '\n' + countText(std::ssize(capture.sequences), "sequence") + " ran side by side" +
                (capture.fault ? QString(", and sequence %1 met the fault").arg(capture.fault->sequence) : "");
    }
    return QString("A recording of %1, made %2").arg(subject, shortened(capture.created, longest)) + batch + file;
}

QString placementAndNotesOf(const ModelSummary& model) {
    QStringList lines{QString::fromStdString(model.placement)};
    for (const std::string& note : model.notes) {
        lines << QString::fromStdString(note);
    }
    lines.removeAll(QString());
    return lines.join('\n');
}

}  // namespace

Notices::Notices(ModelState& model, Selection& selection, Tools& tools, const CaptureFiles& files,
                 const ShownScript& script, const QList<QWidget*>& others)
    : model_(model), selection_(selection), tools_(tools),
      fallback_(new Banner("deviceFallback", Banner::Kind::LastingWarning)),
      placement_(new Banner("placement", Banner::Kind::LastingNote)),
      deviceLost_(new Banner("deviceLost", Banner::Kind::LastingWarning)),
      loadFailure_(new Banner("loadFailure", Banner::Kind::Failure)),
      commandFailure_(new Banner("commandFailure", Banner::Kind::Failure)), progress_(new ProgressStrip("cancelLoad")),
      recording_(new Banner("recording", Banner::Kind::LastingWarning)) {
    progress_->setObjectName("loadStrip");
    auto* column = makeColumn(this, {.margins = {}, .spacing = 8},
                              {fallback_, placement_, deviceLost_, loadFailure_, commandFailure_});
    for (QWidget* part : others + QList<QWidget*>{progress_, recording_}) {
        column->addWidget(part);
    }

    QPushButton* doctor = loadFailure_->addButton("examineFailed", "Run the doctor");
    QPushButton* token = loadFailure_->addButton("giveToken", "Access token…");
    QPushButton* again = loadFailure_->addButton("connectAfterFailure", "Connect again");
    again->setVisible(model.isRemote());
    connect(again, &QPushButton::clicked, &model, &ModelState::reconnect);
    connect(doctor, &QPushButton::clicked, this, &Notices::doctorRequested);
    connect(token, &QPushButton::clicked, this, &Notices::tokenRequested);
    connect(deviceLost_->addButton("restart", "Restart"), &QPushButton::clicked, this, &Notices::restartRequested);
    connect(recording_->addButton("backToChat", "Back to my chat"), &QPushButton::clicked, &selection,
            &Selection::closeRecording);
    connect(progress_->cancelButton(), &QPushButton::clicked, &model, &ModelState::cancelLoad);
    connect(progress_->cancelButton(), &QPushButton::clicked, &tools.lab, &RequestSlot::cancel);

    connect(&model, &ModelState::loadFailed, this, [this, doctor, token](const Failure& failure) {
        // For a missing base model, the library opens and asks for one.
        loadFailure_->setMessage(failure.kind == ErrorKind::NeedsBaseModel ? "" : messageOf(failure));
        token->setVisible(failure.kind == ErrorKind::NeedsAccessToken);
        doctor->setVisible(token->isHidden() && !model_.isRemote());
    });
    connect(&model, &ModelState::progressed, progress_, &ProgressStrip::setProgress);
    connect(&tools.lab, &RequestSlot::progressed, progress_, &ProgressStrip::setProgress);
    connect(&tools, &Tools::labFailed, commandFailure_, &Banner::setMessage);
    connect(&files, &CaptureFiles::failed, commandFailure_, &Banner::setMessage);
    connect(&script, &ShownScript::failed, commandFailure_, &Banner::setMessage);
    connect(&model, &ModelState::activityChanged, this, &Notices::clearFailures);
    connect(&tools.lab, &RequestSlot::started, this, &Notices::clearFailures);
    connect(&model, &ModelState::changed, this, &Notices::refresh);
    connect(&model, &ModelState::activityChanged, this, &Notices::refresh);
    connect(&tools, &Tools::activityChanged, this, &Notices::refresh);
    connect(&selection, &Selection::recordingChanged, this, [this] {
        commandFailure_->setMessage({});
        refresh();
    });
    refresh();
}

void Notices::clearFailures() {
    loadFailure_->setMessage({});
    commandFailure_->setMessage({});
}

void Notices::refresh() {
    const auto& model = model_.summary();
    const SharedCapture& capture = selection_.shownCapture();
    const bool showsFallback = model && !selection_.showsFile() && model_.restartReason().isEmpty();
    fallback_->setMessage(showsFallback ? QString::fromStdString(model->deviceFallback) : QString());
    placement_->setMessage(showsFallback ? placementAndNotesOf(*model) : QString());
    deviceLost_->setMessage(model_.restartReason());
    recording_->setMessage(capture ? captionOf(*capture) : QString());
    progress_->setVisible(model_.isLoading() || tools_.lab.isRunning());
}

}  // namespace kvscope
