#include "shell/menus.h"

#include <QApplication>
#include <QKeyEvent>
#include <QMainWindow>
#include <QMenuBar>

namespace kvscope {

Menus::Menus(QMainWindow& window) : window_(window) {
    for (const QString title : {"&File", "&Edit", "&Chat", "&Model", "&Inspect", "&View", "&Diagnose", "&Help"}) {
        menus_ << window.menuBar()->addMenu(title);
        menus_.back()->setObjectName(title.mid(1).toLower() + "Menu");
    }
}

QAction* Menus::add(Menu menu, const char* name, const QString& text, const char* keys,
                    const std::function<void()>& run, const std::function<bool()>& isPossible) const {
    QMenu* owner = (*this)[menu];
    QAction* action = owner->addAction(text, QKeySequence(keys));
    action->setObjectName(name);
    window_.addAction(action);  // a floating panel has no menu bar
    QObject::connect(action, &QAction::triggered, &window_, [run, isPossible] {
        if (!isPossible || isPossible()) {
            run();
        }
    });
    if (isPossible) {
        QObject::connect(owner, &QMenu::aboutToShow, action, [=] { action->setEnabled(isPossible()); });
        QObject::connect(owner, &QMenu::aboutToHide, action, [action] { action->setEnabled(true); });
    }
    return action;
}

// The widgets already handle these keys, so each menu entry only sends its key press.
void Menus::addTextCommands() const {
    const auto addKey = [this](const char* name, const QString& text, QKeySequence::StandardKey standard) {
        const QKeySequence keys(standard);
        add(Menu::Edit, name, text + '\t' + keys.toString(QKeySequence::NativeText), "", [this, keys] {
            if (QWidget* focused = window_.focusWidget()) {
                QKeyEvent press(QEvent::KeyPress, keys[0].key(), keys[0].keyboardModifiers());
                QApplication::sendEvent(focused, &press);
            }
        });
    };
    addKey("undoText", "&Undo", QKeySequence::Undo);
    addKey("redoText", "&Redo", QKeySequence::Redo);
    (*this)[Menu::Edit]->addSeparator();
    addKey("cutText", "Cu&t", QKeySequence::Cut);
    addKey("copyText", "&Copy", QKeySequence::Copy);
    addKey("pasteText", "&Paste", QKeySequence::Paste);
    addKey("selectAllText", "Select &all", QKeySequence::SelectAll);
}

}  // namespace kvscope
