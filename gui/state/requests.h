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

// Holds the one request that does a job for the window, such as the load or the answer, and hears only its events.
class RequestSlot : public QObject {
    Q_OBJECT

public:
    explicit RequestSlot(Requests& requests);

    bool isRunning() const { return id_ != 0; }

    // Abandons the request that the slot holds, if there is one. `activity` is the first progress that it reports.
    void start(Command command, const QString& activity = {});
    void control(Control control);

    // Cancels the request. Its remaining events and its end are still heard.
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
