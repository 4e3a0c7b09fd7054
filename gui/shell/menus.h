// The menu bar, and the commands in it.
#pragma once

#include <QList>
#include <QString>

#include <functional>

class QAction;
class QMainWindow;
class QMenu;

namespace kvscope {

// The menus, in the order of the menu bar. A menu's object name is "fileMenu", "editMenu" and so on.
enum class Menu { File, Edit, Chat, Model, Inspect, View, Diagnose, Help };

class Menus {
public:
    explicit Menus(QMainWindow& window);

    QMenu* operator[](Menu menu) const { return menus_[static_cast<int>(menu)]; }

    // `text` marks its mnemonic with &, and may name after a tab a key that some widget handles. `keys` is a shortcut
    // for the whole window, such as "Ctrl+E", or empty. `isPossible` is asked when the menu opens or the keys are
    // pressed, so nothing has to keep it up to date.
    QAction* add(Menu menu, const char* name, const QString& text, const char* keys, const std::function<void()>& run,
                 const std::function<bool()>& isPossible = {}) const;

    // Adds undo, cut, copy and so on, which act on whichever widget has the focus.
    void addTextCommands() const;

private:
    QMainWindow& window_;
    QList<QMenu*> menus_;
};

}  // namespace kvscope
