#include "shell/docks.h"

#include "shell/focus_ring.h"
#include "widgets/widgets.h"

#include <QApplication>
#include <QCryptographicHash>
#include <QDataStream>
#include <QDockWidget>
#include <QLabel>
#include <QMainWindow>
#include <QMenu>
#include <QTabBar>
#include <QToolButton>

#include <algorithm>
#include <optional>
#include <utility>

namespace kvscope {
namespace {

Qt::DockWidgetArea dockAreaOf(Place place) {
    switch (place) {
    case Place::Left: return Qt::LeftDockWidgetArea;
    case Place::UnderChat: return Qt::BottomDockWidgetArea;
    default: return Qt::RightDockWidgetArea;
    }
}

// Returns the first widget in `area` that Tab stops at, or null if there is none.
QWidget* firstTabStopIn(QWidget* area) {
    for (QWidget* widget = area->nextInFocusChain(); widget != area; widget = widget->nextInFocusChain()) {
        if (area->isAncestorOf(widget) && isTabStop(*widget)) {
            return widget;
        }
    }
    return nullptr;
}

bool namesDock(const QByteArray& layout, const QString& name) {
    QByteArray written;
    QDataStream stream(&written, QIODevice::WriteOnly);
    stream << name;
    return layout.contains(written);
}

QByteArray sealOf(const QByteArray& layout) {
    return QCryptographicHash::hash(layout, QCryptographicHash::Sha1);
}

}  // namespace

// Qt would put a group's tabs in a row of their own. The style sheet flattens that row, and each title bar has the
// tabs instead, which saves a row for each group.
class Docks::Dock : public QDockWidget {
public:
    Dock(const QString& title, Place start, QWidget* content, QLabel* summary, QWidget* tools)
        : QDockWidget(title), place(start), panel(content) {
        setObjectName(title);
        tabs->setObjectName("dockTabs");
        tabs->setAccessibleName("Tabs of the " + title + " panel");
        tabs->setDrawBase(false);
        tabs->setExpanding(false);
        tabs->setUsesScrollButtons(false);
        QToolButton* closer = makeIconButton("closeDock", Glyph::Close, "Hide " + title);
        connect(closer, &QToolButton::clicked, this, [this] { toggle->trigger(); });

        auto* bar = new QWidget;
        auto* row = makeRow(bar, {.margins = {6, 2, 6, 3}, .spacing = 6}, {tabs});
        if (summary != nullptr) {
            row->addWidget(withSteadyWidth(summary));
        }
        row->addStretch(1);
        if (tools != nullptr) {
            row->addWidget(tools);
        }
        row->addWidget(closer);
        setTitleBarWidget(bar);

        auto* holder = new QWidget;  // a dock whose own widget is hidden can have no size
        makeColumn(holder, {.margins = {}}, {panel});
        setWidget(holder);
        panel->hide();
    }

    // Qt does not hide a dock that is behind a tab, but only moves it off the screen, so its contents are hidden here.
    void setInView(bool isInView) {
        titleBarWidget()->setVisible(isInView);
        panel->setVisible(isInView);
        toggle->setChecked(isInView);
    }

    void takeFocus() {
        QWidget* first = panel->focusProxy() != nullptr ? panel : firstTabStopIn(widget());
        activateWindow();
        (first != nullptr ? first : tabs)->setFocus(Qt::TabFocusReason);
    }

    Place place;
    QWidget* panel;
    QTabBar* tabs = new QTabBar;
    QAction* toggle = nullptr;
    std::optional<bool> isAvailable;  // empty for a panel that always is
    bool isInSignature = true;
};

Docks::Docks(QMainWindow& window, QMenu& menu) : window_(window), menu_(menu) {
    window.setDockOptions(QMainWindow::AllowTabbedDocks | QMainWindow::AllowNestedDocks);
    window.setCorner(Qt::BottomLeftCorner, Qt::LeftDockWidgetArea);
    window.setCorner(Qt::BottomRightCorner, Qt::RightDockWidgetArea);
    window.installEventFilter(this);
}

Docks::~Docks() {
    for (Dock* dock : docks_) {
        dock->disconnect(this);
    }
    qDeleteAll(std::exchange(docks_, {}));
}

void Docks::add(const QString& title, const char* keys, Place place, QWidget* panel, QLabel* summary, QWidget* tools) {
    auto* dock = new Dock(QString(title).remove('&'), place, panel, summary, tools);
    dock->toggle = menu_.addAction(title, QKeySequence(keys), this, [this, dock] { toggle(dock); });
    dock->toggle->setObjectName("show" + dock->objectName().remove(' '));
    dock->toggle->setCheckable(true);
    window_.addAction(dock->toggle);

    connect(dock, &QDockWidget::visibilityChanged, this, [this, dock](bool isInView) {
        if (!window_.isMinimized()) {  // otherwise the panel would lose its focus when the window is restored
            dock->setInView(dock->isFloating() ? !dock->isHidden() : isInView);
            refreshTabs();
        }
    });
    connect(dock, &QDockWidget::dockLocationChanged, this, &Docks::refreshTabs, Qt::QueuedConnection);
    connect(dock, &QDockWidget::topLevelChanged, this, &Docks::refreshTabs, Qt::QueuedConnection);
    connect(dock->tabs, &QTabBar::currentChanged, this, [this, dock](int index) {
        const bool hadFocus = dock->tabs->hasFocus();
        Dock* chosen = find(dock->tabs->tabText(index));
        bringForward(chosen);
        if (hadFocus) {
            chosen->tabs->setFocus(Qt::TabFocusReason);
        }
    });

    docks_.push_back(dock);
    putInPlace(dock);
}

void Docks::setAvailable(const QString& title, bool isAvailable) {
    Dock* dock = find(title);
    dock->isInSignature = false;
    if (std::exchange(dock->isAvailable, isAvailable) != isAvailable) {
        showIfAvailable(dock);
    }
}

void Docks::allowLayoutsWithout(const QString& title) {
    find(title)->isInSignature = false;
}

// A panel that appears stays behind the tab that is in front. One that leaves the front gives it to the first tab.
void Docks::showIfAvailable(Dock* dock) {
    const bool isAvailable = dock->isAvailable.value_or(true);
    const QList<QDockWidget*> group = window_.tabifiedDockWidgets(dock);
    const bool leavesFront = !isAvailable && dock->panel->isVisible();
    const auto inFront = std::ranges::find_if(docks_, [&](Dock* other) {
        return group.contains(other) && (leavesFront ? !other->isHidden() : other->panel->isVisible());
    });
    dock->toggle->setVisible(isAvailable);
    dock->setVisible(isAvailable);
    if (inFront != docks_.end()) {
        bringForward(*inFront);
    }
    refreshTabs();
}

void Docks::putInPlace(Dock* dock) {
    window_.addDockWidget(dockAreaOf(dock->place), dock, Qt::Vertical);
    if (Dock* first = firstAt(dock->place); first != dock) {
        window_.tabifyDockWidget(first, dock);
        first->lower();
        first->raise();
    }
}

Docks::Dock* Docks::find(const QString& title) const {
    const auto found = std::ranges::find(docks_, title, &Dock::objectName);
    return found == docks_.end() ? nullptr : *found;
}

Docks::Dock* Docks::firstAt(Place place) const {
    const auto found = std::ranges::find(docks_, place, &Dock::place);
    return found == docks_.end() ? nullptr : *found;
}

QWidget* Docks::dockOf(const QString& title) const {
    return find(title);
}

QAction* Docks::toggleOf(const QString& title) const {
    return find(title)->toggle;
}

void Docks::bringForward(const QString& title) {
    Dock* dock = find(title);
    bringForward(dock);
    const int wanted = std::min(dock->panel->sizeHint().height(), window_.height() * 3 / 10);
    if (window_.dockWidgetArea(dock) == Qt::BottomDockWidgetArea && dock->height() < wanted) {
        window_.resizeDocks({dock}, {wanted}, Qt::Vertical);
    }
}

void Docks::bringForward(Dock* dock) {
    dock->show();
    window_.layout()->activate();  // this gives the dock its tab
    if (!dock->isFloating()) {
        dock->lower();  // raising the topmost child does nothing
    }
    dock->raise();
    refreshTabs();
}

void Docks::toggle(Dock* dock) {
    if (dock->panel->isVisible()) {
        const bool hadFocus = dock->isAncestorOf(QApplication::focusWidget());
        dock->close();
        if (hadFocus) {
            window_.centralWidget()->setFocus();
        }
    } else {
        bringForward(dock);
        dock->takeFocus();
    }
    window_.layout()->activate();
}

void Docks::refreshTabs() {
    for (QTabBar* flattened : window_.findChildren<QTabBar*>(Qt::FindDirectChildrenOnly)) {
        flattened->setFocusPolicy(Qt::NoFocus);
    }
    for (Dock* dock : docks_) {
        const QList<QDockWidget*> group = window_.tabifiedDockWidgets(dock);
        const QSignalBlocker quiet(dock->tabs);
        int count = 0;
        for (Dock* other : docks_) {
            if (other == dock ||
                (group.contains(other) && !other->isHidden() && !other->isFloating() && !dock->isFloating())) {
                if (count == dock->tabs->count()) {
                    dock->tabs->addTab({});
                }
                dock->tabs->setTabText(count, other->objectName());
                if (other == dock) {
                    dock->tabs->setCurrentIndex(count);
                }
                ++count;
            }
        }
        while (dock->tabs->count() > count) {
            dock->tabs->removeTab(count);
        }
        dock->tabs->setFocusPolicy(count > 1 ? Qt::TabFocus : Qt::NoFocus);
    }
}

void Docks::reset() {
    for (Dock* dock : docks_) {
        dock->setFloating(false);
        window_.removeDockWidget(dock);
    }
    for (Dock* dock : docks_) {
        putInPlace(dock);
        dock->setVisible(dock->isAvailable.value_or(true));
    }
    for (Dock* dock : docks_) {
        if (dock == firstAt(dock->place)) {
            bringForward(dock);
        }
    }
    shareSpace();
}

void Docks::shareSpace() {
    const auto share = [this](Place place, int pixels, Qt::Orientation orientation) {
        for (Dock* dock : docks_) {
            if (dock->place == place) {
                window_.resizeDocks({dock}, {pixels}, orientation);
            }
        }
    };
    const QSize size = window_.size();
    share(Place::Left, std::clamp(size.width() * 16 / 100, 230, 300), Qt::Horizontal);
    share(Place::UpperRight, size.width() * 37 / 100, Qt::Horizontal);
    share(Place::UpperRight, size.height() * 42 / 100, Qt::Vertical);
    share(Place::LowerRight, size.height() * 48 / 100, Qt::Vertical);
    share(Place::UnderChat, size.height() * 22 / 100, Qt::Vertical);
    hasSizes_ = true;
}

bool Docks::eventFilter(QObject* watched, QEvent* event) {
    if (event->type() == QEvent::Show && !hasSizes_) {
        shareSpace();
    }
    return QObject::eventFilter(watched, event);
}

int Docks::signature() const {
    QStringList titles;
    for (const Dock* dock : docks_) {
        if (dock->isInSignature) {
            titles << dock->objectName();
        }
    }
    return qChecksum(titles.join('\n').toUtf8());
}

// Qt trusts the counts and sizes in a layout, so it is never given one whose checksum is wrong.
QByteArray Docks::save() const {
    const QByteArray layout = window_.saveState(signature());
    return sealOf(layout) + layout;
}

bool Docks::restore(const QByteArray& state) {
    const QByteArray layout = state.mid(sealOf({}).size());
    if (!state.startsWith(sealOf(layout)) || !window_.restoreState(layout, signature())) {
        return false;
    }
    hasSizes_ = true;
    for (Dock* dock : docks_) {
        const bool isUnknown = !dock->isInSignature && !namesDock(layout, dock->objectName());
        if (isUnknown) {
            window_.removeDockWidget(dock);
            putInPlace(dock);
        }
        if (isUnknown || dock->isAvailable.has_value()) {
            showIfAvailable(dock);
        }
    }
    refreshTabs();
    return true;
}

void Docks::moveFocus(int step) {
    std::vector<Dock*> stops{nullptr};  // the chat
    std::ranges::copy_if(docks_, std::back_inserter(stops), [](const Dock* dock) { return dock->panel->isVisible(); });
    const auto current = std::ranges::find_if(
        stops, [](const Dock* dock) { return dock != nullptr && dock->isAncestorOf(QApplication::focusWidget()); });
    const auto count = std::ssize(stops);
    window_.setAttribute(Qt::WA_KeyboardFocusChange);
    if (Dock* next = stops[(current - stops.begin() + step + count) % count]) {
        next->takeFocus();
        return;
    }
    QWidget* chat = window_.centralWidget();
    const bool canType = chat->focusProxy() != nullptr && chat->focusProxy()->isVisible();
    window_.activateWindow();
    if (QWidget* first = canType ? chat : firstTabStopIn(chat)) {
        first->setFocus(Qt::TabFocusReason);
    }
}

}  // namespace kvscope
