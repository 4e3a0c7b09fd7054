// Holds the one request that does a job for the window, such as the load or the answer, and hears only its events.
#pragma once

#include "state/requests.h"

namespace kvscope {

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
