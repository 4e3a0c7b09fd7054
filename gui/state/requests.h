// The window's end of the Backend. It takes the backend's events once a frame, on the window's thread.
#pragma once

#include "service/backend.h"

#include <QElapsedTimer>
#include <QObject>
#include <QTimer>

namespace kvscope {

// Commands are sent through a RequestSlot.
class Requests : public QObject {
    Q_OBJECT

public:
    explicit Requests(std::unique_ptr<Backend> backend);

    // Emits the events that are waiting, without waiting for the next frame.
    void deliverEvents();

Q_SIGNALS:
    // Consecutive step records of a request come as one signal, so the panels redraw once however fast the model is.
    void stepped(kvscope::RequestId request, const std::vector<kvscope::SharedStepRecord>& records);

    // Every other event, including those of requests that have been abandoned.
    void received(const kvscope::Event& event);

private:
    friend class RequestSlot;

    void scheduleFrame(bool canWait);

    QTimer frame_;
    QTimer framePainted_;
    QElapsedTimer sinceFrame_;
    double frameMilliseconds_ = 0;      // what recent frames took, with their painting
    std::unique_ptr<Backend> backend_;  // last, so that its threads have ended before the rest goes
};

}  // namespace kvscope
