#include "library/model_details.h"

#include "common/wording.h"
#include "files.h"
#include "library/fit.h"
#include "library/library_state.h"
#include "state/model_state.h"
#include "widgets/widgets.h"

#include <QLabel>
#include <QProgressBar>
#include <QPushButton>
#include <QScrollArea>

namespace kvscope {
namespace {

using State = ModelDownload::State;

constexpr int longestText = 900;
constexpr int progressSteps = 1000;

const char* lookOf(Tone tone) {
    switch (tone) {
    case Tone::Good: return "good";
    case Tone::Caution: return "caution";
    case Tone::Bad: return "failed";
    case Tone::Neutral: break;
    }
    return "heading";
}

QString factsOf(const CatalogueEntry& item) {
    const LibraryEntry& model = item.model;
    QStringList lines{dotted({model.sizeBytes > 0 ? bytesText(model.sizeBytes) : "", nameOf(model.format),
                              shortened(model.weightType, 40), shortened(model.family, 40)})};
    if (const std::string active = explainActiveSize(model); !active.empty()) {
        lines << QString::fromStdString(active);
    }
    if (!model.baseModel.empty()) {
        lines << "Trained on " + breakable(shortened(model.baseModel, longestText));
    }
    if (model.format == ModelFormat::Adapter) {
        lines << "If its base is not on this computer, loading it with its base downloads that, whatever its size.";
    }
    if (!item.licence.empty()) {
        lines << "Licence: " + QString::fromStdString(item.licence);
    }
    return lines.join('\n');
}

}  // namespace

ModelDetails::ModelDetails(const ModelState& modelState, Library& library)
    : modelState_(modelState), library_(library), name_(makeWrappingLabel({}, "heading", "detailsName")),
      description_(makeWrappingLabel()), facts_(makeWrappingLabel({}, "muted", "detailsFacts")),
      place_(makeWrappingLabel({}, "muted")), progressText_(makeWrappingLabel({}, "muted", "downloadProgress")),
      progress_(new QProgressBar), token_(makeButton("needsToken", "Access token…")),
      apply_(makeButton("applyToLoaded", "Put on the loaded model")),
      cancel_(makeButton("cancelDownload", "Cancel the download")), download_(makeButton("download", {}, "primary")),
      load_(makeButton("loadModel", {}, "primary")) {
    setObjectName("modelDetails");
    setFixedWidth(24 * fontMetrics().height() * 4 / 5);
    progress_->setAccessibleName("Downloaded so far");
    progress_->setTextVisible(false);
    progress_->setRange(0, progressSteps);

    makeColumn(this, {.margins = {16, 16, 16, 16}, .spacing = 8},
               {{makeFacts(), 1}, progressText_, progress_, token_, apply_, cancel_, download_, load_});

    const auto source = [this] { return QString::fromStdString(item_.model.source); };
    connect(token_, &QPushButton::clicked, this, &ModelDetails::tokenRequested);
    connect(apply_, &QPushButton::clicked, this, [this, source] { Q_EMIT adapterRequested(source()); });
    connect(load_, &QPushButton::clicked, this, [this, source] { Q_EMIT loadRequested(source()); });
    // The arguments are copied, because each call leads back to setItem, which replaces `item_`.
    connect(cancel_, &QPushButton::clicked, this,
            [this] { library_.downloads().cancel(std::string(item_.model.source)); });
    connect(download_, &QPushButton::clicked, this,
            [this] { library_.downloads().start(LibraryEntry(item_.model), waitingAdapter_); });
}

QWidget* ModelDetails::makeFacts() {
    name_->setFont(scaledFont(font(), 1.2));
    place_->setFont(scaledFont(font(), 0.9));
    auto* content = new QWidget;
    description_->setContentsMargins(0, 8, 0, 0);
    auto* column = makeColumn(content, {.margins = {}, .spacing = 4}, {name_, facts_, description_});
    access_ = addVerdict(*column, "access");
    support_ = addVerdict(*column, "support");
    fit_ = addVerdict(*column, "fit");
    place_->setContentsMargins(0, 12, 0, 0);
    column->addWidget(place_);
    column->addStretch(1);

    return makeScrollArea(content);
}

ModelDetails::VerdictLabels ModelDetails::addVerdict(QBoxLayout& column, const QString& name) {
    const VerdictLabels labels{makeWrappingLabel(), makeWrappingLabel({}, "muted")};
    labels.label->setObjectName(name + "Verdict");
    labels.label->setContentsMargins(0, 10, 0, 0);
    labels.explanation->setObjectName(name + "Explanation");
    labels.explanation->setTextInteractionFlags(Qt::TextSelectableByMouse);
    column.addWidget(labels.label);
    column.addWidget(labels.explanation);
    return labels;
}

void ModelDetails::showVerdict(const VerdictLabels& labels, const Verdict& verdict) {
    showText(labels.label, verdict.label);
    showText(labels.explanation, breakable(verdict.explanation));
    setLook(labels.label, lookOf(verdict.tone));
}

void ModelDetails::setItem(const CatalogueEntry& item, const QString& waitingAdapter) {
    item_ = item;
    waitingAdapter_ = waitingAdapter;
    const LibraryEntry& model = item.model;
    const bool isWhole = model.presence == Presence::Whole;
    name_->setText(breakable(shortened(model.name, 200)));
    facts_->setText(factsOf(item));
    showText(description_, QString::fromStdString(item.description));
    const QString path = isWhole ? shortened(toUtf8(model.path), longestText) : QString();
    const QString hubId = model.source != model.name ? shortened(model.source, longestText) : QString();
    showText(place_, breakable(model.origin == ModelOrigin::Hub ? hubId : path));
    name_->setToolTip(isWhole ? plainToolTip(path) : QString());
    showVerdict(support_, library_.isChecking(model.source) ? Verdict{"Reading its header…"} : supportOf(model));
    showVerdict(fit_, model.support == Support::No ? Verdict{} : fitVerdictOf(model, library_.memory()));

    const ModelDownload* download = library_.downloads().find(model.source);
    Verdict access;
    bool needsToken = false;
    if (download != nullptr && download->state == State::Failed && !isWhole) {
        access = {"The download failed", Tone::Bad, shortened(download->failure.message, longestText)};
        needsToken = download->failure.kind == ErrorKind::NeedsAccessToken;
    } else if (item.gated && !isWhole) {
        needsToken = true;
        access = {"Gated", Tone::Caution,
                  "Accept its terms on its Hugging Face page, and give KVScope an access token."};
    }
    showVerdict(access_, access);
    token_->setVisible(needsToken);
    showButtons();
}

void ModelDetails::showButtons() {
    const bool choosesBase = !waitingAdapter_.isEmpty();
    const LibraryEntry& model = item_.model;
    const ModelDownload* download = library_.downloads().find(model.source);
    const bool isRunning = download != nullptr && download->state == State::Running;
    const bool isWhole = model.presence == Presence::Whole;
    const bool isPartial = model.presence == Presence::Partial;
    const bool isAdapter = model.format == ModelFormat::Adapter;
    const bool isUsable = model.support != Support::No && !(isAdapter && choosesBase);

    showText(progressText_, isRunning   ? progressText(*download)
                            : isPartial ? bytesText(model.downloadedBytes) + " downloaded so far"
                                        : "");
    progress_->setVisible(isRunning);
    progress_->setValue(isRunning ? qRound(shareOf(*download) * progressSteps) : 0);
    cancel_->setVisible(isRunning);
    download_->setVisible(!isWhole && !isRunning);
    download_->setEnabled(isUsable && !library_.isChecking(model.source));
    download_->setText(isPartial             ? "Resume the download"
                       : model.sizeBytes > 0 ? "Download " + bytesText(model.sizeBytes)
                                             : "Download");
    apply_->setVisible(isWhole && isAdapter && isUsable && modelState_.summary());
    load_->setVisible(isWhole && !isRunning);
    load_->setEnabled(isUsable);
    const bool isAwaited = download != nullptr && !download->adapter.isEmpty();
    load_->setText(choosesBase ? "Use as the base"
                   : isAwaited ? "Load with the adapter"
                   : isAdapter ? "Load with its base"
                               : "Load");
}

void ModelDetails::activate() {
    if (QPushButton* button = load_->isVisible() ? load_ : download_; button->isVisible()) {
        button->click();
    }
}

}  // namespace kvscope
