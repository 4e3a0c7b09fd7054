#include "chat/chat_panel.h"

#include "chat/candidate_grid.h"
#include "chat/chat_legend.h"
#include "chat/chat_overlay.h"
#include "chat/composer.h"
#include "chat/constraint_editor.h"
#include "chat/raw_view.h"
#include "chat/transcript_link.h"
#include "chat/transcript_view.h"
#include "chat/view_bar.h"
#include "files.h"
#include "hub/hub.h"
#include "library/library.h"
#include "widgets.h"
#include "wording.h"
#include "workbench.h"

#include <QBoxLayout>
#include <QLabel>
#include <QPushButton>
#include <QScrollArea>
#include <QStackedWidget>

namespace kvscope {
namespace {

using Activity = Workbench::Activity;

// A stack of widgets, centred and no wider than `widest`.
QLayout* centredColumn(std::initializer_list<QWidget*> widgets, int widest, const QMargins& margins) {
    auto* column = new QVBoxLayout;
    column->setSpacing(8);
    for (QWidget* widget : widgets) {
        widget->setMaximumWidth(widest);
        column->addWidget(widget);
    }
    auto* row = new QHBoxLayout;
    row->setContentsMargins(margins);
    row->addStretch(1);
    row->addLayout(column, widest);
    row->addStretch(1);
    return row;
}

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

ChatPanel::ChatPanel(Workbench& workbench, QWidget* downloads)
    : workbench_(workbench), fallback_(new Banner("deviceFallback", Banner::Kind::LastingWarning)),
      placement_(new Banner("placement", Banner::Kind::LastingNote)),
      deviceLost_(new Banner("deviceLost", Banner::Kind::LastingWarning)),
      recording_(new Banner("recording", Banner::Kind::LastingWarning)),
      loadFailure_(new Banner("loadFailure", Banner::Kind::Failure)),
      commandFailure_(new Banner("commandFailure", Banner::Kind::Failure)),
      weightsLost_(new Banner("weightsLost", Banner::Kind::LastingWarning)),
      unloaded_(new Banner("unloaded", Banner::Kind::LastingNote)),
      refusal_(new Banner("refusal", Banner::Kind::Failure)), greedy_(new Banner("greedy", Banner::Kind::LastingNote)),
      constraint_(new ConstraintEditor(workbench)), overlay_(new ChatOverlay(workbench, this)),
      viewBar_(new ViewBar(*overlay_)), legend_(new ChatLegend(workbench, *overlay_)),
      composer_(new Composer(workbench, constraint_->toggle())) {
    setObjectName("chat");
    setMinimumWidth(400);
    loadStrip_ = makeLoadStrip();
    pages_ = new QStackedWidget;
    pages_->addWidget(makeWelcome());
    pages_->addWidget(makeChat());
    pages_->addWidget(makeTranscript("recordedTranscript", workbench, *overlay_, workbench.recording()));
    pages_->addWidget(new RawView(workbench, *overlay_));
    inputs_ = new QWidget;
    auto* inputs = new QVBoxLayout(inputs_);
    inputs->setContentsMargins(0, 0, 0, 0);
    inputs->setSpacing(8);
    inputs->addWidget(greedy_);
    inputs->addWidget(constraint_);
    inputs->addWidget(composer_);

    constexpr int widest = TranscriptView::widestColumn + 16;
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->setSpacing(0);
    layout->addLayout(centredColumn(
        {fallback_, placement_, deviceLost_, loadFailure_, commandFailure_, downloads, loadStrip_, recording_}, widest,
        {16, 0, 16, 0}));
    layout->addLayout(centredColumn({viewBar_}, widest, {16, 0, 16, 0}));
    layout->addWidget(pages_, 1);
    layout->addLayout(centredColumn({legend_, weightsLost_, unloaded_, refusal_, inputs_}, widest, {16, 4, 16, 14}));
    setFocusProxy(composer_);

    connect(&workbench, &Workbench::modelChanged, this, &ChatPanel::refresh);
    connect(&workbench, &Workbench::answerSettingsChanged, this, &ChatPanel::refreshBanners);
    connect(viewBar_, &ViewBar::viewChanged, this, &ChatPanel::refresh);
    connect(&workbench, &Workbench::candidatesChanged, this, [this] {
        refusal_->setMessage({});
        refresh();
    });
    connect(constraint_, &ConstraintEditor::closed, composer_, qOverload<>(&QWidget::setFocus));
    connect(&workbench, &Workbench::activityChanged, this, [this] {
        if (workbench_.activity() != Activity::Idle) {
            loadFailure_->setMessage({});
            commandFailure_->setMessage({});
            refusal_->setMessage({});
        }
        refresh();
    });
    connect(&workbench, &Workbench::recordingChanged, this, [this] {
        commandFailure_->setMessage({});
        refresh();
        (workbench_.shownCapture() ? pages_->currentWidget() : composer_)->setFocus();
    });
    connectBanners();
    connect(&workbench, &Workbench::promptRefused, this, &ChatPanel::restoreDraft);
    refresh();
}

void ChatPanel::connectBanners() {
    connect(&workbench_, &Workbench::loadFailed, loadFailure_, &Banner::setMessage);
    connect(&workbench_, &Workbench::commandFailed, commandFailure_, &Banner::setMessage);
    QPushButton* doctor = loadFailure_->addButton("examineFailed", "Run the doctor");
    QPushButton* token = loadFailure_->addButton("giveToken", "Access token…");
    connect(doctor, &QPushButton::clicked, this, &ChatPanel::doctorRequested);
    connect(token, &QPushButton::clicked, this, &ChatPanel::tokenRequested);
    connect(&workbench_, &Workbench::loadFailed, this, [doctor, token](const QString& message) {
        token->setVisible(asksForAccessToken(message));
        doctor->setVisible(token->isHidden());
    });
    connect(deviceLost_->addButton("restart", "Restart"), &QPushButton::clicked, this, &ChatPanel::restartRequested);
    connect(recording_->addButton("backToChat", "Back to my chat"), &QPushButton::clicked, &workbench_,
            &Workbench::closeRecording);
    connect(weightsLost_->addButton("reloadModel", "Reload the model"), &QPushButton::clicked, &workbench_,
            &Workbench::reloadModel);
    connect(unloaded_->addButton("loadAgain", "Load again"), &QPushButton::clicked, &workbench_,
            &Workbench::reloadModel);
}

QWidget* ChatPanel::makeLoadStrip() {
    auto* strip = new ProgressStrip("cancelLoad");
    strip->setObjectName("loadStrip");
    connect(strip->cancelButton(), &QPushButton::clicked, &workbench_, &Workbench::stop);
    connect(&workbench_, &Workbench::progressed, strip, &ProgressStrip::setProgress);
    return strip;
}

QWidget* ChatPanel::makeWelcome() {
    QLabel* logo = makeLabel();
    logo->setPixmap(applicationIcon().pixmap(56));
    welcomeTitle_ = makeWrappingLabel({}, "heading");
    welcomeTitle_->setFont(scaledFont(font(), 1.5));
    welcomeFacts_ = makeWrappingLabel();
    welcomeFacts_->setObjectName("modelFacts");
    welcomeText_ = makeWrappingLabel({}, "muted");
    QLabel* dropHint = makeWrappingLabel("or drop a folder, a .gguf file or a .kvcap capture here", "muted");
    for (QLabel* label : {logo, welcomeTitle_, welcomeFacts_, welcomeText_, dropHint}) {
        label->setAlignment(Qt::AlignCenter);
    }

    const LibraryEntry smallest = modelCatalogue().front().model;
    QPushButton* starter = makeButton(
        "starter", QString("Start with %1 (%2)").arg(smallest.name.c_str(), bytesText(smallest.sizeBytes)), "primary");
    QPushButton* tour = makeButton("takeTour", "Take the tour");
    tour->setToolTip("A short look at the panels, through a recording. It needs no model and no network.");
    connect(tour, &QPushButton::clicked, this, &ChatPanel::tourRequested);
    starter->setToolTip("A small model that runs on any CPU. It is downloaded from Hugging Face once.");
    QPushButton* folder = makeButton("openFolder", "Open a folder…");
    QPushButton* file = makeButton("openFile", "Open a GGUF file…");
    QPushButton* library = makeButton("openLibrary", "Browse the model library");
    connect(starter, &QPushButton::clicked, this, [this] { workbench_.openModel(starterModel); });
    connect(folder, &QPushButton::clicked, this, &ChatPanel::folderRequested);
    connect(file, &QPushButton::clicked, this, &ChatPanel::fileRequested);
    connect(library, &QPushButton::clicked, this, &ChatPanel::libraryRequested);

    welcomeChoices_ = new QWidget;
    auto* choices = new QGridLayout(welcomeChoices_);
    choices->setContentsMargins(16, 12, 16, 0);
    choices->setSpacing(8);
    choices->addWidget(starter, 0, 0, 1, 2);
    choices->addWidget(tour, 1, 0);
    choices->addWidget(library, 1, 1);
    choices->addWidget(folder, 2, 0);
    choices->addWidget(file, 2, 1);
    choices->addWidget(dropHint, 3, 0, 1, 2);

    auto* welcome = new QWidget;
    auto* layout = new QVBoxLayout(welcome);
    layout->addStretch(1);
    layout->addLayout(centredColumn({logo, welcomeTitle_, welcomeFacts_, welcomeText_, welcomeChoices_}, 420, {}));
    layout->addStretch(1);
    auto* area = new QScrollArea;  // or the welcome would set the least height of the window
    area->setWidget(welcome);
    area->setWidgetResizable(true);
    area->setFrameShape(QFrame::NoFrame);
    area->setFocusPolicy(Qt::NoFocus);
    welcome->setObjectName("welcome");
    area->setObjectName("welcomeArea");
    return area;
}

QWidget* ChatPanel::makeChat() {
    TranscriptView* transcript = makeTranscript("transcript", workbench_, *overlay_, workbench_.conversation());
    edits_ = new EditLink(workbench_, *transcript);
    connect(transcript, &TranscriptView::editOrphaned, composer_, &Composer::restore);
    connect(transcript, &TranscriptView::unsentEditChanged, &workbench_.draft(), &Draft::setEdit);
    auto* candidates = new CandidateGrid(workbench_, *overlay_);
    connect(candidates, &CandidateGrid::kept, this, qOverload<>(&QWidget::setFocus));
    auto* chat = new QWidget;
    auto* layout = new QVBoxLayout(chat);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->setSpacing(0);
    layout->addWidget(transcript, 1);
    layout->addWidget(candidates, 6);
    return chat;
}

void ChatPanel::sendWhenReady(const QString& text) {
    composer_->sendWhenReady(text);
}

void ChatPanel::toggleRawView() {
    viewBar_->toggleRaw();
}

void ChatPanel::toggleTint() {
    viewBar_->toggleTint();
}

void ChatPanel::restoreDraft(const QString& reason, const QString& refused) {
    refusal_->setMessage(reason);
    if (!edits_->reopen(refused)) {
        composer_->restore(refused);
    }
}

void ChatPanel::refresh() {
    const bool showsRecording = workbench_.shownCapture() != nullptr;
    const bool hasTurns = !workbench_.conversation().turns().empty();
    const bool hasViews = showsRecording || hasTurns || workbench_.model();
    const bool showsRaw = hasViews && viewBar_->showsRaw();
    pages_->setCurrentIndex(showsRaw ? 3 : showsRecording ? 2 : hasTurns ? 1 : 0);
    viewBar_->setVisible(hasViews);
    legend_->setVisible(showsRecording || hasTurns);
    legend_->setTintOnly(showsRaw);
    composer_->setOffersCompletion(showsRaw);
    inputs_->setVisible(!showsRecording);
    refreshBanners();
    refreshWelcome();
}

void ChatPanel::refreshBanners() {
    const auto& model = workbench_.model();
    const SharedCapture& capture = workbench_.shownCapture();
    const bool isLoading = workbench_.activity() == Activity::Loading;
    const bool showsFallback = model && !capture && workbench_.restartReason().isEmpty();
    fallback_->setMessage(showsFallback ? QString::fromStdString(model->deviceFallback) : QString());
    placement_->setMessage(showsFallback ? placementAndNotesOf(*model) : QString());
    deviceLost_->setMessage(workbench_.restartReason());
    recording_->setMessage(capture ? captionOf(*capture) : QString());
    weightsLost_->setMessage(workbench_.needsReload() && !isLoading
                                 ? "The model cannot answer until it is loaded again. The conversation stays."
                                 : "");
    unloaded_->setMessage(workbench_.isUnloaded() && !isLoading && !capture
                              ? "The model is unloaded, and its memory is free. The conversation stays."
                              : "");
    loadStrip_->setVisible(isLoading || workbench_.activity() == Activity::RunningLab);
    const int count = workbench_.answerCount();
    greedy_->setMessage(count > 1 && workbench_.samplesGreedily()
                            ? QString("Sampling is greedy, so the %1 answers would be identical. In Settings, give a "
                                      "temperature above 0 and a top-k other than 1.")
                                  .arg(count)
                            : QString());
}

void ChatPanel::refreshWelcome() {
    const auto& model = workbench_.model();
    const bool isLoading = workbench_.activity() == Activity::Loading;
    welcomeChoices_->setVisible(!model && !isLoading);
    welcomeFacts_->setVisible(model && !isLoading);
    if (isLoading) {
        welcomeTitle_->setText("Getting the model ready");
        welcomeText_->setText("You can type your message in the meantime.");
    } else if (!model) {
        welcomeTitle_->setText("Welcome to KVScope");
        welcomeText_->setText("Chat with a local model,\nand watch its KV cache and logits as it writes.");
    } else {
        welcomeTitle_->setText(shortModelName(model->name));
        welcomeFacts_->setText(factsOf(*model));
        welcomeText_->setText(model->hasChatTemplate
                                  ? "Ask anything. Then click a token of the answer to see the cache and the logits "
                                    "behind it."
                                  : "This model has no chat template, so it continues your text instead of "
                                    "answering it.");
    }
}

}  // namespace kvscope
