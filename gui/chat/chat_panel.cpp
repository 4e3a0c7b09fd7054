#include "chat/chat_panel.h"

#include "chat/candidate_grid.h"
#include "chat/chat_legend.h"
#include "chat/chat_overlay.h"
#include "chat/composer.h"
#include "chat/constraint_editor.h"
#include "chat/raw_view.h"
#include "chat/transcript_link.h"
#include "chat/transcript_view.h"
#include "common/wording.h"
#include "hub/hub.h"
#include "library/library.h"
#include "state/answer_settings.h"
#include "state/answer_stream.h"
#include "state/chat_state.h"
#include "state/highlights.h"
#include "state/inspection.h"
#include "state/model_state.h"
#include "state/selection.h"
#include "state/steering.h"
#include "widgets/widgets.h"

#include <QLabel>
#include <QPushButton>
#include <QScrollArea>
#include <QStackedWidget>

namespace kvscope {
namespace {

// A stack of widgets, centred and no wider than `widest`.
QLayout* centredColumn(std::initializer_list<QWidget*> widgets, int widest, const QMargins& margins) {
    auto* column = makeColumn(nullptr, {.spacing = 8});
    for (QWidget* widget : widgets) {
        widget->setMaximumWidth(widest);
        column->addWidget(widget);
    }
    return makeRow(nullptr, {.margins = margins}, {spareRoom, {column, widest}, spareRoom});
}

}  // namespace

ChatPanel::ChatPanel(ModelState& model, AnswerSettings& settings, Selection& selection, AnswerStream& stream,
                     ChatState& chat, Steering& steering, Inspection& inspection, const Highlights& highlights,
                     QWidget* notices)
    : model_(model), settings_(settings), selection_(selection),
      weightsLost_(new Banner("weightsLost", Banner::Kind::LastingWarning)),
      unloaded_(new Banner("unloaded", Banner::Kind::LastingNote)),
      refusal_(new Banner("refusal", Banner::Kind::Failure)), greedy_(new Banner("greedy", Banner::Kind::LastingNote)),
      constraint_(new ConstraintEditor(settings, selection)),
      overlay_(new ChatOverlay(selection, inspection, highlights, this)), viewBar_(new QWidget),
      showsText_(makeSegment("showChat", "Chat")), showsRaw_(makeSegment("showRaw", "Raw tokens")),
      tint_(new Switch("tint")), legend_(new ChatLegend(inspection, *overlay_)),
      composer_(new Composer(model, settings, stream, chat, constraint_->toggle())),
      commands_(new CommandLink(selection, chat, steering, *overlay_)) {
    setObjectName("chat");
    setMinimumWidth(400);
    setUpViewBar();
    pages_ = new QStackedWidget;
    pages_->addWidget(makeWelcome());
    pages_->addWidget(makeChat(chat));
    pages_->addWidget(makeTranscript("recordedTranscript", selection, *overlay_, selection.recording()));
    pages_->addWidget(new RawView(selection, *overlay_));
    inputs_ = new QWidget;
    makeColumn(inputs_, {.margins = {}, .spacing = 8}, {greedy_, constraint_, composer_});

    constexpr int widest = TranscriptView::widestColumn + 16;
    makeColumn(this, {.margins = {}, .spacing = 0},
               {centredColumn({notices}, widest, {16, 0, 16, 0}),
                centredColumn({viewBar_}, widest, {16, 0, 16, 0}),
                {pages_, 1},
                centredColumn({legend_, weightsLost_, unloaded_, refusal_, inputs_}, widest, {16, 4, 16, 14})});
    setFocusProxy(composer_);

    connect(&model, &ModelState::changed, this, &ChatPanel::refresh);
    connect(&settings, &AnswerSettings::changed, this, &ChatPanel::refreshBanners);
    connect(&selection, &Selection::pathChanged, this, [this] {
        refusal_->setMessage({});
        refresh();
    });
    connect(constraint_, &ConstraintEditor::closed, composer_, qOverload<>(&QWidget::setFocus));
    connect(&model, &ModelState::activityChanged, this, [this] {
        refusal_->setMessage({});
        refresh();
    });
    connect(&selection, &Selection::recordingChanged, this, [this] {
        refresh();
        if (selection_.showsFile() || !selection_.showsRecording()) {  // the list of requests keeps the focus
            (selection_.showsRecording() ? pages_->currentWidget() : composer_)->setFocus();
        }
    });
    connect(&chat, &ChatState::refused, this, &ChatPanel::restoreDraft);
    connect(&stream, &AnswerStream::changed, &commands_->view(), &TranscriptView::sourcesChanged);
    connect(&settings, &AnswerSettings::changed, &commands_->view(), &TranscriptView::sourcesChanged);
    connect(weightsLost_->addButton("reloadModel", "Reload the model"), &QPushButton::clicked, &model,
            &ModelState::reload);
    connect(unloaded_->addButton("loadAgain", "Load again"), &QPushButton::clicked, &model, &ModelState::reload);
    refresh();
}

void ChatPanel::setUpViewBar() {
    showsText_->setChecked(true);
    showsText_->setToolTip("The conversation as text (Ctrl+Shift+R)");
    showsRaw_->setToolTip(
        "The exact tokens of the inspected answer and its prompt, with plain completion (Ctrl+Shift+R)");
    tint_->setText("Tint by probability");
    tint_->setToolTip("Colour each token by how little the model expected it (Ctrl+T)");
    makeRow(viewBar_, {.margins = {0, 6, 0, 4}, .spacing = 2}, {showsText_, showsRaw_, spareRoom, tint_});
    connect(showsRaw_, &QPushButton::toggled, this, &ChatPanel::refresh);
    connect(tint_, &Switch::toggled, overlay_, &ChatOverlay::setTints);
}

void ChatPanel::toggleRawView() {
    (showsRaw_->isChecked() ? showsText_ : showsRaw_)->setChecked(true);
}

void ChatPanel::showRawView() {
    showsRaw_->setChecked(true);
}

void ChatPanel::toggleTint() {
    tint_->toggle();
}

QWidget* ChatPanel::makeWelcome() {
    QLabel* logo = makeLabel();
    logo->setPixmap(applicationIcon().pixmap(56));
    welcomeTitle_ = makeWrappingLabel({}, "heading");
    welcomeTitle_->setFont(scaledFont(font(), 1.5));
    welcomeFacts_ = makeWrappingLabel({}, "", "modelFacts");
    welcomeText_ = makeWrappingLabel({}, "muted");
    QLabel* dropHint = makeWrappingLabel("or drop a folder, or a .gguf, .kvcap or .kvrec file here", "muted");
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
    connect(starter, &QPushButton::clicked, this, [this] { model_.open(starterModel); });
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
    makeColumn(welcome, {},
               {spareRoom, centredColumn({logo, welcomeTitle_, welcomeFacts_, welcomeText_, welcomeChoices_}, 420, {}),
                spareRoom});
    QScrollArea* area = makeScrollArea(welcome);  // without it, the welcome would set the window's minimum height
    welcome->setObjectName("welcome");
    area->setObjectName("welcomeArea");
    return area;
}

QWidget* ChatPanel::makeChat(ChatState& chat) {
    TranscriptView* transcript = &commands_->view();
    connect(transcript, &TranscriptView::editOrphaned, composer_, &Composer::restore);
    connect(transcript, &TranscriptView::unsentEditChanged, &chat.draft(), &Draft::setEdit);
    auto* candidates = new CandidateGrid(selection_, chat, *overlay_);
    connect(candidates, &CandidateGrid::kept, this, qOverload<>(&QWidget::setFocus));
    auto* page = new QWidget;
    makeColumn(page, {.margins = {}, .spacing = 0}, {{transcript, 1}, {candidates, 6}});
    return page;
}

void ChatPanel::restoreDraft(const QString& reason, const QString& refused) {
    refusal_->setMessage(reason);
    if (!commands_->reopen(refused)) {
        composer_->restore(refused);
    }
}

void ChatPanel::refresh() {
    const bool showsRecording = selection_.showsRecording();
    const bool hasTurns = !selection_.conversation().turns().empty();
    const bool hasViews = showsRecording || hasTurns || model_.summary();
    const bool showsRaw = hasViews && showsRaw_->isChecked();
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
    const bool isLoading = model_.isLoading();
    weightsLost_->setMessage(model_.needsReload() && !isLoading
                                 ? "The model cannot answer until it is loaded again. The conversation stays."
                                 : "");
    unloaded_->setMessage(model_.isUnloaded() && !isLoading && !selection_.showsRecording()
                              ? "The model is unloaded, and its memory is free. The conversation stays."
                              : "");
    const int count = settings_.answerCount();
    greedy_->setMessage(count > 1 && settings_.samplesGreedily()
                            ? QString("Sampling is greedy, so the %1 answers would be identical. In Settings, give a "
                                      "temperature above 0 and a top-k other than 1.")
                                  .arg(count)
                            : QString());
}

void ChatPanel::refreshWelcome() {
    const auto& model = model_.summary();
    const bool isLoading = model_.isLoading();
    welcomeChoices_->setVisible(!model && !isLoading && !model_.isRemote());
    welcomeFacts_->setVisible(model && !isLoading);
    if (isLoading) {
        welcomeTitle_->setText("Getting the model ready");
        welcomeText_->setText("You can type your message in the meantime.");
    } else if (!model && model_.isRemote()) {
        welcomeTitle_->setText("Not connected");
        welcomeText_->setText("Once the server runs, choose Connect again in the Model menu.");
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
