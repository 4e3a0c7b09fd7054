#include "main_window.h"

#include "chat/chat_panel.h"
#include "chat/composer.h"
#include "chat/notices.h"
#include "faults/faults_panel.h"
#include "history/conversations_panel.h"
#include "inspector/attention_panel.h"
#include "inspector/cache_panel.h"
#include "inspector/experts_panel.h"
#include "inspector/layers_panel.h"
#include "inspector/logits_panel.h"
#include "inspector/timeline_panel.h"
#include "library/download_indicators.h"
#include "library/library_dialog.h"
#include "library/model_chooser.h"
#include "remote/remote_cache_view.h"
#include "script/script_card.h"
#include "script/script_panel.h"
#include "server/request_card.h"
#include "server/requests_panel.h"
#include "server/server_controls.h"
#include "settings/settings_panel.h"
#include "shell/focus_ring.h"
#include "shell/help.h"
#include "shell/indicators.h"
#include "shell/tour.h"
#include "startup.h"
#include "tools/tool_dialogs.h"
#include "widgets/widgets.h"

#include <QActionGroup>
#include <QDropEvent>
#include <QMenu>
#include <QMimeData>
#include <QPushButton>
#include <QScreen>
#include <QStatusBar>
#include <QToolBar>

#include <algorithm>

namespace kvscope {
namespace {

// Returns only a local path, since a dropped link must not start a download.
QString droppedPath(const QMimeData& dropped) {
    const QList<QUrl> urls = dropped.urls();
    return urls.isEmpty() ? QString() : urls.front().toLocalFile();
}

bool namesRecording(const QString& path) {
    return path.endsWith(".kvcap", Qt::CaseInsensitive) || namesScriptRun(path);
}

}  // namespace

MainWindow::MainWindow(EngineOptions options, std::unique_ptr<Backend> backend, bool isRemote)
    : state_(std::move(backend), std::move(options), isRemote),
      history_(state_.chat, state_.settings, state_.selection, state_.faults), menus_(*this),
      docks_(*this, *menus_[Menu::View]), news_(new Banner("lastModel", Banner::Kind::News)),
      deviceAdvice_(new Banner("deviceAdvice", Banner::Kind::News)), requestCard_(new RequestCard(state_.shownRequest)),
      scriptCard_(new ScriptCard(state_.script, state_.selection, state_.model)),
      notices_(new Notices(state_.model, state_.selection, state_.tools, state_.captureFiles, state_.script,
                           makeHistoryBanners(history_)
                               << news_ << deviceAdvice_ << makeDownloadBanner(state_.model, library_) << requestCard_
                               << scriptCard_)),
      chat_(new ChatPanel(state_.model, state_.settings, state_.selection, state_.stream, state_.chat, state_.steering,
                          state_.inspection, state_.highlights, notices_)),
      chooser_(new ModelChooser(state_.model, library_, this, menus_)) {
    setWindowIcon(applicationIcon());
    setAcceptDrops(true);
    setContextMenuPolicy(Qt::NoContextMenu);
    setCentralWidget(chat_);
    setStatusBar(makeStatusBar(
        state_.model, state_.selection, state_.stream, state_.tools, state_.captureFiles, state_.script,
        makeDownloadStatus(library_, [this] { chooser_->libraryDialog().showPage(LibraryPage::Downloads); })));
    constexpr QSize frame(16, 40);  // Windows adds this frame, even if the window then overflows the screen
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
    connect(chat_, &ChatPanel::libraryRequested, this, [this] { chooser_->libraryDialog().bringUp(); });
    connect(notices_, &Notices::tokenRequested, this,
            [this] { chooser_->libraryDialog().showPage(LibraryPage::Token); });
    connect(notices_, &Notices::doctorRequested, this,
            [this] { showDoctor(state_.tools.doctor, state_.model, state_.model.requestedChoice(), this); });
    connect(notices_, &Notices::restartRequested, this, &MainWindow::restart);
    connect(&state_.stream, &AnswerStream::changed, notices_, [this] {
        if (state_.stream.isRunning()) {
            notices_->clearFailures();
        }
    });
    chat_->setFocus();
}

// The panels refer to the state objects, which as members would otherwise be destroyed before them.
MainWindow::~MainWindow() {
    qDeleteAll(findChildren<QDialog*>(Qt::FindDirectChildrenOnly));
    delete takeCentralWidget();
}

void MainWindow::sendWhenReady(const QString& text) {
    chat_->composer().sendWhenReady(text);
}

// The order in which the panels are added is the order in which Tab visits them after the chat.
void MainWindow::addPanels() {
    auto* timeline = new TimelinePanel(state_.selection, state_.stream, state_.steering, menus_);
    docks_.add("&Timeline", "Ctrl+Shift+T", Place::UnderChat, timeline, timeline->summary(), timeline->tools());
    connect(timeline, &TimelinePanel::exportEnded, this, [this] { docks_.bringForward("Timeline"); });
    docks_.add("&Faults", "Ctrl+Shift+F", Place::UnderChat,
               new FaultsPanel(state_.faults, state_.selection, state_.captureFiles));
    addRequestsPanel();
    addScriptPanel();

    auto* cache = new CachePanel(state_.selection, state_.inspection, state_.highlights);
    if (state_.model.isRemote()) {
        cache->setStandIn(new RemoteCacheView(state_.requests, state_.selection));
        timeline->plotSurprise();
    }
    docks_.add("&KV cache", "Ctrl+Shift+K", Place::UpperRight, cache, cache->summary(), cache->viewChoice());
    connect(&state_.faults, &FaultList::chosen, cache, [this, cache] {
        cache->showLayers();
        docks_.bringForward("Faults");
    });

    auto* logits = new LogitsPanel(state_.selection, state_.inspection, state_.steering);
    docks_.add("&Logits", "Ctrl+Shift+L", Place::LowerRight, logits, logits->summary());
    docks_.add("&Attention", "Ctrl+Shift+A", Place::LowerRight,
               new AttentionPanel(state_.model, state_.selection, state_.inspection, state_.highlights));
    docks_.add("La&yers", "Ctrl+Shift+Y", Place::LowerRight, new LayersPanel(state_.inspection));
    docks_.add("E&xperts", "Ctrl+Shift+X", Place::LowerRight, new ExpertsPanel(state_.selection, state_.inspection));
    const auto offerExperts = [this] {
        const ModelSummary* model = state_.selection.inspectedModel();
        docks_.setAvailable("Experts", model != nullptr && std::ranges::any_of(model->layers, &LayerSummary::experts));
    };
    connect(&state_.selection, &Selection::inspectedStepChanged, &docks_, offerExperts);
    offerExperts();

    auto* conversations = new ConversationsPanel(history_);
    docks_.add("&Conversations", "Ctrl+Shift+H", Place::Left, conversations);
    connect(conversations, &ConversationsPanel::newChatRequested, this,
            [this] { findChild<QAction*>("startChat")->trigger(); });

    docks_.add("&Settings", "Ctrl+,", Place::Left, new SettingsPanel(state_.model, state_.settings));
}

void MainWindow::addRequestsPanel() {
    auto* requests = new RequestsPanel(state_.server, state_.served, state_.shownRequest);
    docks_.add("Re&quests", "Ctrl+Shift+E", Place::UnderChat, requests, requests->summary(), requests->tools());
    docks_.allowLayoutsWithout("Requests");
    connect(&state_.server, &ServerSwitch::tried, requests, [this] { docks_.bringForward("Requests"); });
    connect(requestCard_, &RequestCard::continuationRequested, this,
            [this] { history_.begin(state_.shownRequest.turnsToContinue()); });
    // A token of the template or of a tool's description is in no message.
    connect(requestCard_, &RequestCard::missedTokenSelected, this, [this] {
        const std::optional<PromptTokenRef>& token = state_.selection.selectedPromptToken();
        if (token && !state_.selection.inspectedContext()->spanAt(token->position)) {
            chat_->showRawView();
        }
    });
}

void MainWindow::addScriptPanel() {
    auto* script = new ScriptPanel(state_.selection);
    docks_.add("Scr&ipt", "Ctrl+Shift+I", Place::UnderChat, script, script->summary(), script->tools());
    const auto offer = [this] { docks_.setAvailable("Script", state_.selection.shownScript() != nullptr); };
    connect(&state_.selection, &Selection::recordingChanged, &docks_, offer);
    connect(&state_.script, &ShownScript::opened, script, [this] { docks_.bringForward("Script"); });
    offer();
}

void MainWindow::addChatCommands() {
    menus_.add(Menu::File, "startChat", "&New chat", "Ctrl+N", [this] {
        state_.chat.newChat();
        chat_->setFocus();
    });
    menus_.add(Menu::File, "findConversation", "&Find a conversation", "Ctrl+K", [this] {
        docks_.bringForward("Conversations");
        findChild<ConversationsPanel*>()->startSearch();
    });
    menus_.addTextCommands();

    menus_.add(Menu::Chat, "focusComposer", "&Write a message", "Ctrl+M", [this] {
        state_.selection.closeRecording();
        chat_->setFocus();
    });
    menus_.add(
        Menu::Chat, "regenerateAnswer", "&Regenerate\tCtrl+R", "", [this] { state_.chat.regenerate(); },
        [this] { return state_.chat.canRegenerate(); });
    menus_.add(Menu::Chat, "toggleRawView", "Text or raw &tokens", "Ctrl+Shift+R", [this] { chat_->toggleRawView(); });
    menus_.add(Menu::Chat, "toggleTint", "Tint by &probability", "Ctrl+T", [this] { chat_->toggleTint(); });
    menus_.add(Menu::Chat, "backOut", "&Stop, or go back to live", "Esc", [this] {
        // Leaving a served request must not stop the chat's answer, which is out of sight.
        const bool stops = state_.stream.isRunning() && !state_.shownRequest.answer();
        stops ? state_.stream.stop() : state_.selection.closeRecording();
    });
}

void MainWindow::addInspectCommands() {
    const auto addStep = [this](const char* name, const QString& text, const char* keys, int offset) {
        menus_.add(
            Menu::Inspect, name, text, keys, [this, offset] { state_.selection.selectBeside(offset); },
            [this, offset] { return state_.selection.canSelectBeside(offset); });
    };
    addStep("selectPrevious", "&Previous token", "Alt+Left", -1);
    addStep("selectNext", "&Next token", "Alt+Right", 1);
}

void MainWindow::addFileCommands() {
    menus_[Menu::File]->addSeparator();
    menus_.add(Menu::File, "openCaptureFile", "&Open a capture or a recording…", "", [this] {
        askForFile(this, "Open a capture or a script’s recording",
                   "Captures and recordings (*.kvcap *.kvrec);;All files (*)",
                   [this](const QString& file) { openRecording(file); });
    });
    menus_.add(
        Menu::File, "saveAnswerCapture", "&Save this answer’s capture…", "Ctrl+Shift+S",
        [this] { chooseWhereToSave(state_.captureFiles, state_.selection.captureInView(), this); },
        [this] { return state_.selection.captureInView() != nullptr; });
    menus_[Menu::File]->addSeparator();
    menus_.add(Menu::File, "quit", "&Quit", "Ctrl+Q", [this] { close(); });
}

void MainWindow::addViewCommands() {
    menus_[Menu::View]->addSeparator();
    menus_.add(Menu::View, "nextPanel", "&Next panel", "F6", [this] { docks_.moveFocus(1); });
    menus_.add(Menu::View, "previousPanel", "&Previous panel", "Shift+F6", [this] { docks_.moveFocus(-1); });
    menus_.add(Menu::View, "resetLayout", "&Reset layout", "", [this] { docks_.reset(); });
    menus_[Menu::View]->addSeparator();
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
                       [this, name] { state_.tools.runLab(name); })
            ->setObjectName(name);
    }
    connect(lab, &QMenu::aboutToShow, this, [this, lab, heading] {
        heading->setText(state_.model.isRemote()  ? "A remote engine cannot run the lab"
                         : state_.model.summary() ? "Make a real mistake, and see it caught"
                                                  : "Open a model first");
        for (QAction* action : lab->actions()) {
            const std::string name = action->objectName().toStdString();
            action->setEnabled(!name.empty() && !state_.model.isRemote() && state_.model.isReady() &&
                               !state_.tools.lab.isRunning() &&
                               canRunOn(labScenarioNamed(name), *state_.model.summary()));
        }
    });

    if (state_.model.isRemote()) {
        menus_[Menu::Diagnose]->addAction("The doctor and the comparison need a local model")->setEnabled(false);
        return;
    }
    menus_.add(
        Menu::Diagnose, "runDoctor", "&Doctor…", "",
        [this] { showDoctor(state_.tools.doctor, state_.model, state_.model.currentChoice(), this); },
        [this] { return !state_.model.isLoading() && !state_.model.currentChoice().source.isEmpty(); });
    menus_.add(
        Menu::Diagnose, "compareLogits", "&Compare logits…", "",
        [this] { showComparison(state_.tools.comparison, state_.model, this); },
        [this] { return state_.model.isReady(); });
}

void MainWindow::addHelpCommands() {
    auto* tour = new Tour(*this, state_.selection, state_.faults, docks_);
    connect(chat_, &ChatPanel::tourRequested, tour, &Tour::start);
    menus_.add(Menu::Help, "startTour", "Take the &tour", "", [tour] { tour->start(); });
    menus_.add(Menu::Help, "listShortcuts", "&Keyboard shortcuts", "F1", [this] { showShortcuts(*this); });
    menus_[Menu::Help]->addSeparator();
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
    bar->addWidget(makeServerSwitch(state_.server));
    bar->addWidget(makeTokenStepper(state_.model, state_.selection));
}

void MainWindow::openRecording(const QString& file) {
    namesScriptRun(file) ? state_.script.open(file) : state_.captureFiles.open(file);
}

void MainWindow::restart() {
    if (!close()) {
        return;
    }
    const ModelChoice& choice = state_.model.currentChoice();
    Q_EMIT restartRequested(argumentsOf(state_.model.engineOptionsFor(choice)) << "--model=" + choice.source);
}

// Qt would treat a panel that has a focus proxy as one control, and skip every widget before the proxy.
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
    // The drop is accepted only as a copy, because after a move the file manager would delete the folder.
    const QString path = droppedPath(*event->mimeData());
    const bool canOpen = state_.model.isRemote() ? namesRecording(path) : !path.isEmpty();
    if (canOpen && event->possibleActions().testFlag(Qt::CopyAction)) {
        event->setDropAction(Qt::CopyAction);
        event->accept();
    }
}

void MainWindow::dropEvent(QDropEvent* event) {
    if (const QString path = droppedPath(*event->mimeData()); !path.isEmpty()) {
        namesRecording(path) ? openRecording(path) : state_.model.open(path);
        event->setDropAction(Qt::CopyAction);
        event->accept();
    }
}

void MainWindow::closeEvent(QCloseEvent* event) {
    if (!mayCloseAfterSaving(history_, this)) {
        event->ignore();
        return;
    }
    state_.selection.closeRecording();  // also closes the tour, which must not be saved in the layout
    Q_EMIT closing();
    state_.stream.stop();  // the engine stops while the window closes
    state_.server.setOn(false);
    state_.model.cancelLoad();
    library_.stop();
    for (QDialog* dialog : findChildren<QDialog*>(Qt::FindDirectChildrenOnly)) {
        dialog->hide();
    }
    QMainWindow::closeEvent(event);
}

}  // namespace kvscope
