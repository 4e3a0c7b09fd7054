// What the logits panel says about the inspected step of a script. It uses no widgets.
#pragma once

#include "protocol/step_record.h"

#include <QString>

#include <map>

namespace kvscope {

class Selection;

struct ScriptLogits {
    QString absence;  // why there are no logits; if it is set, only `processors` is too
    GeneratedToken token;
    std::optional<int> rank;        // of the chosen token, if it was among those recorded
    std::map<TokenId, float> ours;  // our probabilities; empty if this step was not compared
    QString comparison;
    bool isTooFar = false;
    QString processors;
    QString summary;
};

// Requires that a script is shown.
ScriptLogits scriptLogitsOf(const Selection& selection);

}  // namespace kvscope
