// The downloads started from the library. Each has its own thread, so they continue while the user chats.
#pragma once

#include "error.h"
#include "library/library.h"
#include "progress.h"

#include <QObject>
#include <QTimer>

#include <memory>

namespace kvscope {

struct ModelDownload {
    enum class State { Running, Cancelled, Failed, Done };

    LibraryEntry model;
    State state = State::Running;
    Progress progress;
    std::uint64_t bytesPerSecond = 0;
    Failure failure;
    QString adapter;  // an adapter that waits for this model as its base
};

class Downloads : public QObject {
    Q_OBJECT

public:
    Downloads();
    ~Downloads() override;

    // Returns the downloads, newest first.
    std::vector<ModelDownload> all() const;
    const ModelDownload* find(const std::string& source) const;

    // Starts a download, resuming from any part of the model that is already in the cache.
    void start(const LibraryEntry& model, const QString& adapter);
    void cancel(const std::string& source);
    void cancelAll();

    // Returns the adapter that waited for this model, if any, and forgets it.
    QString takeAdapter(const std::string& source);

Q_SIGNALS:
    void changed();  // emitted a few times a second while any download is running
    void ended();    // a download has finished, failed or been cancelled
    void finished(const kvscope::ModelDownload& download);

private:
    struct Transfer;

    Transfer* transferOf(const std::string& source) const;
    void end(Transfer& transfer, ModelDownload::State state);
    void collectProgress();

    std::vector<std::unique_ptr<Transfer>> transfers_;
    QTimer tick_;
};

}  // namespace kvscope
