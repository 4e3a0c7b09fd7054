// The model library's state: the models on disk, the available memory, the last hub lookup and the downloads. It has no
// widgets, and reads nothing until it is refreshed.
#pragma once

#include "common/background_job.h"
#include "library/downloads.h"
#include "library/fit.h"

#include <optional>

namespace kvscope {

class Library : public QObject {
    Q_OBJECT

public:
    Library();

    // Searches the folders and measures the memory again.
    void refresh();
    bool isSearching() const { return search_.isRunning(); }
    const DiskModels& disk() const { return disk_; }
    const std::optional<MemoryRoom>& memory() const { return memory_; }

    // The standard folders come first, followed by the user's, which are remembered between runs.
    const std::vector<LibraryFolder>& folders() const { return folders_; }
    void addFolder(const QString& path);
    void removeFolder(const QString& path);

    void lookUp(const QString& name);
    bool isLookingUp() const { return lookUp_.isRunning(); }
    const HubModel& hubModel() const { return hubModel_; }
    const QString& lookUpFailure() const { return lookUpFailure_; }

    // Reads the header of one of the hub model's choices, unless its support is already known or was requested.
    void check(const std::string& source);
    bool isChecking(const std::string& source) const { return check_.isRunning() && source == checkedSource_; }

    Downloads& downloads() { return downloads_; }
    const Downloads& downloads() const { return downloads_; }

    // Returns `model`, updated from the downloads and the latest search.
    LibraryEntry upToDate(LibraryEntry model) const;

    // Cancels all running work, without waiting for it to end.
    void stop();

Q_SIGNALS:
    void changed();
    void lookedUp();

private:
    DiskModels disk_;
    std::optional<MemoryRoom> memory_;
    std::vector<LibraryFolder> folders_;
    HubModel hubModel_;
    QString lookUpFailure_;
    std::string checkedSource_;
    Downloads downloads_;
    BackgroundJob search_;
    BackgroundJob measurement_;
    BackgroundJob lookUp_;
    BackgroundJob check_;
};

}  // namespace kvscope
