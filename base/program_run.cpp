#include "program_run.h"

#include "files.h"
#include "log.h"
#include "platform/interrupt.h"
#include "platform/paths.h"
#include "platform/system.h"
#include "utf8.h"

#include <fmt/core.h>

#include <cerrno>
#include <random>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

constexpr int tailLines = 12;

// Returns whether a run that crashed had left a marker. An empty marker does not count, because a marker is written
// only once its owner holds the lock.
bool removeAbandonedMarkers(const fs::path& folder) {
    bool found = false;
    for (const auto& entry : fs::directory_iterator(folder)) {
        if (FileLock lock(entry.path()); lock.tryLock()) {
            found = found || fileSizeOf(entry.path()).value_or(0) > 0;
            fs::remove(entry.path());
        }
    }
    return found;
}

// Captures hold prompts, and an older KVScope, a copy or a backup may have left them readable by all.
void makeStatePrivate() {
    makePrivateFolder(stateFolder());
    for (const fs::path& file : pathsIn(stateFolder() / "captures")) {
        if (std::error_code ignored; file.extension() == ".kvcap" && !fs::is_symlink(file, ignored)) {
            restrictToOwner(file);
        }
    }
}

std::string tailOf(const fs::path& logFile) {
    const std::string text = fileSizeOf(logFile) ? readFile(logFile, 64 << 20) : "";
    std::size_t start = text.size();
    for (int line = 0; line <= tailLines && start != std::string::npos; ++line) {
        start = start == 0 ? std::string::npos : text.rfind('\n', start - 1);
    }
    return replaceInvalidUtf8(text.substr(start == std::string::npos ? 0 : start + 1), [](char) { return "?"; });
}

}  // namespace

ProgramRun::ProgramRun(const std::string& program) {
    surviveFileSizeLimit();
    makeStatePrivate();
    std::string problem;
    try {
        const fs::path folder = stateFolder() / "running" / program;
        fs::create_directories(folder);
        if (removeAbandonedMarkers(folder)) {
            earlierCrash_ = {logFileOf(program), tailOf(logFileOf(program))};
        }
        do {  // a run that starts at the same moment may take a new marker for an abandoned one
            marker_ = folder / fmt::format("{:08x}", std::random_device()());
        } while (!lock_.emplace(marker_).tryLock());
        removeOnTermination(marker_);
        if (std::fputs(KVSCOPE_VERSION "\n", lock_->file()) < 0 || std::fflush(lock_->file()) != 0) {
            throw fs::filesystem_error("cannot write", marker_, {errno, std::generic_category()});
        }
    } catch (const std::exception& error) {
        problem = error.what();  // a read-only home is no reason not to run
    }
    startLogFile(program);
    if (!problem.empty()) {
        logWarning("A crash of this run will go unnoticed: " + problem);
    }
}

ProgramRun::~ProgramRun() {
    noteEnd();
}

void ProgramRun::noteEnd() const {
    std::error_code ignored;
    fs::remove(marker_, ignored);
}

}  // namespace kvscope
