// Reads a .kvrec file, also while the recorder is still writing it.
#pragma once

#include "protocol/script_run.h"

namespace kvscope {

// The file may be a pipe. Throws an Error that names the file, and the line if one is damaged.
ScriptRun readScriptRun(const std::filesystem::path& file);

// The same for the bytes of a file, which errors name as `source`.
ScriptRun parseScriptRun(std::string_view bytes, const std::string& source);

// Follows a regular file that grows. An empty file is a run that has just begun.
class ScriptRunReader {
public:
    // Nothing is read until the first readMore.
    explicit ScriptRunReader(std::filesystem::path file);
    ~ScriptRunReader();

    // Reads what was appended, and returns whether run() has changed. If a new run has replaced the file or cut it, it
    // starts over. Throws as readScriptRun does, and run() then keeps what came before the damage.
    bool readMore();

    // A copy stays as it is whatever is read later, so it can be handed to another thread.
    const ScriptRun& run() const;

    // Counts how often readMore has started over, after which run() no longer continues the earlier one.
    int restarts() const { return restarts_; }

private:
    class Reading;

    std::filesystem::path file_;
    std::unique_ptr<Reading> reading_;
    int restarts_ = 0;
};

}  // namespace kvscope
