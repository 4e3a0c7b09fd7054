// The real window with a folder of saved conversations, and the clicks with which a test uses their list.
#pragma once

#include "gui/window_driver.h"
#include "support/saved_conversations.h"

#include <QListView>
#include <QToolButton>

namespace kvscope::test {

using Texts = std::vector<std::string>;

// A data folder that outlives a window.
class Home : public ScratchFolder {
public:
    std::filesystem::path folder() const { return path() / "kvscope" / "conversations"; }
    std::filesystem::path put(const std::string& name, const std::string& bytes) const {
        return write("kvscope/conversations/" + name, bytes);
    }

    std::vector<std::filesystem::path> files() const {
        std::vector<std::filesystem::path> found;
        std::error_code absent;
        for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder(), absent)) {
            if (entry.path().extension() == ".json") {
                found.push_back(entry.path());
            }
        }
        return found;
    }
};

class Keeper : public Driver {
public:
    explicit Keeper(const std::filesystem::path& home = {}, EngineOptions options = {.device = "cpu", .threads = 1})
        : Driver(std::move(options), home), listTester_(&history.list()) {
        QVERIFY(rest());
    }

    History& history = window.history();
    QListView* list = find<QListView>("conversationList");

    [[nodiscard]] bool rest() const {
        return eventually([this] { return !history.isBusy(); });
    }

    [[nodiscard]] bool load() const {
        fixAnswerLength(6);
        return open(fixtureModel("llama"));
    }

    [[nodiscard]] bool startEndlessAnswer(const QString& question) const {
        fixAnswerLength(std::nullopt);
        send(question);
        return eventually([this] { return !turns().empty() && turns().back().text.size() >= 3; });
    }

    Texts texts() const {
        Texts all;
        for (const Turn& turn : turns()) {
            all.push_back(turn.text);
        }
        return all;
    }

    BranchPlace place(int turn) const { return workbench.conversation().placeOf(turn); }

    QStringList listed(int role = Qt::DisplayRole) const {
        QStringList rows;
        for (int row = 0; row < list->model()->rowCount(); ++row) {
            rows << list->model()->index(row, 0).data(role).toString();
        }
        return rows;
    }

    [[nodiscard]] bool pick(const QString& title) const {
        const QModelIndex row = list->model()->index(static_cast<int>(listed().indexOf(title)), 0);
        window_->docks().bringForward("Conversations");
        window_->activateWindow();
        if (!row.isValid() || !QTest::qWaitForWindowActive(window_, patienceMilliseconds)) {
            return false;
        }
        QTest::mouseClick(list->viewport(), Qt::LeftButton, {}, list->visualRect(row).center());
        return rest();
    }

    void press(Qt::Key key, Qt::KeyboardModifiers modifiers = {}) const {
        QTest::keyClick(window.focusWidget(), key, modifiers);
    }

    void chooseFromMenu(const QString& name) const {
        QMenu* menu = find<QToolButton>("conversationMenu")->menu();
        menu->popup({});
        QTest::mouseClick(menu, Qt::LeftButton, {}, menu->actionGeometry(find<QAction>(name)).center());
    }

private:
    MainWindow* window_ = &window;
    QAbstractItemModelTester listTester_;
};

}  // namespace kvscope::test
