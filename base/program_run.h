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

// While one exists, a locked marker file lies in the state folder. One that nobody holds was left by a process that
// died. Ending by Ctrl-C, a closed terminal or a request to terminate is no death.
class ProgramRun {
public:
    explicit ProgramRun(const std::string& program);
    ~ProgramRun();

    // For a process that is about to be ended in good order, with no time left for the destructor.
    void noteEnd() const;

    // Each death is reported once.
    const std::optional<CrashReport>& earlierCrash() const { return earlierCrash_; }

private:
    std::optional<CrashReport> earlierCrash_;
    std::filesystem::path marker_;
    std::optional<FileLock> lock_;
};

}  // namespace kvscope
