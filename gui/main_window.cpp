#include "main_window.h"

#include "chat/chat_panel.h"
#include "faults/faults_panel.h"
#include "history/conversations_panel.h"
#include "indicators.h"
#include "inspector/attention_panel.h"
#include "inspector/cache_panel.h"
#include "inspector/layers_panel.h"
#include "inspector/logits_panel.h"
#include "inspector/timeline_panel.h"
#include "library/download_indicators.h"
#include "library/library_dialog.h"
#include "model_chooser.h"
#include "settings/restart_arguments.h"
#include "settings/settings_panel.h"
#include "shell/focus_ring.h"
#include "shell/help.h"
#include "shell/tour.h"
#include "tools/tool_dialogs.h"
#include "widgets.h"

#include <QActionGroup>
#include <QBoxLayout>
#include <QDropEvent>
#include <QMenu>
#include <QMimeData>
#include <QPushButton>
#include <QScreen>
#include <QStatusBar>
#include <QToolBar>

namespace kvscope {
namespace {

// Only what is on this machine: a dropped link must not start a download.
QString droppedPath(const QMimeData& dropped) {
    const QList<QUrl> urls = dropped.urls();
    return urls.isEmpty() ? QString() : urls.front().toLocalFile();
}

QWidget* stackOfBanners(const QList<QWidget*>& widgets) {
    auto* stack = new QWidget;
    auto* column = new QVBoxLayout(stack);
    column->setContentsMargins(0, 0, 0, 0);
    for (QWidget* widget : widgets) {
        column->addWidget(widget);
    }
    return stack;
}

}  // namespace

MainWindow::MainWindow(EngineOptions options)
    : workbench_(std::move(options)), history_(workbench_), menus_(*this), docks_(*this, *menus_[Menu::View]),
      news_(new Banner("lastModel", Banner::Kind::News)), deviceAdvice_(new Banner("deviceAdvice", Banner::Kind::News)),
      chat_(new ChatPanel(workbench_,
                          stackOfBanners(makeHistoryBanners(history_)
                                         << news_ << deviceAdvice_ << makeDownloadBanner(workbench_, library_)))),
      chooser_(new ModelChooser(workbench_, library_, this, menus_)) {
    setWindowIcon(applicationIcon());
    setAcceptDrops(true);
    setContextMenuPolicy(Qt::NoContextMenu);
    setCentralWidget(chat_);
    setStatusBar(makeStatusBar(
        workbench_, makeDownloadStatus(library_, [this] { chooser_->showLibraryPage(LibraryPage::Downloads); })));
    constexpr QSize frame(16, 40);  // what Windows adds, and does not then fit into the screen
    resize(QSize(1440, 900).boundedTo(screen()->availableSize() - frame).expandedTo({1024, 600}));
    showKeyboardFocus(*this);

    addPanels();
    addChatCommands();
    addInspectCommands();
    addFileCommands();
    addViewCommands();
    addDiagnoseCommands();
    addTools();
    addHelpCommands();

    connect(chat_, &ChatPanel::folderRequested, chooser_, &ModelChooser::chooseFolder);
    connect(chat_, &ChatPanel::fileRequested, chooser_, &ModelChooser::chooseFile);
    connect(chat_, &ChatPanel::libraryRequested, chooser_, &ModelChooser::showLibrary);
    connect(chat_, &ChatPanel::tokenRequested, this, [this] { chooser_->showLibraryPage(LibraryPage::Token); });
    connect(chat_, &ChatPanel::doctorRequested, this,
            [this] { showDoctor(workbench_, workbench_.requestedChoice(), this); });
    connect(chat_, &ChatPanel::restartRequested, this, &MainWindow::restart);
    connect(&workbench_, &Workbench::faultChosen, this, [this] { docks_.bringForward("Faults"); });
    chat_->setFocus();
}

// The panels refer to the workbench, which as a member would otherwise go before them.
MainWindow::~MainWindow() {
    qDeleteAll(findChildren<QDialog*>(Qt::FindDirectChildrenOnly));
    delete takeCentralWidget();
}

void MainWindow::sendWhenReady(const QString& text) {
    chat_->sendWhenReady(text);
}

// Tab goes on from the chat in this order.
void MainWindow::addPanels() {
    auto* timeline = new TimelinePanel(workbench_, menus_);
    docks_.add("&Timeline", "Ctrl+Shift+T", Place::UnderChat, timeline, timeline->summary(), timeline->tools());
    connect(timeline, &TimelinePanel::exportEnded, this, [this] { docks_.bringForward("Timeline"); });
    docks_.add("&Faults", "Ctrl+Shift+F", Place::UnderChat, new FaultsPanel(workbench_));

    auto* cache = new CachePanel(workbench_);
    docks_.add("&KV cache", "Ctrl+Shift+K", Place::UpperRight, cache, cache->summary(), cache->viewChoice());

    auto* logits = new LogitsPanel(workbench_);
    docks_.add("&Logits", "Ctrl+Shift+L", Place::LowerRight, logits, logits->summary());
    docks_.add("&Attention", "Ctrl+Shift+A", Place::LowerRight, new AttentionPanel(workbench_));
    docks_.add("La&yers", "Ctrl+Shift+Y", Place::LowerRight, new LayersPanel(workbench_.inspection()));

    auto* conversations = new ConversationsPanel(history_);
    docks_.add("&Conversations", "Ctrl+Shift+H", Place::Left, conversations);
    connect(conversations, &ConversationsPanel::started, chat_, qOverload<>(&QWidget::setFocus));

    docks_.add("&Settings", "Ctrl+,", Place::Left, new SettingsPanel(workbench_));
}

void MainWindow::addChatCommands() {
    menus_.add(Menu::File, "startChat", "&New chat", "Ctrl+N", [this] {
        workbench_.newChat();
        chat_->setFocus();
    });
    menus_.add(Menu::File, "findConversation", "&Find a conversation", "Ctrl+K", [this] {
        docks_.bringForward("Conversations");
        findChild<ConversationsPanel*>()->startSearch();
    });
    menus_.addTextCommands();

    menus_.add(Menu::Chat, "focusComposer", "&Write a message", "Ctrl+M", [this] {
        workbench_.closeRecording();
        chat_->setFocus();
    });
    menus_.add(
        Menu::Chat, "regenerateAnswer", "&Regenerate\tCtrl+R", "", [this] { workbench_.regenerate(); },
        [this] { return workbench_.canRegenerate(); });
    menus_.add(Menu::Chat, "toggleRawView", "Text or raw &tokens", "Ctrl+Shift+R", [this] { chat_->toggleRawView(); });
    menus_.add(Menu::Chat, "toggleTint", "Tint by &probability", "Ctrl+T", [this] { chat_->toggleTint(); });
    menus_.add(Menu::Chat, "backOut", "&Stop, or go back to live", "Esc", [this] { backOut(); });
}

void MainWindow::addInspectCommands() {
    const auto addStep = [this](const char* name, const QString& text, const char* keys, int offset) {
        menus_.add(
            Menu::Inspect, name, text, keys, [this, offset] { workbench_.selectBeside(offset); },
            [this, offset] { return workbench_.canSelectBeside(offset); });
    };
    addStep("selectPrevious", "&Previous token", "Alt+Left", -1);
    addStep("selectNext", "&Next token", "Alt+Right", 1);
}

void MainWindow::addFileCommands() {
    menus_.addSeparator(Menu::File);
    menus_.add(Menu::File, "openCaptureFile", "&Open a capture…", "",
               [this] { chooseCaptureToOpen(workbench_, this); });
    menus_.add(
        Menu::File, "saveAnswerCapture", "&Save this answer’s capture…", "Ctrl+Shift+S",
        [this] { chooseWhereToSave(workbench_, workbench_.captureInView(), this); },
        [this] { return workbench_.captureInView() != nullptr; });
    menus_.addSeparator(Menu::File);
    menus_.add(Menu::File, "quit", "&Quit", "Ctrl+Q", [this] { close(); });
}

void MainWindow::addViewCommands() {
    menus_.addSeparator(Menu::View);
    menus_.add(Menu::View, "nextPanel", "&Next panel", "F6", [this] { docks_.moveFocus(1); });
    menus_.add(Menu::View, "previousPanel", "&Previous panel", "Shift+F6", [this] { docks_.moveFocus(-1); });
    menus_.add(Menu::View, "resetLayout", "&Reset layout", "", [this] { docks_.reset(); });
    menus_.addSeparator(Menu::View);
    menus_.add(Menu::View, "fullScreen", "F&ull screen", "F11",
               [this] { setWindowState(windowState() ^ Qt::WindowFullScreen); });

    QMenu* themes = menus_[Menu::View]->addMenu("T&heme");
    themes->setObjectName("themeMenu");
    auto* oneOf = new QActionGroup(themes);
    for (const auto& [name, text, choice] : {std::tuple("systemTheme", "As the &desktop", ThemeChoice::System),
                                             std::tuple("lightTheme", "&Light", ThemeChoice::Light),
                                             std::tuple("darkTheme", "Dar&k", ThemeChoice::Dark)}) {
        QAction* action = oneOf->addAction(themes->addAction(text, this, [this, chosen = choice] {
            applyTheme(chosen);
            Q_EMIT themeChosen();
        }));
        action->setObjectName(name);
        action->setCheckable(true);
        connect(themes, &QMenu::aboutToShow, action,
                [action, own = choice] { action->setChecked(own == themeChoice()); });
    }
}

void MainWindow::addDiagnoseCommands() {
    QMenu* lab = menus_[Menu::Diagnose]->addMenu("Fault &lab");
    lab->setObjectName("labMenu");
    QAction* heading = lab->addAction(QString());
    lab->addSeparator();
    for (const LabScenario& scenario : labScenarios()) {
        const QString name = QString::fromStdString(std::string(scenario.name));
        lab->addAction(QString::fromStdString(std::string(scenario.mistake)) + '\t' + name, this,
                       [this, name] { workbench_.runLab(name); })
            ->setObjectName(name);
    }
    connect(lab, &QMenu::aboutToShow, this, [this, lab, heading] {
        heading->setText(workbench_.model() ? "Make a real mistake, and see it caught" : "Open a model first");
        for (QAction* action : lab->actions()) {
            action->setEnabled(action != heading && workbench_.canSend());
        }
    });

    menus_.add(
        Menu::Diagnose, "runDoctor", "&Doctor…", "",
        [this] { showDoctor(workbench_, workbench_.currentChoice(), this); },
        [this] {
            return workbench_.activity() == Workbench::Activity::Idle && !workbench_.currentChoice().source.isEmpty();
        });
    menus_.add(
        Menu::Diagnose, "compareLogits", "&Compare logits…", "", [this] { showComparison(workbench_, this); },
        [this] { return workbench_.canSend(); });
}

void MainWindow::addHelpCommands() {
    auto* tour = new Tour(*this, workbench_, docks_);
    connect(chat_, &ChatPanel::tourRequested, tour, &Tour::start);
    menus_.add(Menu::Help, "startTour", "Take the &tour", "", [tour] { tour->start(); });
    menus_.add(Menu::Help, "listShortcuts", "&Keyboard shortcuts", "F1", [this] { showShortcuts(*this); });
    menus_.addSeparator(Menu::Help);
    menus_.add(Menu::Help, "showAbout", "&About KVScope", "", [this] { showAbout(*this); });
}

void MainWindow::addTools() {
    QToolBar* bar = addToolBar("Tools");
    bar->setObjectName("tools");
    bar->setMovable(false);
    bar->addWidget(chooser_);

    const auto addButton = [bar](const char* name, Glyph glyph, const QString& text, const QString& purpose,
                                 QAction* action) {
        QPushButton* button = makeButton(name, text, "tool");
        button->setIcon(glyphIcon(glyph));
        button->setToolTip(purpose + " (" + action->shortcut().toString(QKeySequence::NativeText) + ')');
        button->setCheckable(action->isCheckable());
        connect(button, &QPushButton::clicked, action, &QAction::trigger);
        connect(action, &QAction::toggled, button, &QPushButton::setChecked);
        bar->addWidget(button);
    };
    addButton("newChat", Glyph::Plus, "New chat", "Begin another conversation", findChild<QAction*>("startChat"));
    addButton("showSettings", Glyph::Sliders, "Settings", "System prompt, sampling and engine",
              docks_.toggleOf("Settings"));

    QPushButton* lab = makeButton("lab", "Fault lab", "menu");
    lab->setIcon(glyphIcon(Glyph::Warning));
    lab->setToolTip("Make a known mistake on the loaded model, and see it caught");
    lab->setMenu(findChild<QMenu*>("labMenu"));
    bar->addWidget(lab);
    bar->addWidget(makeTokenStepper(workbench_));
}

void MainWindow::backOut() {
    if (workbench_.activity() == Workbench::Activity::Answering) {
        workbench_.stop();
    } else {
        workbench_.closeRecording();
    }
}

void MainWindow::restart() {
    if (!close()) {
        return;
    }
    const ModelChoice& choice = workbench_.currentChoice();
    Q_EMIT restartRequested(argumentsOf(workbench_.engineOptionsFor(choice)) << "--model=" + choice.source);
}

// Qt would take a panel that has a focus proxy for one control, and skip all that comes before the proxy.
bool MainWindow::focusNextPrevChild(bool next) {
    const auto step = next ? &QWidget::nextInFocusChain : &QWidget::previousInFocusChain;
    const QWidget* start = focusWidget() != nullptr ? focusWidget() : this;
    for (QWidget* widget = (start->*step)(); widget != start; widget = (widget->*step)()) {
        if (widget->window() == this && widget->focusProxy() == nullptr && isTabStop(*widget)) {
            setAttribute(Qt::WA_KeyboardFocusChange);
            widget->setFocus(next ? Qt::TabFocusReason : Qt::BacktabFocusReason);
            return true;
        }
    }
    return false;
}

void MainWindow::dragEnterEvent(QDragEnterEvent* event) {
    // Never a move, after which the file manager would delete the folder.
    if (!droppedPath(*event->mimeData()).isEmpty() && event->possibleActions().testFlag(Qt::CopyAction)) {
        event->setDropAction(Qt::CopyAction);
        event->accept();
    }
}

void MainWindow::dropEvent(QDropEvent* event) {
    if (const QString path = droppedPath(*event->mimeData()); !path.isEmpty()) {
        path.endsWith(".kvcap", Qt::CaseInsensitive) ? workbench_.openCapture(path) : workbench_.openModel(path);
        event->setDropAction(Qt::CopyAction);
        event->accept();
    }
}

void MainWindow::closeEvent(QCloseEvent* event) {
    if (!mayCloseAfterSaving(history_, this)) {
        event->ignore();
        return;
    }
    workbench_.closeRecording();  // and with it the tour, which is no part of the layout
    Q_EMIT closing();
    workbench_.stop();  // the worker winds down while the window goes
    library_.stop();
    for (QDialog* dialog : findChildren<QDialog*>(Qt::FindDirectChildrenOnly)) {
        dialog->hide();
    }
    QMainWindow::closeEvent(event);
}

}  // namespace kvscope
