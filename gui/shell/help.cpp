#include "shell/help.h"

#include "widgets/widgets.h"

#include <QDialog>
#include <QHeaderView>
#include <QLabel>
#include <QMainWindow>
#include <QMenuBar>
#include <QPushButton>
#include <QTreeWidget>

namespace kvscope {
namespace {

struct KeyGroup {
    QString title;
    QList<QStringList> rows;  // each row has a description and its keys
};

QList<KeyGroup> keysOfPanels() {
    return {{"In the message box",
             {{"Send the message", "Enter"},
              {"New line", "Shift+Enter"},
              {"Show or hide the constraint’s editor", "Ctrl+J"},
              {"Keep one of several answers", "Ctrl+1 to 9"},
              {"Inspect one of several answers", "Alt+1 to 9"}}},
            {"In the chat",
             {{"Previous or next token", "← →"},
              {"Previous or next message", "Ctrl+↑ Ctrl+↓"},
              {"Previous or next branch", "Ctrl+← Ctrl+→"},
              {"Edit the message", "F2"},
              {"Continue the answer", "Ctrl+Enter"},
              {"Copy a code block", "Ctrl+Shift+C"},
              {"Show or hide the thought", "Space"}}},
            {"In the panels",
             {{"Conversations: rename, delete", "F2, Delete"},
              {"Logits: go on from that token", "Enter"},
              {"Cache and attention: zoom in, out", "+ −"},
              {"Timeline: by a token, by an answer", "← →, PgUp PgDn"}}}};
}

KeyGroup keysOfMenu(const QMenu& menu) {
    KeyGroup group{menu.title().remove('&')};
    for (const QAction* action : menu.actions()) {
        const QString keys = action->shortcut().isEmpty() ? action->text().section('\t', 1)
                                                          : action->shortcut().toString(QKeySequence::NativeText);
        if (!keys.isEmpty()) {
            group.rows.append({action->text().section('\t', 0, 0).remove('&').remove(u'…'), keys});
        }
    }
    return group;
}

QDialog* makeHelpDialog(QWidget& window, const char* name, const QString& title,
                        std::initializer_list<LayoutPart> parts) {
    auto* dialog = new QDialog(&window);
    dialog->setObjectName(name);
    dialog->setWindowTitle(title);
    dialog->setAttribute(Qt::WA_DeleteOnClose);
    auto* column = makeColumn(dialog, {.margins = {16, 16, 16, 16}, .spacing = 10}, parts);
    QPushButton* close = makeButton("closeHelp", "Close");
    QObject::connect(close, &QPushButton::clicked, dialog, &QDialog::accept);
    column->addWidget(close, 0, Qt::AlignRight);
    return dialog;
}

}  // namespace

void showShortcuts(QMainWindow& window) {
    QList<KeyGroup> groups;
    for (const QAction* entry : window.menuBar()->actions()) {
        groups << keysOfMenu(*entry->menu());
    }
    groups << keysOfPanels();
    auto* list = new QTreeWidget;
    list->setObjectName("shortcutList");
    list->setAccessibleName("Keyboard shortcuts");
    list->setColumnCount(2);
    list->setHeaderHidden(true);
    list->setRootIsDecorated(false);
    list->setItemsExpandable(false);
    list->header()->setSectionResizeMode(QHeaderView::ResizeToContents);
    for (const KeyGroup& group : groups) {
        if (!group.rows.isEmpty()) {
            auto* heading = new QTreeWidgetItem(list, {group.title});
            heading->setFont(0, boldFont(list->font()));
            for (const QStringList& row : group.rows) {
                heading->addChild(new QTreeWidgetItem(row));
            }
        }
    }
    list->expandAll();
    QDialog* dialog = makeHelpDialog(window, "shortcuts", "Keyboard shortcuts", {list});
    dialog->resize(520, window.height() * 4 / 5);
    dialog->open();
}

void showAbout(QMainWindow& window) {
    QLabel* logo = makeLabel();
    logo->setPixmap(applicationIcon().pixmap(QSize(64, 64), window.devicePixelRatio()));
    QLabel* version = makeLabel("KVScope " KVSCOPE_VERSION, "heading");
    version->setObjectName("version");
    version->setFont(scaledFont(window.font(), 1.4));
    QLabel* purpose = makeLabel("A workbench for local language models.\nChat, and watch the KV cache and the logits.");
    QLabel* licence = makeLabel(QString("MIT licence · Runs on Qt %1").arg(qVersion()), "muted");
    for (QLabel* label : {logo, version, purpose, licence}) {
        label->setAlignment(Qt::AlignCenter);
    }
    makeHelpDialog(window, "about", "About KVScope", {logo, version, purpose, licence})->open();
}

}  // namespace kvscope
