// The Requests panel: the server's address and its requests, or how to connect a client while there are none.
#pragma once

#include <QWidget>

class QLabel;
class QPushButton;
class QStackedWidget;
class QToolButton;

namespace kvscope {

class Banner;
class ServedList;
class ServerSwitch;
class ShownRequest;

class RequestsPanel : public QWidget {
public:
    RequestsPanel(ServerSwitch& server, ServedList& list, ShownRequest& shown);

    // The dock's title bar takes ownership of these.
    QLabel* summary() const { return summary_; }
    QWidget* tools() const { return tools_; }

    QSize sizeHint() const override;

private:
    QWidget* makeEmptyState();
    void refresh();

    ServerSwitch& server_;
    ServedList& list_;
    QLabel* summary_;
    QWidget* tools_;
    QToolButton* copy_;
    QPushButton* clear_;
    Banner* problem_;
    QStackedWidget* pages_;
    QLabel* advice_;
    QLabel* example_;
    QPushButton* turnOn_;
};

}  // namespace kvscope
