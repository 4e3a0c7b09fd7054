// Starts a program's log, and finds out whether an earlier run of it died.
#pragma once

#include "platform/file_lock.h"

#include <optional>
#include <string>

namespace kvscope {

struct CrashReport {
    std::filesystem::path logFile;
    std::string logTail;  // the last lines before this run's; valid UTF-8
};

// While a ProgramRun exists, it holds a locked marker file in the state folder. An unlocked marker was left by a
// process that crashed. Ending by Ctrl-C, a closed terminal or a request to terminate does not count as a crash.
class ProgramRun {
public:
    explicit ProgramRun(const std::string& program);
    ~ProgramRun();

    // Removes the marker, for a process that is about to end normally but will have no time to run the destructor.
    void noteEnd() const;

    // Each crash is reported only once.
    const std::optional<CrashReport>& earlierCrash() const { return earlierCrash_; }

private:
    std::optional<CrashReport> earlierCrash_;
    std::filesystem::path marker_;
    std::optional<FileLock> lock_;
};

}  // namespace kvscope
