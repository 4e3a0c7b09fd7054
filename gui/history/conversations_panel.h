// The list of saved conversations, with its search and its commands.
#pragma once

#include <QSortFilterProxyModel>
#include <QWidget>

class QLabel;
class QLineEdit;
class QListView;
class QMenu;

namespace kvscope {

class Banner;
class History;
enum class ExportFormat;

class ConversationsPanel : public QWidget {
    Q_OBJECT

public:
    explicit ConversationsPanel(History& history);

    // Puts the cursor in the search field.
    void startSearch();

    QSize sizeHint() const override;

Q_SIGNALS:
    void newChatRequested();

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    void makeList();
    void makeMenu();
    void open(const QModelIndex& index);
    void askWhereToExport(ExportFormat format);
    void followOpen();
    void refresh();

    History& history_;
    QSortFilterProxyModel shown_;
    QLineEdit* search_;
    QListView* view_;
    QLabel* placeholder_;
    QMenu* menu_;
    Banner* deleted_;
    QAction* undo_;
};

// What must be seen whether or not that panel is: a save or a command that failed, and news of another window.
QList<QWidget*> makeHistoryBanners(History& history);

// Saves, and says whether the window may close. If the save fails, it asks the user, and closes the window on a yes.
bool mayCloseAfterSaving(History& history, QWidget* window);

}  // namespace kvscope
