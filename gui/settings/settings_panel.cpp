#include "settings/settings_panel.h"

#include "common/wording.h"
#include "cuda/cuda_device.h"
#include "error.h"
#include "settings/option_text.h"
#include "state/answer_settings.h"
#include "state/model_state.h"
#include "widgets/widgets.h"

#include <QAbstractItemView>
#include <QAction>
#include <QBoxLayout>
#include <QComboBox>
#include <QFileDialog>
#include <QFormLayout>
#include <QLabel>
#include <QLineEdit>
#include <QPlainTextEdit>
#include <QPushButton>
#include <QScrollArea>

namespace kvscope {
namespace {

// A list that lets the wheel scroll the panel, rather than change a setting on the way past.
class ChoiceBox : public QComboBox {
public:
    // Each choice is a label and the word that the command line has for it.
    ChoiceBox(std::initializer_list<std::pair<const char*, const char*>> choices, const QString& chosen) {
        for (const auto& [label, word] : choices) {
            addItem(label, QString(word));
        }
        if (findData(chosen) < 0) {
            addItem(chosen, chosen);
        }
        setCurrentIndex(findData(chosen));
        setSizeAdjustPolicy(AdjustToMinimumContentsLengthWithIcon);
        setFocusPolicy(Qt::StrongFocus);
    }

protected:
    void wheelEvent(QWheelEvent* event) override { event->ignore(); }
};

template <typename Number>
void showDefault(QLineEdit* field, const std::optional<Number>& value) {
    field->setPlaceholderText(value ? QString::number(*value) + " (default)" : "model’s");
}

void showProblem(QFormLayout* form, QLabel* label, const QString& problem) {
    label->setText(problem);
    form->setRowVisible(label, !problem.isEmpty());
}

}  // namespace

SettingsPanel::SettingsPanel(ModelState& modelState, AnswerSettings& answerSettings)
    : modelState_(modelState), answerSettings_(answerSettings), form_(new QFormLayout), footer_(new QFormLayout) {
    auto* content = new QWidget;
    content->setLayout(form_);
    form_->setContentsMargins(12, 2, 12, 6);
    form_->setHorizontalSpacing(10);
    form_->setVerticalSpacing(5);
    form_->setFieldGrowthPolicy(QFormLayout::AllNonFixedFieldsGrow);
    addChatSection();
    addEngineSection();
    addFooter();

    auto* area = new QScrollArea;
    area->setWidget(content);
    area->setWidgetResizable(true);
    area->setFocusPolicy(Qt::NoFocus);
    area->setFrameShape(QFrame::NoFrame);
    area->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    area->setMinimumWidth(content->minimumSizeHint().width() + 32);
    auto* column = new QVBoxLayout(this);
    column->setContentsMargins(0, 0, 0, 0);
    column->setSpacing(0);
    column->addWidget(area, 1);
    column->addLayout(footer_);
    connect(&modelState, &ModelState::changed, this, &SettingsPanel::showDefaults);
    connect(&modelState, &ModelState::changed, this, &SettingsPanel::showAdapter);
    connect(&modelState, &ModelState::activityChanged, this, &SettingsPanel::showAdapter);
    connect(&answerSettings, &AnswerSettings::replaced, this, &SettingsPanel::showChatSettings);
    showDefaults();
}

// Listing GPUs loads the driver, so it waits until someone looks.
void SettingsPanel::showEvent(QShowEvent* event) {
    QWidget::showEvent(event);
    if (std::exchange(hasListedGpus_, true)) {
        return;
    }
    gpuListing_.start([](const std::stop_token&) { return listGpus(); },
                      [this](const std::vector<GpuListing>& gpus) {
                          for (const GpuListing& gpu : gpus) {
                              const QString id = QString("cuda:%1").arg(gpu.ordinal);
                              const QString label = dotted({id, shortened(gpu.name, 60), bytesText(gpu.totalBytes)});
                              if (const int row = device_->findData(id); row >= 0) {
                                  device_->setItemText(row, label);
                              } else {
                                  device_->addItem(label, id);
                              }
                          }
                          device_->view()->setMinimumWidth(device_->view()->sizeHintForColumn(0) + 12);
                      });
}

void SettingsPanel::addHeading(const QString& text) {
    QLabel* heading = makeLabel(text.toUpper(), "muted");
    QFont small = scaledFont(font(), 0.85);
    small.setBold(true);
    heading->setFont(small);
    heading->setContentsMargins(0, 8, 0, 0);
    form_->addRow(heading);
}

void SettingsPanel::addRow(const char* name, const QString& label, const QString& meaning, QWidget* field) {
    QLabel* caption = makeLabel(label);
    caption->setToolTip(plainToolTip(meaning));
    field->setToolTip(caption->toolTip());
    field->setObjectName(name);
    field->setAccessibleName(label);
    form_->addRow(caption, field);
}

QLineEdit* SettingsPanel::addField(const char* name, const QString& label, const QString& meaning) {
    auto* field = new QLineEdit;
    addRow(name, label, meaning, field);
    return field;
}

QLineEdit* SettingsPanel::addPathField(const char* name, const QString& label, const QString& meaning, bool isFolder) {
    QLineEdit* field = addField(name, label, meaning);
    QAction* browse = field->addAction(glyphIcon(Glyph::More), QLineEdit::TrailingPosition);
    browse->setToolTip(isFolder ? "Choose a folder" : "Choose a file");
    connect(browse, &QAction::triggered, this, [this, field, label, isFolder] {
        auto* dialog = new QFileDialog(this, label);
        dialog->setAttribute(Qt::WA_DeleteOnClose);
        dialog->setFileMode(isFolder ? QFileDialog::Directory : QFileDialog::ExistingFile);
        connect(dialog, &QFileDialog::fileSelected, field, &QLineEdit::setText);
        dialog->open();
    });
    return field;
}

QPlainTextEdit* SettingsPanel::addTextBox(const char* name, const QString& label, const QString& placeholder,
                                          int lines) {
    auto* box = new QPlainTextEdit;
    box->setObjectName(name);
    box->setAccessibleName(label);
    box->setToolTip(label);
    box->setPlaceholderText(placeholder);
    box->setTabChangesFocus(true);
    box->setFixedHeight(lines * (fontMetrics().lineSpacing() + 1) + 18);
    box->setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Fixed);
    form_->addRow(box);
    return box;
}

void SettingsPanel::addChatSection() {
    addHeading("This conversation");
    systemPrompt_ = addTextBox("systemPrompt", "System prompt", "System prompt", 3);
    temperature_ = addField("temperature", "Temperature", "Higher is more varied. 0 always takes the likeliest token.");
    topK_ = addField("topK", "Top-k", "Samples among this many of the likeliest tokens. 0 is off.");
    topP_ = addField("topP", "Top-p", "Samples among the likeliest tokens that add up to this probability. 1 is off.");
    minP_ = addField("minP", "Min-p", "Drops tokens below this share of the top token’s probability. 0 is off.");
    repeatPenalty_ = addField("repeatPenalty", "Repeat penalty", "Above 1, tokens already seen are less likely.");
    seed_ = addField("seed", "Seed", "The same seed and settings give the same answer.");
    maxTokens_ = addField("maxTokens", "Max tokens", "The longest that an answer may be.");
    seed_->setPlaceholderText("random");
    maxTokens_->setPlaceholderText("the room left");
    chatProblem_ = makeWrappingLabel({}, "problem");
    form_->addRow(chatProblem_);
    showProblem(form_, chatProblem_, {});

    connect(systemPrompt_, &QPlainTextEdit::textChanged, this, &SettingsPanel::applyChatSettings);
    for (QLineEdit* field : {temperature_, topK_, topP_, minP_, repeatPenalty_, seed_, maxTokens_}) {
        connect(field, &QLineEdit::textChanged, this, &SettingsPanel::applyChatSettings);
    }
}

void SettingsPanel::addEngineSection() {
    const EngineText current = textOf(modelState_.engineOptionsFor(modelState_.currentChoice()));
    addHeading("Engine");
    device_ = new ChoiceBox({{"auto", "auto"}, {"cpu", "cpu"}}, current.device);
    addRow("device", "Device", "auto puts as many layers on the GPUs as fit, and the rest on the CPU.", device_);
    split_ = addField("split", "Split",
                      "Each device’s number of layers, in order, such as cuda:0=12,cpu=2. The device must be auto.");
    cublasFolder_ = addPathField(
        "cublasFolder", "cuBLAS folder",
        "Where cuBLAS 12 or 13 is, if it is not found. It is optional, and serves only prompts with BF16 weights.",
        true);
    adapter_ = addField("lora", "Adapter", "A PEFT LoRA adapter’s folder or hub id, for this model only.");
    threads_ = addField("threads", "Threads", "How many CPU threads compute.");
    contextTokens_ =
        addField("context", "Context", "The most tokens in a chat. By default, the model’s limit up to 8,192.");
    chunkTokens_ = addField("chunk", "Prompt chunk", "How many of the prompt’s tokens are read in one step.");
    parallel_ = addField("parallel", "Parallel", "The most answers that can be written side by side.");
    cacheTokens_ = addField("cacheTokens", "Cache tokens",
                            "The most tokens that the cache holds for all answers and cached prefixes together.");
    cache_ = new ChoiceBox({{"Hybrid", "hybrid"}, {"Full", "full"}, {"Off", "off"}}, current.cache);
    addRow("cache", "Cache",
           "Hybrid: sliding layers keep only their window.\nFull: every layer keeps everything.\nOff: every step "
           "recomputes the whole chat.",
           cache_);
    onFull_ = new ChoiceBox({{"Stop", "stop"}, {"Drop old turns", "shift"}}, current.onFull);
    addRow("onFull", "When full", "What happens when the context runs out. The system prompt is never dropped.",
           onFull_);
    templateFile_ =
        addPathField("templateFile", "Chat template", "A Jinja file to use in place of the model’s template.", false);
    templateVariables_ =
        addTextBox("templateVariables", "Template variables", "Template variables, one KEY=VALUE a line", 2);

    split_->setPlaceholderText("automatic");
    cublasFolder_->setPlaceholderText("automatic");
    adapter_->setPlaceholderText("none");
    threads_->setPlaceholderText("one per core");
    chunkTokens_->setPlaceholderText("automatic");
    showDefault(parallel_, std::optional(EngineOptions().parallel));
    cacheTokens_->setPlaceholderText("all that fit");
    templateFile_->setPlaceholderText("model’s");
    split_->setText(current.split);
    cublasFolder_->setText(current.cublasFolder);
    threads_->setText(current.threads);
    contextTokens_->setText(current.contextTokens);
    chunkTokens_->setText(current.chunkTokens);
    parallel_->setText(current.parallel);
    cacheTokens_->setText(current.cacheTokens);
    templateFile_->setText(current.templateFile);
    templateVariables_->setPlainText(current.templateVariables.join('\n'));
}

void SettingsPanel::addFooter() {
    footer_->setContentsMargins(12, 6, 12, 8);
    footer_->setVerticalSpacing(5);
    engineProblem_ = makeWrappingLabel({}, "problem");
    engineProblem_->setObjectName("engineProblem");
    footer_->addRow(engineProblem_);
    showProblem(footer_, engineProblem_, {});
    QPushButton* apply = makeButton("applyEngine", "Apply and reload");
    apply->setToolTip("Loads the model again with these engine settings. The chat stays.");
    connect(apply, &QPushButton::clicked, this, &SettingsPanel::applyEngineOptions);
    footer_->addRow(apply);
}

void SettingsPanel::showDefaults() {
    const auto& model = modelState_.summary();
    const SamplingOptions defaults = model ? model->samplingDefaults : SamplingOptions{};
    showDefault(temperature_, defaults.temperature);
    showDefault(topK_, defaults.topK);
    showDefault(topP_, defaults.topP);
    showDefault(minP_, defaults.minP);
    showDefault(repeatPenalty_, defaults.repeatPenalty);
    const bool contextIsDefault = model && modelState_.engineOptionsFor({}).contextTokens == 0;
    showDefault(contextTokens_, contextIsDefault ? std::optional(model->contextTokens) : std::nullopt);
}

void SettingsPanel::showAdapter() {
    if (const QString& adapter = modelState_.currentChoice().adapter; adapter != shownAdapter_) {
        shownAdapter_ = adapter;
        adapter_->setText(adapter);
    }
}

void SettingsPanel::showChatSettings() {
    const ChatSettings& settings = answerSettings_.chatSettings();
    const AnswerText text = textOf(settings.answer);
    const QSignalBlocker quietPrompt(systemPrompt_);
    replaceUndoably(systemPrompt_, QString::fromStdString(settings.systemPrompt));
    for (const auto& [field, value] :
         {std::pair(temperature_, text.temperature), std::pair(topK_, text.topK), std::pair(topP_, text.topP),
          std::pair(minP_, text.minP), std::pair(repeatPenalty_, text.repeatPenalty), std::pair(seed_, text.seed),
          std::pair(maxTokens_, text.maxTokens)}) {
        const QSignalBlocker quiet(field);
        field->setText(value);
    }
    showProblem(form_, chatProblem_, settings.problem);
}

void SettingsPanel::applyChatSettings() {
    ChatSettings settings{.systemPrompt = systemPrompt_->toPlainText().toStdString()};
    try {
        settings.answer = parseOptions(AnswerText{.temperature = temperature_->text(),
                                                  .topK = topK_->text(),
                                                  .topP = topP_->text(),
                                                  .minP = minP_->text(),
                                                  .repeatPenalty = repeatPenalty_->text(),
                                                  .seed = seed_->text(),
                                                  .maxTokens = maxTokens_->text()});
    } catch (const Error& error) {
        settings.problem = error.what();
    }
    showProblem(form_, chatProblem_, settings.problem);
    answerSettings_.setChatSettings(std::move(settings));
}

void SettingsPanel::applyEngineOptions() {
    try {
        modelState_.setEngineOptions(
            parseOptions(EngineText{.device = device_->currentData().toString(),
                                    .split = split_->text(),
                                    .adapter = adapter_->text(),
                                    .threads = threads_->text(),
                                    .contextTokens = contextTokens_->text(),
                                    .chunkTokens = chunkTokens_->text(),
                                    .parallel = parallel_->text(),
                                    .cacheTokens = cacheTokens_->text(),
                                    .cache = cache_->currentData().toString(),
                                    .onFull = onFull_->currentData().toString(),
                                    .templateFile = templateFile_->text(),
                                    .templateVariables = templateVariables_->toPlainText().split('\n'),
                                    .cublasFolder = cublasFolder_->text()}));
        showProblem(footer_, engineProblem_, {});
    } catch (const Error& error) {
        showProblem(footer_, engineProblem_, error.what());
    }
}

}  // namespace kvscope
