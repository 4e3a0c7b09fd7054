#include "state/capture_files.h"

#include "capture/capture_file.h"
#include "files.h"

namespace kvscope {

void CaptureFiles::open(const QString& file) {
    start([this, path = pathFromUtf8(file.toStdString())] {
        const auto capture = std::make_shared<const Capture>(readCapture(path));
        QMetaObject::invokeMethod(this, [this, capture] { faults_.addCapture(capture); });
    });
}

void CaptureFiles::save(const SharedCapture& capture, const QString& file) {
    start([capture, path = pathFromUtf8(file.toStdString())] { writeCapture(*capture, path); });
}

void CaptureFiles::start(std::function<void()> job) {
    ++jobs_;
    Q_EMIT busyChanged();
    thread_.start([this, job = std::move(job)] {
        QString failure;
        try {
            job();
        } catch (const Error& error) {
            failure = error.what();
        } catch (const std::bad_alloc&) {
            failure = "There is not enough memory for this capture. Close other programs, and try again.";
        }
        QMetaObject::invokeMethod(this, [this, failure] {
            --jobs_;
            Q_EMIT busyChanged();
            if (!failure.isEmpty()) {
                Q_EMIT failed(failure);
            }
        });
    });
}

}  // namespace kvscope
