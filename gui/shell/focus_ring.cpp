#include "shell/focus_ring.h"

#include "widgets/theme.h"

#include <QApplication>
#include <QEvent>
#include <QPainter>
#include <QPointer>

#include <algorithm>

namespace kvscope {
namespace {

bool showsFocusItself(const QWidget& widget) {
    const auto types = {"QPushButton", "QToolButton", "QLineEdit", "QPlainTextEdit", "QComboBox", "QMenuBar"};
    return std::ranges::any_of(types, [&widget](const char* type) { return widget.inherits(type); });
}

}  // namespace

Ring::Ring(QWidget* marked, int thickness) : QWidget(marked), thickness_(thickness) {
    setObjectName("ring");
    setAttribute(Qt::WA_TransparentForMouseEvents);
    marked->installEventFilter(this);
    fit();
    show();
}

void Ring::fit() {
    setGeometry(parentWidget()->rect());
    setMask(QRegion(rect()) - rect().marginsRemoved(QMargins() + thickness_));
}

bool Ring::eventFilter(QObject* watched, QEvent* event) {
    if (event->type() == QEvent::Resize) {
        fit();
    }
    return QWidget::eventFilter(watched, event);
}

void Ring::paintEvent(QPaintEvent* /*event*/) {
    QPainter(this).fillRect(rect(), theme().accent);
}

bool isTabStop(const QWidget& widget) {
    return widget.isVisible() && widget.isEnabled() && (widget.focusPolicy() & Qt::TabFocus) != 0;
}

void showKeyboardFocus(QWidget& window) {
    const auto follow = [&window, ring = QPointer<Ring>()](QWidget* /*old*/, QWidget* focused) mutable {
        if (ring) {
            ring->hide();
            ring->deleteLater();  // its parent may be iterating over its children
            ring.clear();
        }
        if (focused != nullptr && !focused->isWindow() && !showsFocusItself(*focused) &&
            (focused->window() == &window || focused->window()->inherits("QDockWidget")) &&
            window.testAttribute(Qt::WA_KeyboardFocusChange) && QApplication::mouseButtons() == Qt::NoButton) {
            ring = new Ring(focused, 1);
        }
    };
    QObject::connect(qApp, &QApplication::focusChanged, &window, follow);
}

}  // namespace kvscope
