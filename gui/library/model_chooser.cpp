#include "library/model_chooser.h"

#include "common/wording.h"
#include "library/library_dialog.h"
#include "shell/menus.h"
#include "state/model_state.h"
#include "widgets/widgets.h"

#include <QLabel>
#include <QLineEdit>
#include <QMenu>
#include <QPushButton>

namespace kvscope {
namespace {

constexpr int widestName = 260;

QString elided(const QWidget* widget, const QString& text) {
    return widget->fontMetrics().elidedText(text, Qt::ElideRight, widestName);
}

std::vector<LayerShare> sharesOf(const ModelSummary& model) {
    std::vector<LayerShare> shares;
    for (const std::string& device : model.layerDevices) {
        if (shares.empty() || shares.back().device != device) {
            shares.push_back({device});
        }
        ++shares.back().layers;
    }
    return shares;
}

// "CPU · AMD EPYC", or under a split "CPU ×2 + CUDA:0 ×24"
QString deviceText(const ModelSummary& model) {
    QStringList parts;
    for (const LayerShare& share : sharesOf(model)) {
        parts << QString::fromStdString(share.device).toUpper() + " ×" + countText(share.layers);
    }
    return parts.size() > 1
               ? parts.join(" + ")
               : QString::fromStdString(model.deviceId).toUpper() + " · " + QString::fromStdString(model.deviceName);
}

QString deviceDetails(const ModelSummary& model) {
    QString text = QString::fromStdString(model.deviceName + '\n' + model.deviceDetail);
    for (const LayerShare& share : sharesOf(model)) {
        text += '\n' + countText(share.layers, "layer") + " on " + QString::fromStdString(share.device);
    }
    return text;
}

}  // namespace

ModelChooser::ModelChooser(ModelState& model, Library& library, QWidget* window, const Menus& menus)
    : model_(model), library_(library), window_(window), button_(makeButton("model", {})),
      device_(makeLabel({}, "muted", "deviceLabel")) {
    addCommands(menus);
    button_->setMenu(menus[Menu::Model]);
    makeRow(this, {.margins = {0, 0, 10, 0}, .spacing = 10}, {button_, device_});
    setSizePolicy(QSizePolicy::Fixed, QSizePolicy::Preferred);

    connect(&model, &ModelState::changed, this, &ModelChooser::refresh);
    connect(&model, &ModelState::loadFailed, this, [this](const Failure& failure) {
        if (failure.kind == ErrorKind::NeedsBaseModel) {
            libraryDialog().askForBase(model_.requestedChoice().source, messageOf(failure));
        }
    });
    refresh();
}

void ModelChooser::addCommands(const Menus& menus) {
    if (model_.isRemote()) {
        menus.add(Menu::Model, "connectAgain", "&Connect again", "", [this] { model_.reconnect(); });
        menus[Menu::Model]->addAction("Local models need a window without --remote")->setEnabled(false);
        return;
    }
    menus.add(Menu::Model, "showLibrary", "Model &library…", "Ctrl+L", [this] { libraryDialog().bringUp(); });
    menus.add(Menu::Model, "showHub", "From &Hugging Face…", "Ctrl+Shift+O",
              [this] { libraryDialog().showPage(LibraryPage::Hub); });
    menus.add(Menu::Model, "chooseFolder", "&Open a folder…", "Ctrl+O", [this] { chooseFolder(); });
    menus.add(Menu::Model, "chooseFile", "Open a &GGUF file…", "Ctrl+G", [this] { chooseFile(); });
    menus[Menu::Model]->addSeparator();
    menus.add(Menu::Model, "chooseAdapter", "Choose an &adapter…", "", [this] { chooseAdapter(); });
    menus.add(
        Menu::Model, "removeAdapter", "&Remove the adapter", "", [this] { model_.removeAdapter(); },
        [this] { return model_.adapter() && !model_.isLoading(); });
    menus[Menu::Model]->addSeparator();
    menus.add(
        Menu::Model, "unload", "&Unload the model", "", [this] { model_.unload(); },
        [this] { return model_.summary().has_value(); });
}

LibraryDialog& ModelChooser::libraryDialog() {
    if (libraryDialog_ == nullptr) {
        libraryDialog_ = new LibraryDialog(model_, library_, window_);
    }
    return *libraryDialog_;
}

void ModelChooser::chooseFolder() {
    askForFolder(window_, "Open a model’s folder", [this](const QString& folder) { model_.open(folder); });
}

void ModelChooser::chooseFile() {
    askForGgufFile(window_, [this](const QString& file) { model_.open(file); });
}

void ModelChooser::chooseAdapter() {
    auto* dialog = new QDialog(window_);
    dialog->setAttribute(Qt::WA_DeleteOnClose);
    dialog->setWindowTitle("Choose an adapter");
    QLineEdit* source = makeLineEdit("adapterSource", "Adapter", "Its folder, or its id on Hugging Face");
    QPushButton* browse = makeButton("browseAdapter", "Folder…");
    QPushButton* cancel = makeButton("cancelAdapter", "Cancel");
    QPushButton* apply = makeButton("applyAdapter", "Apply", "primary");
    apply->setDefault(true);
    apply->setEnabled(false);

    const auto& model = model_.summary();
    auto* grid = new QGridLayout(dialog);
    grid->setContentsMargins(16, 16, 16, 16);
    grid->setSpacing(10);
    grid->addWidget(
        makeWrappingLabel(model ? "A PEFT LoRA adapter to put on " + shortened(model->name, 100) + ". The chat stays."
                                : "A PEFT LoRA adapter. It is opened with its base model."),
        0, 0, 1, 3);
    grid->addWidget(source, 1, 0, 1, 2);
    grid->addWidget(browse, 1, 2);
    grid->addWidget(cancel, 2, 1);
    grid->addWidget(apply, 2, 2);
    grid->setColumnStretch(0, 1);
    grid->setColumnMinimumWidth(0, 320);

    connect(source, &QLineEdit::textChanged, apply,
            [apply](const QString& text) { apply->setEnabled(!text.trimmed().isEmpty()); });
    connect(browse, &QPushButton::clicked, dialog, [dialog, source] {
        askForFolder(dialog, "Choose an adapter’s folder", [source](const QString& path) { source->setText(path); });
    });
    connect(cancel, &QPushButton::clicked, dialog, &QDialog::reject);
    connect(apply, &QPushButton::clicked, dialog, &QDialog::accept);
    connect(dialog, &QDialog::accepted, this, [this, source] { model_.openAdapter(source->text().trimmed()); });
    dialog->open();
}

void ModelChooser::refresh() {
    const auto& model = model_.summary();
    if (!model) {
        window_->setWindowTitle("KVScope");
        button_->setText(model_.isRemote() ? "Not connected" : "Open a model");
        button_->setToolTip({});
        device_->clear();
        device_->setToolTip({});
        return;
    }
    const QString name = shortModelName(model->name);
    window_->setWindowTitle(name + " – KVScope");
    button_->setText(elided(button_, name).replace('&', "&&"));
    button_->setToolTip(plainToolTip(titleOf(*model) + '\n' + factsOf(*model)));
    device_->setText(elided(device_, deviceText(*model)));
    device_->setToolTip(plainToolTip(deviceDetails(*model)));
}

}  // namespace kvscope
