// The real window, and the clicks and keys with which a test uses it.
#pragma once

#include "chat/transcript_view.h"
#include "files.h"
#include "gui/scripted_backend.h"
#include "main_window.h"
#include "support/test_support.h"
#include "widgets/widgets.h"

#include <QAbstractButton>
#include <QAbstractItemModelTester>
#include <QApplication>
#include <QDropEvent>
#include <QFileDialog>
#include <QLabel>
#include <QLineEdit>
#include <QMenu>
#include <QMimeData>
#include <QPlainTextEdit>
#include <QPushButton>

namespace kvscope::test {

// Only a hang lasts this long, even on a loaded machine.
inline constexpr int patienceMilliseconds = 120'000;

template <typename Condition>
[[nodiscard]] bool eventually(const Condition& condition) {
    return QTest::qWaitFor(condition, patienceMilliseconds);
}

inline QString pathText(const std::filesystem::path& path) {
    return QString::fromStdString(toUtf8(path));
}

inline QString fixtureModel(const std::string& name) {
    return pathText(fixturePath("models/" + name));
}

inline bool drop(QWidget& window, const QUrl& url) {
    QMimeData content;
    content.setUrls({url});
    QDragEnterEvent enter({300, 300}, Qt::CopyAction, &content, Qt::LeftButton, {});
    QApplication::sendEvent(&window, &enter);
    QDropEvent release({300, 300}, Qt::CopyAction, &content, Qt::LeftButton, {});
    return enter.isAccepted() && QApplication::sendEvent(&window, &release);
}

inline void hideOffscreenWarnings() {
    static const QtMessageHandler usualHandler =
        qInstallMessageHandler([](QtMsgType type, const QMessageLogContext& context, const QString& message) {
            if (!message.startsWith("This plugin does not support")) {  // offscreen says so at every layout
                usualHandler(type, context, message);
            }
        });
}

// Where the next window keeps its conversations: in `folder`, or else in an empty one that goes with this object.
class DataHome {
public:
    explicit DataHome(const std::filesystem::path& folder = {}) {
        qputenv("XDG_DATA_HOME", pathText(folder.empty() ? own_.path() : folder).toUtf8());
    }

private:
    ScratchFolder own_;
};

class Driver : private DataHome {
public:
    explicit Driver(EngineOptions options = {.device = "cpu", .threads = 1}, const std::filesystem::path& home = {},
                    bool isRemote = false)
        : DataHome(home), window(std::move(options), std::unique_ptr<Backend>(&backend), isRemote),
          tester_(&state.conversation) {
        window.resize(1280, 720);
        window.show();
        window.activateWindow();
        QVERIFY(QTest::qWaitForWindowActive(&window, patienceMilliseconds));
    }

    ScriptedBackend& backend = *new ScriptedBackend(startLocalBackend());  // the window owns it
    MainWindow window;
    WindowState& state = window.state();

    // Gives the window an event of its newest request at once.
    void deliver(Event::Content content) const {
        backend.give(std::move(content));
        state.requests.deliverEvents();
    }

    bool isIdle() const {
        return state.model.activity() == ModelState::Activity::Idle && !state.stream.isRunning() &&
               !state.tools.lab.isRunning() && !state.tools.doctor.isRunning() && !state.tools.comparison.isRunning();
    }

    template <typename Widget>
    Widget* find(const QString& name = {}) const {
        auto* widget = window.findChild<Widget*>(name);
        if (widget == nullptr) {
            qFatal("The window has no widget named %s", qPrintable(name));
        }
        return widget;
    }

    const std::vector<Turn>& turns() const { return state.conversation.turns(); }
    QPlainTextEdit* composer() const { return find<QPlainTextEdit>("composer"); }
    std::string label(const QString& name) const { return find<QLabel>(name)->text().toStdString(); }

    // Empty while the banner is hidden.
    std::string banner(const QString& name) const {
        const auto* found = static_cast<Banner*>(find<QFrame>(name));
        return found->isVisible() ? found->message().toStdString() : "";
    }

    std::string chatText() const {
        auto* view = find<TranscriptView>("transcript");
        QTest::keySequence(view, QKeySequence::SelectAll);
        return view->selectedText().toStdString();
    }

    void click(const QString& name) const {
        auto* button = find<QAbstractButton>(name);
        QVERIFY2(button->isVisible() && button->isEnabled(), qPrintable(name));
        QTest::mouseClick(button, Qt::LeftButton);
    }

    // `name` is "file", "model", "lab" and so on. A click on a menu's button would not return until it had closed.
    void choose(const QString& name, const QString& entry) const {
        auto* menu = find<QMenu>(name + "Menu");
        menu->popup({});
        auto* action = menu->findChild<QAction*>(entry);
        QVERIFY2(action != nullptr && action->isEnabled(), qPrintable(entry));
        QTest::mouseClick(menu, Qt::LeftButton, {}, menu->actionGeometry(action).center());
    }

    void showPanel(const QString& title) const {
        if (const QString entry = "show" + QString(title).remove(' '); !find<QAction>(entry)->isChecked()) {
            choose("view", entry);
        }
    }

    [[nodiscard]] bool chooseFile(const std::filesystem::path& file) const {
        auto* name = find<QFileDialog>()->findChild<QLineEdit*>("fileNameEdit");
        // Until the field has the focus, the dialog rewrites what is put in it.
        name->activateWindow();
        name->setFocus();
        if (!eventually([name] { return name->hasFocus(); })) {
            return false;
        }
        name->setText(pathText(file));
        QTest::keyClick(name, Qt::Key_Return);
        return eventually(
            [this] { return !state.captureFiles.isBusy() && window.findChild<QFileDialog*>() == nullptr; });
    }

    void set(const QString& name, const QString& text) const {
        auto* field = find<QLineEdit>(name);
        if (!field->isVisible()) {
            click("showSettings");
        }
        field->clear();
        QTest::keyClicks(field, text);
    }

    void send(const QString& text) const {
        QTest::keyClicks(composer(), text);
        QTest::keyClick(composer(), Qt::Key_Return);
    }

    [[nodiscard]] bool settle() const {
        return eventually([this] { return isIdle(); });
    }

    // Random weights may end an answer at any token; with this they write exactly `tokens`, or all that fit.
    void fixAnswerLength(std::optional<int> tokens) const {
        state.settings.setChatSettings({.answer = {.sampling = {.seed = 1}, .maxTokens = tokens, .ignoreEos = true}});
    }

    [[nodiscard]] bool open(const QString& model) const {
        state.model.open(model);
        return settle() && state.model.summary() && banner("loadFailure").empty();
    }

    [[nodiscard]] bool ask(const QString& text) const {
        send(text);
        return settle() && banner("refusal").empty();
    }

private:
    QAbstractItemModelTester tester_;
};

}  // namespace kvscope::test
