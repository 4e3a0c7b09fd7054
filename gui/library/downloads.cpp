#include "library/downloads.h"

#include "common/background_job.h"
#include "model/model_places.h"

#include <QElapsedTimer>

#include <algorithm>
#include <mutex>
#include <utility>

namespace kvscope {

struct Downloads::Transfer {
    void collect() {
        constexpr int sampleMilliseconds = 1000;
        const std::lock_guard lock(mutex);
        download.progress = reported;
        if (sinceSample.elapsed() >= sampleMilliseconds) {
            // The first progress report may include bytes from an earlier attempt, so it gives no speed.
            const bool hasGrown = sampledBytes > 0 && reported.doneBytes > sampledBytes;
            const auto milliseconds = static_cast<std::uint64_t>(sinceSample.restart());
            download.bytesPerSecond = hasGrown ? (reported.doneBytes - sampledBytes) * 1000 / milliseconds : 0;
            sampledBytes = reported.doneBytes;
        }
    }

    ModelDownload download;
    QElapsedTimer sinceSample;
    std::uint64_t sampledBytes = 0;
    std::mutex mutex;
    Progress reported;  // the job's thread writes this under the mutex
    BackgroundJob job;  // declared last, so that its thread ends before the other members are destroyed
};

Downloads::Downloads() {
    tick_.setInterval(100);
    connect(&tick_, &QTimer::timeout, this, &Downloads::collectProgress);
}

Downloads::~Downloads() {
    for (const auto& transfer : transfers_) {
        transfer->job.cancel();  // all are cancelled first, so that they stop in parallel
    }
}

std::vector<ModelDownload> Downloads::all() const {
    std::vector<ModelDownload> downloads;
    downloads.reserve(transfers_.size());
    for (const auto& transfer : transfers_) {
        downloads.push_back(transfer->download);
    }
    return downloads;
}

Downloads::Transfer* Downloads::transferOf(const std::string& source) const {
    const auto found =
        std::ranges::find_if(transfers_, [&](const auto& one) { return one->download.model.source == source; });
    return found != transfers_.end() ? found->get() : nullptr;
}

const ModelDownload* Downloads::find(const std::string& source) const {
    const Transfer* transfer = transferOf(source);
    return transfer != nullptr ? &transfer->download : nullptr;
}

void Downloads::start(const LibraryEntry& model, const QString& adapter) {
    Transfer* transfer = transferOf(model.source);
    if (transfer == nullptr) {
        transfer = transfers_.insert(transfers_.begin(), std::make_unique<Transfer>())->get();
        connect(&transfer->job, &BackgroundJob::failed, this, [this, transfer](const Failure& failure) {
            transfer->download.failure = failure;
            end(*transfer, ModelDownload::State::Failed);
        });
    }
    transfer->download = {.model = model,
                          .progress = transfer->download.progress,
                          .adapter = adapter.isEmpty() ? transfer->download.adapter : adapter};
    transfer->sampledBytes = 0;
    transfer->sinceSample.start();
    transfer->job.start(
        [transfer, source = model.source](const std::stop_token& stop) {
            const auto report = [&](const Progress& progress) {
                const std::lock_guard lock(transfer->mutex);
                if (!stop.stop_requested()) {
                    transfer->reported = progress;
                }
            };
            return pullRunnableModel(source, report, stop);
        },
        [this, transfer](const std::filesystem::path& path) {
            transfer->download.model.path = path;
            end(*transfer, ModelDownload::State::Done);
            Q_EMIT finished(transfer->download);
        });
    tick_.start();
    Q_EMIT changed();
}

void Downloads::cancel(const std::string& source) {
    if (Transfer* transfer = transferOf(source); transfer != nullptr && transfer->job.isRunning()) {
        transfer->job.cancel();
        end(*transfer, ModelDownload::State::Cancelled);
    }
}

void Downloads::cancelAll() {
    for (const auto& transfer : transfers_) {
        cancel(transfer->download.model.source);
    }
}

QString Downloads::takeAdapter(const std::string& source) {
    Transfer* transfer = transferOf(source);
    return transfer != nullptr ? std::exchange(transfer->download.adapter, {}) : QString();
}

void Downloads::end(Transfer& transfer, ModelDownload::State state) {
    transfer.collect();
    transfer.download.state = state;
    Q_EMIT changed();
    Q_EMIT ended();
}

void Downloads::collectProgress() {
    bool anyRunning = false;
    for (const auto& transfer : transfers_) {
        if (transfer->job.isRunning()) {
            transfer->collect();
            anyRunning = true;
        }
    }
    if (anyRunning) {
        Q_EMIT changed();
    } else {
        tick_.stop();
    }
}

}  // namespace kvscope
