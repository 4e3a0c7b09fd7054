// Builds a ScriptRun from the records of a .kvrec file, and checks every index and size in them.
#pragma once

#include "protocol/script_run.h"
#include "support/json_section.h"

#include <map>

namespace kvscope {

inline constexpr int recordingFormatVersion = 1;

// No call's last column lies past this many slots, and no mask is longer.
inline constexpr int maxRecordedSlots = 1 << 20;

// Both `add` functions throw an Error that names the record, its key and the value.
class ScriptRunBuilder {
public:
    explicit ScriptRunBuilder(std::filesystem::path file) : run_{.file = std::move(file)} {}

    void addHeader(const JsonSection& header);
    void addRecord(const JsonSection& record);

    // Call this before run() is copied. A later record then changes a copy of its call, and not the shared one.
    void publish() { unpublished_.clear(); }

    const ScriptRun& run() const { return run_; }

private:
    void addModel(const JsonSection& record);
    void addCall(const JsonSection& record);
    void addError(const JsonSection& record);
    RecordedCall& callNamedBy(const JsonSection& record);

    ScriptRun run_;
    std::map<int, std::shared_ptr<RecordedCall>> unpublished_;  // the calls that no copy of the run has seen
    std::size_t rows_ = 0;                                      // of all calls
};

}  // namespace kvscope
