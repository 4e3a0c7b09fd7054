#include "common/background_job.h"

namespace kvscope {

BackgroundJob::BackgroundJob() {
    threads_.setMaxThreadCount(4);  // a cancelled call that is slow to stop must not delay the next one
}

BackgroundJob::~BackgroundJob() {
    cancel();
    threads_.waitForDone();
}

void BackgroundJob::cancel() {
    stop_.request_stop();
    isRunning_ = false;
}

void BackgroundJob::launch(std::function<Ending(const std::stop_token&)> work) {
    cancel();
    stop_ = {};
    isRunning_ = true;
    threads_.start([this, work = std::move(work), stop = stop_.get_token()] {
        Ending ending;
        try {
            throwIfCancelled(stop);
            ending = work(stop);
        } catch (const Cancelled&) {
            return;
        } catch (const std::exception& error) {
            ending = [this, failure = failureOf(error)] { Q_EMIT failed(failure); };
        }
        QMetaObject::invokeMethod(this, [this, stop, ending = std::move(ending)] {
            if (!stop.stop_requested()) {
                isRunning_ = false;
                ending();
            }
        });
    });
}

}  // namespace kvscope
