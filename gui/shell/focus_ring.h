// Rings that mark a widget: the one with the keyboard focus, or the one that the tour is describing.
#pragma once

#include <QWidget>

namespace kvscope {

// A ring is drawn along the inner edge of its parent, in the accent colour, and lets clicks through.
class Ring : public QWidget {
public:
    Ring(QWidget* marked, int thickness);

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;

private:
    void fit();

    int thickness_;
};

bool isTabStop(const QWidget& widget);

// Draws a ring around the focused view of `window` once the keyboard has moved the focus. Unlike buttons and fields,
// views have no border that could show the focus.
void showKeyboardFocus(QWidget& window);

}  // namespace kvscope
