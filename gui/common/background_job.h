// Runs a blocking call off the GUI thread. Only the newest call reports its outcome.
#pragma once

#include "error.h"

#include <QObject>
#include <QThreadPool>

#include <functional>
#include <stop_token>

namespace kvscope {

class BackgroundJob : public QObject {
    Q_OBJECT

public:
    BackgroundJob();

    // Asks the call to stop, and waits until it has returned.
    ~BackgroundJob() override;

    // Stops the previous call. `work` takes a stop token and may throw; `done` gets its result, on this thread.
    template <typename Work, typename Done>
    void start(Work work, Done done) {
        launch([work = std::move(work), done = std::move(done)](const std::stop_token& stop) -> Ending {
            return [done, result = work(stop)] { done(result); };
        });
    }

    // Stops the call, and drops its outcome.
    void cancel();

    bool isRunning() const { return isRunning_; }

Q_SIGNALS:
    void failed(const kvscope::Failure& failure);

private:
    using Ending = std::function<void()>;

    void launch(std::function<Ending(const std::stop_token&)> work);

    std::stop_source stop_;
    bool isRunning_ = false;
    QThreadPool threads_;
};

}  // namespace kvscope
