// What a recording's indices and errors show by themselves, with no need for the weights.
#pragma once

#include "explain/script_texts.h"

namespace kvscope {

class IndexVerdict {
public:
    // `run` must outlive the verdict. Throws Cancelled.
    explicit IndexVerdict(const ScriptRun& run, const std::stop_token& stop = {});
    IndexVerdict(const IndexVerdict&) = delete;
    IndexVerdict& operator=(const IndexVerdict&) = delete;

    const std::vector<ScriptModel> models;
    const ScriptTexts texts;
    std::optional<Diagnosis> diagnosis;  // of the first slip or failure
    std::optional<Slip> slip;            // set if the diagnosis is a slip's
    std::vector<std::string> notes;
};

// A sentence for a mistake that is not the first.
std::string laterMistakeNote(const Diagnosis& diagnosis);

}  // namespace kvscope
