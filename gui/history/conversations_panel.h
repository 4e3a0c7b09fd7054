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

// Makes the banners that must show even while the panel is hidden: failed saves or commands, and other windows' news.
QList<QWidget*> makeHistoryBanners(History& history);

// Saves, and returns whether the window may close. If saving fails, it asks the user, and closes it if they agree.
bool mayCloseAfterSaving(History& history, QWidget* window);

}  // namespace kvscope
