#include "library/library_dialog.h"

#include "common/wording.h"
#include "error.h"
#include "files.h"
#include "hub/access_token.h"
#include "library/library_state.h"
#include "library/library_view.h"
#include "library/model_details.h"
#include "state/model_state.h"
#include "widgets/widgets.h"

#include <QButtonGroup>
#include <QCoreApplication>
#include <QKeyEvent>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <QRegularExpression>
#include <QScrollArea>
#include <QStackedWidget>

#include <algorithm>

namespace kvscope {
namespace {

bool matches(const LibraryEntry& model, const QString& filter) {
    const QString text = QString::fromStdString(model.name + ' ' + model.weightType + ' ' + model.family + ' ' +
                                                nameOf(model.format) + ' ' + nameOf(model.origin));
    const QStringList words = filter.split(' ', Qt::SkipEmptyParts);
    return std::ranges::all_of(words, [&](const QString& word) { return text.contains(word, Qt::CaseInsensitive); });
}

QBoxLayout* beginPage(QWidget* page, const QString& title, const QString& introduction) {
    QLabel* heading = makeLabel(title, "heading");
    heading->setFont(scaledFont(page->font(), 1.2));
    page->setObjectName("setupPage");
    return makeColumn(page, {.margins = {20, 16, 20, 16}, .spacing = 10},
                      {heading, makeWrappingLabel(introduction, "muted")});
}

class FoldersPage : public QFrame {
public:
    explicit FoldersPage(Library& library) : library_(library) {
        QBoxLayout* column = beginPage(this, "Folders",
                                       "The library lists the models in these folders and below them. Removing a "
                                       "folder from the list leaves its files as they are.");
        list_->setObjectName("folderList");
        QPushButton* add = makeButton("addFolder", "Add a folder…", "primary");
        column->addWidget(list_, 1);
        column->addWidget(add, 0, Qt::AlignRight);
        connect(add, &QPushButton::clicked, this, [this] {
            askForFolder(window(), "Add a folder of models", [this](const QString& path) { library_.addFolder(path); });
        });
        connect(&library, &Library::changed, this, &FoldersPage::refresh);
    }

private:
    void refresh() {
        const auto isSame = [](const LibraryFolder& one, const LibraryFolder& other) { return one.path == other.path; };
        if (std::ranges::equal(shown_, library_.folders(), isSame)) {
            return;
        }
        shown_ = library_.folders();
        auto* cards = new QFrame;
        cards->setObjectName("folderCards");
        auto* column = makeColumn(cards, {.margins = {}});
        for (const LibraryFolder& folder : shown_) {
            column->addWidget(makeCard(folder));
        }
        column->addStretch(1);
        list_->setWidget(cards);
    }

    QWidget* makeCard(const LibraryFolder& folder) {
        const QString path = QString::fromStdString(toUtf8(folder.path));
        auto* card = new QFrame;
        card->setProperty("look", "strip");
        auto* grid = new QGridLayout(card);
        grid->setContentsMargins(12, 9, 10, 9);
        grid->setVerticalSpacing(3);
        grid->addWidget(makeLabel(nameOf(folder.origin), "heading"), 0, 0);
        grid->addWidget(makeWrappingLabel(breakable(path), "muted"), 1, 0);
        grid->setColumnStretch(0, 1);
        if (folder.origin == ModelOrigin::AddedFolder) {
            QPushButton* remove = makeButton("removeFolder", "Remove");
            remove->setAutoDefault(false);
            // The connection is queued, because the removal deletes this button.
            connect(
                remove, &QPushButton::clicked, this, [this, path] { library_.removeFolder(path); },
                Qt::QueuedConnection);
            grid->addWidget(remove, 0, 1, 2, 1);
        }
        return card;
    }

    Library& library_;
    QScrollArea* list_ = makeScrollArea(new QWidget);
    std::vector<LibraryFolder> shown_;
};

// An access token is written from the field to its file, and is never read back into the window.
class TokenPage : public QFrame {
public:
    explicit TokenPage(std::function<void()> onSaved) : onSaved_(std::move(onSaved)) {
        QBoxLayout* column = beginPage(
            this, "Access token",
            "Gated and private models need a Hugging Face token. Accept the model’s terms on its page, make a read "
            "token at huggingface.co/settings/tokens, and paste it here.\n\nIt is saved where Hugging Face’s "
            "own tools keep it, is sent only to the hub, and is not shown again.");
        field_->setEchoMode(QLineEdit::Password);
        save_->setEnabled(false);
        remove_->setEnabled(false);
        setFocusProxy(field_);

        field_->setFixedWidth(fontMetrics().horizontalAdvance("m") * 32);
        column->addLayout(makeRow(nullptr, {}, {field_, save_, remove_, spareRoom}));
        column->addWidget(state_);
        column->addWidget(failure_);
        column->addStretch(1);

        connect(field_, &QLineEdit::textChanged, this,
                [this](const QString& text) { save_->setEnabled(!text.trimmed().isEmpty()); });
        connect(field_, &QLineEdit::returnPressed, save_, &QPushButton::click);
        connect(save_, &QPushButton::clicked, this, [this] {
            change([token = field_->text().trimmed().toStdString()] { saveAccessToken(token); }, onSaved_);
            field_->setText({});  // unlike `clear`, this cannot be undone
        });
        connect(remove_, &QPushButton::clicked, this, [this] { change(removeAccessToken); });
        connect(&job_, &BackgroundJob::failed, this,
                [this](const Failure& failure) { failure_->setMessage(messageOf(failure)); });
    }

protected:
    void showEvent(QShowEvent* /*event*/) override {
        if (!job_.isRunning()) {
            change([] {});
        }
    }

private:
    struct TokenState {
        QString text;
        bool isSaved = false;
        QString failure;  // why the token could not be read
    };

    static TokenState readState() {
        try {
            const AccessToken token = readAccessToken();
            if (token.fromEnvironment) {
                return {"HF_TOKEN is set, and is used in place of any saved token."};
            }
            return token.value.empty() ? TokenState{"No token is saved."}
                                       : TokenState{"A token is saved. A new one replaces it.", true};
        } catch (const Error& error) {
            return {.failure = error.what()};
        }
    }

    void change(const std::function<void()>& action, const std::function<void()>& then = {}) {
        failure_->setMessage({});
        job_.start(
            [action](const std::stop_token&) {
                action();
                return readState();
            },
            [this, then](const TokenState& state) {
                state_->setText(state.text);
                failure_->setMessage(state.failure);
                remove_->setEnabled(state.isSaved || !state.failure.isEmpty());
                if (then && state.isSaved) {
                    then();
                }
            });
    }

    std::function<void()> onSaved_;
    QLineEdit* field_ = makeLineEdit("accessToken", "Access token", "hf_…");
    QPushButton* save_ = makeButton("saveToken", "Save", "primary");
    QPushButton* remove_ = makeButton("removeToken", "Remove");
    QLabel* state_ = makeWrappingLabel({}, "", "tokenState");
    Banner* failure_ = new Banner("tokenFailure", Banner::Kind::Failure);
    BackgroundJob job_;
};

}  // namespace

LibraryDialog::LibraryDialog(ModelState& modelState, Library& library, QWidget* parent)
    : QDialog(parent), modelState_(modelState), library_(library), list_(new LibraryList(library)),
      tabs_(new QButtonGroup(this)), pages_(new QStackedWidget),
      baseQuestion_(new Banner("baseQuestion", Banner::Kind::LastingWarning)),
      problem_(new Banner("libraryProblem", Banner::Kind::LastingWarning)),
      problemToken_(problem_->addButton("gatedToken", "Access token…")),
      filter_(makeLineEdit("libraryFilter", "Filter", "Filter by name, family or type")),
      hubName_(makeLineEdit("hubName", "Model id or address", "owner/name, owner/name:Q4_K_M, or its page’s address")),
      lookUp_(makeButton("lookUp", "Look up")), openFolder_(makeButton("libraryOpenFolder", "Open a folder…")),
      openFile_(makeButton("libraryOpenFile", "Open a GGUF file…")), view_(new LibraryView),
      details_(new ModelDetails(modelState, library)) {
    setObjectName("library");
    setWindowTitle("Model library");
    list_->setParent(this);
    view_->setModel(list_);
    pages_->addWidget(makeBrowser());
    pages_->addWidget(new FoldersPage(library));
    pages_->addWidget(new TokenPage([this] {
        if (page_ == LibraryPage::Hub && library_.hubModel().access != HubAccess::Open) {
            lookUp();
            turnTo(page_);
        }
    }));
    makeRow(this, {.margins = {}, .spacing = 0}, {makeSidebar(), {pages_, 1}});
    for (QPushButton* button : findChildren<QPushButton*>()) {
        button->setAutoDefault(false);  // Enter belongs to the field or the list that has the focus
    }
    connectBrowser();
    resize(QSize(1040, 620).boundedTo(parent->size() - QSize(60, 60)));
    turnTo(page_);
}

QWidget* LibraryDialog::makeSidebar() {
    auto* sidebar = new QFrame;
    sidebar->setObjectName("librarySidebar");
    sidebar->setFixedWidth(fontMetrics().horizontalAdvance("On this computer") + 86);
    auto* column = makeColumn(sidebar, {.margins = {10, 14, 10, 14}, .spacing = 2});
    const auto add = [&](LibraryPage page, const char* name, Glyph glyph, const QString& text) {
        QPushButton* tab = makeButton(name, "  " + text, "tab");
        tab->setIcon(glyphIcon(glyph));
        tab->setCheckable(true);
        tabs_->addButton(tab, static_cast<int>(page));
        column->addWidget(tab);
    };
    add(LibraryPage::Disk, "diskPage", Glyph::Computer, "On this computer");
    add(LibraryPage::Catalogue, "cataloguePage", Glyph::Star, "Catalogue");
    add(LibraryPage::Hub, "hubPage", Glyph::Search, "Hugging Face");
    add(LibraryPage::Downloads, "downloadsPage", Glyph::Download, "Downloads");
    column->addStretch(1);
    add(LibraryPage::Folders, "foldersPage", Glyph::Folder, "Folders");
    add(LibraryPage::Token, "tokenPage", Glyph::Key, "Access token");
    connect(tabs_, &QButtonGroup::idClicked, this, [this](int id) { turnTo(static_cast<LibraryPage>(id)); });
    return sidebar;
}

QWidget* LibraryDialog::makeBrowser() {
    auto* header = makeRow(nullptr, {}, {{filter_, 1}, {hubName_, 1}, lookUp_});
    for (QLineEdit* field : {filter_, hubName_}) {
        field->setClearButtonEnabled(true);
        field->installEventFilter(this);
    }
    auto* footer = makeRow(nullptr, {}, {openFolder_, openFile_, spareRoom});

    auto* middle = new QFrame;
    middle->setObjectName("libraryBrowser");
    middle->setMinimumWidth(380);
    makeColumn(middle, {.margins = {16, 14, 16, 16}, .spacing = 10},
               {baseQuestion_, header, problem_, {view_, 1}, footer});

    auto* browser = new QWidget;
    makeRow(browser, {.margins = {}, .spacing = 0}, {{middle, 1}, details_});
    return browser;
}

void LibraryDialog::connectBrowser() {
    connect(&library_, &Library::changed, this, &LibraryDialog::refresh);
    connect(&library_, &Library::lookedUp, this, [this] {
        const HubModel& model = library_.hubModel();
        chosen_[LibraryPage::Hub] =
            model.preferred < model.choices.size() ? model.choices[model.preferred] : LibraryEntry{};
    });
    connect(&modelState_, &ModelState::changed, this, &LibraryDialog::refresh);
    connect(&modelState_, &ModelState::activityChanged, this, [this] {
        if (!adapter_.isEmpty() && modelState_.isLoading() && modelState_.currentChoice().adapter == adapter_) {
            accept();  // the base model can also be chosen from the download's banner
        }
    });
    connect(filter_, &QLineEdit::textChanged, this, &LibraryDialog::refresh);
    connect(filter_, &QLineEdit::returnPressed, details_, &ModelDetails::activate);
    connect(hubName_, &QLineEdit::returnPressed, this, &LibraryDialog::enterHubName);
    connect(lookUp_, &QPushButton::clicked, this, &LibraryDialog::lookUp);
    connect(view_, &LibraryView::currentChosen, details_, &ModelDetails::activate);
    connect(view_->selectionModel(), &QItemSelectionModel::currentChanged, this, [this](const QModelIndex& current) {
        if (current.isValid()) {
            chosen_[page_] = list_->at(current.row()).model;
            showCurrent();
            if (page_ == LibraryPage::Hub) {
                library_.check(chosen_[page_].source);
            }
        }
    });

    const auto loadPath = [this](const QString& path) { load(path); };
    connect(openFolder_, &QPushButton::clicked, this,
            [this, loadPath] { askForFolder(this, "Open a model’s folder", loadPath); });
    connect(openFile_, &QPushButton::clicked, this, [this, loadPath] { askForGgufFile(this, loadPath); });
    connect(details_, &ModelDetails::loadRequested, this, &LibraryDialog::load);
    connect(details_, &ModelDetails::adapterRequested, this, [this](const QString& source) {
        modelState_.openAdapter(source);
        accept();
    });
    connect(details_, &ModelDetails::tokenRequested, this, [this] { turnTo(LibraryPage::Token); });
    connect(problemToken_, &QPushButton::clicked, this, [this] { turnTo(LibraryPage::Token); });
}

void LibraryDialog::showPage(LibraryPage page) {
    library_.refresh();
    show();
    raise();
    activateWindow();
    turnTo(page);
}

void LibraryDialog::askForBase(const QString& adapter, const QString& reason) {
    adapter_ = adapter;
    static const QRegularExpression commandLineRemedy(" Give the base with -m .*?\\.(?= \\(|$)");
    baseQuestion_->setMessage("Choose the base model for this adapter.\n" +
                              breakable(QString(reason).remove(commandLineRemedy)));
    filter_->clear();
    showPage(LibraryPage::Disk);
}

void LibraryDialog::done(int result) {
    adapter_.clear();
    baseQuestion_->setMessage({});
    QDialog::done(result);
}

// The arrow keys move through the list while the cursor stays in a field.
bool LibraryDialog::eventFilter(QObject* watched, QEvent* event) {
    if (event->type() == QEvent::KeyPress && (watched == filter_ || watched == hubName_)) {
        if (const int key = static_cast<QKeyEvent*>(event)->key(); key == Qt::Key_Up || key == Qt::Key_Down) {
            QCoreApplication::sendEvent(view_, event);
            return true;
        }
    }
    return QDialog::eventFilter(watched, event);
}

void LibraryDialog::turnTo(LibraryPage page) {
    tabs_->button(static_cast<int>(page))->setChecked(true);
    pages_->setCurrentIndex(page == LibraryPage::Folders ? 1 : page == LibraryPage::Token ? 2 : 0);
    if (pages_->currentIndex() > 0) {
        pages_->currentWidget()->setFocus();
        return;
    }
    if (std::exchange(page_, page) != page) {
        const QSignalBlocker quiet(filter_);
        filter_->clear();
    }
    refresh();
    QLineEdit* field = page == LibraryPage::Hub ? hubName_ : filter_;
    field->setFocus();
    field->selectAll();
}

std::vector<CatalogueEntry> LibraryDialog::itemsOfPage() const {
    std::vector<CatalogueEntry> items;
    const auto add = [&](CatalogueEntry item) {
        item.model = library_.upToDate(std::move(item.model));
        if (matches(item.model, filter_->text())) {
            items.push_back(std::move(item));
        }
    };
    if (page_ == LibraryPage::Catalogue) {
        std::ranges::for_each(catalogue_, add);
    } else if (page_ == LibraryPage::Downloads) {
        for (const ModelDownload& download : library_.downloads().all()) {
            add({download.model});
        }
    } else {
        for (const LibraryEntry& model :
             page_ == LibraryPage::Hub ? library_.hubModel().choices : library_.disk().entries) {
            add({model});
        }
    }
    return items;
}

QString LibraryDialog::placeholder() const {
    if (!filter_->text().isEmpty()) {
        return "No model here matches.";
    }
    if (page_ == LibraryPage::Hub) {
        return library_.isLookingUp()          ? "Asking the hub…"
               : problem_->message().isEmpty() ? "Look up a model to see its files, their sizes,\nand whether they run "
                                                 "here. Nothing is downloaded yet."
                                               : "";
    }
    if (page_ == LibraryPage::Downloads) {
        return "Downloads are listed here.\nThey go on while you chat.";
    }
    return library_.isSearching()
               ? "Searching the folders…"
               : "No models were found on this computer.\nTake one from the Catalogue, or add your own under Folders.";
}

void LibraryDialog::refresh() {
    if (!isVisible()) {
        return;
    }
    refreshHeader();
    QStringList loaded;
    if (const auto& model = modelState_.summary()) {
        loaded << QString::fromStdString(model->source) << QString::fromStdString(model->adapterSource);
    }
    list_->setItems(itemsOfPage(), page_ == LibraryPage::Disk, loaded);
    view_->setPlaceholder(placeholder());
    if (const QModelIndex wanted = list_->index(list_->rowOf(chosen_[page_]).value_or(0));
        wanted != view_->currentIndex()) {
        view_->setCurrentIndex(wanted);
    }
    showCurrent();
}

void LibraryDialog::refreshHeader() {
    const bool isHub = page_ == LibraryPage::Hub;
    filter_->setVisible(!isHub);
    hubName_->setVisible(isHub);
    lookUp_->setVisible(isHub);
    openFolder_->setVisible(page_ == LibraryPage::Disk);
    openFile_->setVisible(page_ == LibraryPage::Disk);

    const HubModel& hub = library_.hubModel();
    QStringList problems;
    if (isHub) {
        problems << (hub.access == HubAccess::Open ? library_.lookUpFailure() : QString::fromStdString(hub.advice));
    } else if (page_ == LibraryPage::Disk) {
        for (const std::string& problem : library_.disk().problems) {
            problems << QString::fromStdString(problem);
        }
    }
    problem_->setMessage(problems.join('\n'));
    problemToken_->setVisible(isHub && hub.access != HubAccess::Open);

    const auto running =
        std::ranges::count(library_.downloads().all(), ModelDownload::State::Running, &ModelDownload::state);
    tabs_->button(static_cast<int>(LibraryPage::Downloads))
        ->setText(running > 0 ? "  Downloads (" + countText(running) + ')' : "  Downloads");
}

void LibraryDialog::showCurrent() {
    const QModelIndex current = view_->currentIndex();
    details_->setVisible(current.isValid());
    if (current.isValid()) {
        details_->setItem(list_->at(current.row()), adapter_);
    }
}

void LibraryDialog::lookUp() {
    if (const QString name = hubName_->text().trimmed(); !name.isEmpty()) {
        lookedUpName_ = name;
        library_.lookUp(name);
    }
}

void LibraryDialog::enterHubName() {
    const HubModel& hub = library_.hubModel();
    if (hubName_->text().trimmed() == lookedUpName_ && hub.access == HubAccess::Open && !hub.choices.empty()) {
        details_->activate();
    } else {
        lookUp();
    }
}

void LibraryDialog::load(const QString& source) {
    const QString remembered = library_.downloads().takeAdapter(source.toStdString());
    modelState_.open(source, adapter_.isEmpty() ? remembered : adapter_);
    accept();
}

}  // namespace kvscope
