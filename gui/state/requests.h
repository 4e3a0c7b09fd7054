// Connects the window to the Backend. The backend's events are collected once per frame, on the GUI thread.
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

    // The server has events of its own, which do not pass through the window's frames.
    std::unique_ptr<Backend> connectAnotherClient() { return backend_->connect(); }

Q_SIGNALS:
    // Consecutive step records of a request arrive in one signal, so the panels redraw once however fast the model is.
    void stepped(kvscope::RequestId request, const std::vector<kvscope::SharedStepRecord>& records);

    // Carries every event other than a step record, including the events of abandoned requests.
    void received(const kvscope::Event& event);

private:
    friend class RequestSlot;

    void scheduleFrame(bool canWait);

    QTimer frame_;
    QTimer framePainted_;
    QElapsedTimer sinceFrame_;
    double frameMilliseconds_ = 0;      // a moving average of the frame time, including painting
    std::unique_ptr<Backend> backend_;  // declared last, so that its threads end before other members are destroyed
};

// Holds at most one request for a job such as loading or answering, and forwards only that request's events.
class RequestSlot : public QObject {
    Q_OBJECT

public:
    explicit RequestSlot(Requests& requests);

    bool isRunning() const { return id_ != 0; }

    // Submits `command`, and abandons any earlier request. `activity` is reported as the first progress message.
    void start(Command command, const QString& activity = {});
    void control(Control control);

    // Cancels the request. Its remaining events, including `ended`, are still delivered.
    void cancel() { control(Control::Cancel); }

    // Cancels the request, and drops its remaining events.
    void abandon();

    // Calls `handle` with each event of this type, for as long as `receiver` lives.
    template <typename Content, typename Handler>
    void on(const QObject* receiver, Handler handle) {
        connect(&requests_, &Requests::received, receiver, [this, handle](const Event& event) {
            if (const auto* content = std::get_if<Content>(&event.content); content && event.request == id_) {
                handle(*content);
            }
        });
    }

Q_SIGNALS:
    void started();
    void progressed(const kvscope::Progress& progress);
    void stepped(const std::vector<kvscope::SharedStepRecord>& records);
    void ended(const kvscope::RequestEnded& ending);

private:
    Requests& requests_;
    RequestId id_ = 0;
};

}  // namespace kvscope
