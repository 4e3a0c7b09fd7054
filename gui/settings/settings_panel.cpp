#include "settings/settings_panel.h"

#include "common/wording.h"
#include "cuda/cuda_device.h"
#include "error.h"
#include "protocol/remote_settings.h"
#include "state/answer_settings.h"
#include "state/model_state.h"
#include "widgets/widgets.h"

#include <QAbstractItemView>
#include <QAction>
#include <QComboBox>
#include <QFormLayout>
#include <QLabel>
#include <QLineEdit>
#include <QPlainTextEdit>
#include <QPushButton>
#include <QScrollArea>

namespace kvscope {
namespace {

// A combo box that ignores the wheel, so that scrolling the panel does not change a setting by accident.
class ChoiceBox : public QComboBox {
public:
    ChoiceBox(const Option& option, const QString& chosen) {
        for (const auto& [word, label] : option.choices) {
            addItem(label, QString::fromUtf8(word));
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

// Names a widget after its label: "Max tokens" becomes "maxTokens".
QString objectNameFor(const QString& label) {
    QStringList words = label.toLower().replace('-', ' ').split(' ');
    for (qsizetype index = 1; index < words.size(); ++index) {
        words[index].front() = words[index].at(0).toUpper();
    }
    return words.join("");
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

    QScrollArea* area = makeScrollArea(content);
    area->setMinimumWidth(content->minimumSizeHint().width() + 32);
    makeColumn(this, {.margins = {}, .spacing = 0}, {{area, 1}, footer_});
    connect(&modelState, &ModelState::changed, this, &SettingsPanel::showDefaults);
    connect(&modelState, &ModelState::changed, this, &SettingsPanel::showAdapter);
    connect(&modelState, &ModelState::activityChanged, this, &SettingsPanel::showAdapter);
    connect(&answerSettings, &AnswerSettings::replaced, this, &SettingsPanel::showChatSettings);
    showDefaults();
}

// Listing the GPUs loads the driver, so it is put off until the panel is first shown.
void SettingsPanel::showEvent(QShowEvent* event) {
    QWidget::showEvent(event);
    if (modelState_.isRemote() || std::exchange(hasListedGpus_, true)) {
        return;
    }
    gpuListing_.start([](const std::stop_token&) { return listGpus(); },
                      [this](const std::vector<GpuListing>& gpus) {
                          auto* devices = static_cast<QComboBox*>(fields_.at("device"));
                          for (const GpuListing& gpu : gpus) {
                              const QString id = QString("cuda:%1").arg(gpu.ordinal);
                              const QString label = dotted({id, shortened(gpu.name, 60), bytesText(gpu.totalBytes)});
                              if (const int row = devices->findData(id); row >= 0) {
                                  devices->setItemText(row, label);
                              } else {
                                  devices->addItem(label, id);
                              }
                          }
                          devices->view()->setMinimumWidth(devices->view()->sizeHintForColumn(0) + 12);
                      });
}

void SettingsPanel::addHeading(const QString& text) {
    QLabel* heading = makeLabel(text.toUpper(), "muted");
    heading->setFont(boldFont(scaledFont(font(), 0.85)));
    heading->setContentsMargins(0, 8, 0, 0);
    form_->addRow(heading);
}

// The kind of field follows from the option: a list of choices, a box with a line for each value, or a single line.
void SettingsPanel::addOption(const Option& option, const OptionValues& values) {
    const QString label = QString::fromStdString(option.label);
    const QString text = QString::fromStdString(textOf(option, values));
    QWidget*& field = fields_[option.flag];
    if (option.isRepeatable) {
        QPlainTextEdit* box = addTextBox(label, label + ", one " + option.valueName.c_str() + " a line", 2);
        box->setPlainText(text);
        field = box;
        return;
    }
    field = option.choices.empty() ? static_cast<QWidget*>(new QLineEdit(text)) : new ChoiceBox(option, text);
    QLabel* caption = makeLabel(label);
    caption->setToolTip(plainToolTip(QString::fromStdString(option.help)));
    field->setToolTip(caption->toolTip());
    field->setObjectName(objectNameFor(label));
    field->setAccessibleName(label);
    form_->addRow(caption, field);
    if (option.valueName == "FILE" || option.valueName == "DIR") {
        addBrowseAction(static_cast<QLineEdit*>(field), label, option.valueName == "DIR");
    }
}

void SettingsPanel::addBrowseAction(QLineEdit* field, const QString& title, bool isFolder) {
    QAction* browse = field->addAction(glyphIcon(Glyph::More), QLineEdit::TrailingPosition);
    browse->setToolTip(isFolder ? "Choose a folder" : "Choose a file");
    connect(browse, &QAction::triggered, this, [this, field, title, isFolder] {
        const auto fill = [field](const QString& path) { field->setText(path); };
        isFolder ? askForFolder(this, title, fill) : askForFile(this, title, {}, fill);
    });
}

QPlainTextEdit* SettingsPanel::addTextBox(const QString& label, const QString& placeholder, int lines) {
    auto* box = new QPlainTextEdit;
    box->setObjectName(objectNameFor(label));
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
    systemPrompt_ = addTextBox("System prompt", "System prompt", 3);
    for (const Option& option : optionTable()) {
        if (option.group == OptionGroup::Sampling && !option.label.empty()) {
            addOption(option, {});
            connect(lineOf(option.flag), &QLineEdit::textChanged, this, &SettingsPanel::applyChatSettings);
        }
    }
    chatProblem_ = makeWrappingLabel({}, "problem");
    form_->addRow(chatProblem_);
    showProblem(form_, chatProblem_, {});

    connect(systemPrompt_, &QPlainTextEdit::textChanged, this, &SettingsPanel::applyChatSettings);
}

void SettingsPanel::addEngineSection() {
    const OptionValues current{.engine = modelState_.engineOptionsFor(modelState_.currentChoice())};
    addHeading("Engine");
    if (modelState_.isRemote()) {
        form_->addRow(makeWrappingLabel("The disabled settings are chosen where the server is started.", "muted"));
    }
    for (const Option& option : optionTable()) {
        if (option.group != OptionGroup::Sampling && !option.label.empty()) {
            addOption(option, current);
            fields_[option.flag]->setEnabled(!modelState_.isRemote() || isHonouredRemotely(option));
        }
    }
}

QLineEdit* SettingsPanel::lineOf(const std::string& flag) const {
    const auto found = fields_.find(flag);
    return found == fields_.end() ? nullptr : qobject_cast<QLineEdit*>(found->second);
}

OptionValues SettingsPanel::typedOptions(bool forSampling) const {
    OptionText text;
    for (const auto& [flag, field] : fields_) {
        if (const Option& option = optionWithFlag(flag); (option.group == OptionGroup::Sampling) == forSampling) {
            const char* property = option.isRepeatable ? "plainText" : option.choices.empty() ? "text" : "currentData";
            addOptionText(text, option, field->property(property).toString().toStdString());
        }
    }
    return parseOptions(text);
}

void SettingsPanel::addFooter() {
    footer_->setContentsMargins(12, 6, 12, 8);
    footer_->setVerticalSpacing(5);
    engineProblem_ = makeWrappingLabel({}, "problem", "engineProblem");
    footer_->addRow(engineProblem_);
    showProblem(footer_, engineProblem_, {});
    QPushButton* apply = makeButton("applyEngine", "Apply and reload");
    apply->setToolTip("Loads the model again with these engine settings. The chat stays.");
    connect(apply, &QPushButton::clicked, this, &SettingsPanel::applyEngineOptions);
    footer_->addRow(apply);
}

void SettingsPanel::showDefaults() {
    const auto& model = modelState_.summary();
    const bool contextIsDefault = model && modelState_.engineOptionsFor({}).contextTokens == 0;
    const OptionValues defaults{.engine = {.contextTokens = contextIsDefault ? model->contextTokens : 0},
                                .answer = {.sampling = model ? model->samplingDefaults : SamplingOptions{}}};
    for (const Option& option : optionTable()) {
        if (QLineEdit* line = lineOf(option.flag)) {
            const std::string text = textOf(option, defaults);
            const bool isServers = modelState_.isRemote() && !isHonouredRemotely(option) && option.flag != "seed";
            const std::string unset = isServers ? "server’s" : option.byDefault;
            line->setPlaceholderText(QString::fromStdString(text.empty() ? unset : text + " (default)"));
        }
    }
}

void SettingsPanel::showAdapter() {
    if (const QString& adapter = modelState_.currentChoice().adapter; adapter != shownAdapter_) {
        shownAdapter_ = adapter;
        lineOf("lora")->setText(adapter);
    }
}

void SettingsPanel::showChatSettings() {
    const ChatSettings& settings = answerSettings_.chatSettings();
    const QSignalBlocker quietPrompt(systemPrompt_);
    replaceUndoably(systemPrompt_, QString::fromStdString(settings.systemPrompt));
    for (const Option& option : optionTable()) {
        if (QLineEdit* line = lineOf(option.flag); line != nullptr && option.group == OptionGroup::Sampling) {
            const QSignalBlocker quiet(line);
            line->setText(QString::fromStdString(textOf(option, {.answer = settings.answer})));
        }
    }
    showProblem(form_, chatProblem_, settings.problem);
}

void SettingsPanel::applyChatSettings() {
    ChatSettings settings{.systemPrompt = systemPrompt_->toPlainText().toStdString()};
    try {
        settings.answer = typedOptions(true).answer;
    } catch (const Error& error) {
        settings.problem = error.what();
    }
    showProblem(form_, chatProblem_, settings.problem);
    answerSettings_.setChatSettings(std::move(settings));
}

void SettingsPanel::applyEngineOptions() {
    try {
        modelState_.setEngineOptions(typedOptions(false).engine);
        showProblem(footer_, engineProblem_, {});
    } catch (const Error& error) {
        showProblem(footer_, engineProblem_, error.what());
    }
}

}  // namespace kvscope
