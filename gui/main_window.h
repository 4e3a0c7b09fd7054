// The window: menus, a tool bar and a status bar round the chat, with the other panels in docks.
#pragma once

#include "history/history.h"
#include "library/library_state.h"
#include "shell/docks.h"
#include "shell/menus.h"
#include "state/window_state.h"

#include <QMainWindow>

namespace kvscope {

class Banner;
class ChatPanel;
class ModelChooser;
class Notices;
class RequestCard;
class ScriptCard;

class MainWindow : public QMainWindow {
    Q_OBJECT

public:
    explicit MainWindow(EngineOptions options = {}, std::unique_ptr<Backend> backend = startLocalBackend(),
                        bool isRemote = false);
    ~MainWindow() override;

    WindowState& state() { return state_; }
    Library& library() { return library_; }
    History& history() { return history_; }
    Docks& docks() { return docks_; }
    Banner& news() { return *news_; }
    Banner& deviceAdvice() { return *deviceAdvice_; }
    void sendWhenReady(const QString& text);

Q_SIGNALS:
    void themeChosen();
    void closing();

    // Emitted after the window has closed. `arguments` reopen its model with the same engine options.
    void restartRequested(const QStringList& arguments);

protected:
    bool focusNextPrevChild(bool next) override;
    void dragEnterEvent(QDragEnterEvent* event) override;
    void dropEvent(QDropEvent* event) override;
    void closeEvent(QCloseEvent* event) override;

private:
    void addPanels();
    void addRequestsPanel();
    void addScriptPanel();
    void addChatCommands();
    void addInspectCommands();
    void addFileCommands();
    void addViewCommands();
    void addDiagnoseCommands();
    void addHelpCommands();
    void addTools();

    void openRecording(const QString& file);
    void restart();

    WindowState state_;
    Library library_;
    History history_;
    Menus menus_;
    Docks docks_;  // declared after everything that the panels refer to
    Banner* news_;
    Banner* deviceAdvice_;
    RequestCard* requestCard_;
    ScriptCard* scriptCard_;
    Notices* notices_;
    ChatPanel* chat_;
    ModelChooser* chooser_;
};

}  // namespace kvscope
