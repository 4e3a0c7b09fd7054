// The docked panels around the chat: their initial places, their tabbed title bars, and keyboard navigation.
#pragma once

#include <QObject>

#include <vector>

class QAction;
class QLabel;
class QMainWindow;
class QMenu;

namespace kvscope {

// Panels with the same place start out as tabs, in the order in which they were added.
enum class Place { Left, UpperRight, LowerRight, UnderChat };

// A panel that is closed or behind another tab is hidden, so it can rely on its own showEvent and hideEvent.
class Docks : public QObject {
public:
    // Each panel gets an entry in `menu`.
    Docks(QMainWindow& window, QMenu& menu);
    ~Docks() override;

    // `title` marks its mnemonic with &, and `keys` shows or hides the panel. `summary` and `tools` go in the title
    // bar. The functions below take the title without its &.
    void add(const QString& title, const char* keys, Place place, QWidget* panel, QLabel* summary = nullptr,
             QWidget* tools = nullptr);

    // For a panel that only some models have a use for. While it is unavailable it has no tab and no entry in the
    // menu. It has no part in a layout's signature, so a layout that was saved without it still restores.
    void setAvailable(const QString& title, bool isAvailable);

    // For a panel that layouts were once saved without. It has no part in the signature, so those still restore.
    void allowLayoutsWithout(const QString& title);

    void bringForward(const QString& title);  // a panel under the chat also gets its preferred height
    QWidget* dockOf(const QString& title) const;
    QAction* toggleOf(const QString& title) const;

    // Opens every panel in its place, at its share of the window's present size.
    void reset();

    // `restore` changes nothing, and returns false, unless `state` is whole and was saved with the same panels.
    QByteArray save() const;
    bool restore(const QByteArray& state);

    // Moves the focus to the next (1) or previous (-1) visible panel. The chat counts as a panel.
    void moveFocus(int step);

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    class Dock;

    Dock* find(const QString& title) const;
    Dock* firstAt(Place place) const;
    void putInPlace(Dock* dock);
    void bringForward(Dock* dock);
    void toggle(Dock* dock);
    void showIfAvailable(Dock* dock);
    void shareSpace();
    void refreshTabs();
    int signature() const;

    QMainWindow& window_;
    QMenu& menu_;
    std::vector<Dock*> docks_;
    bool hasSizes_ = false;
};

}  // namespace kvscope
