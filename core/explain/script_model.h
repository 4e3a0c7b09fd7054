// What a recording itself says about one of its models, with no need for the model's files.
#pragma once

#include "model/spec.h"
#include "protocol/script_run.h"

namespace kvscope {

struct ScriptModel {
    explicit ScriptModel(const RecordedModel& recorded);

    std::optional<ModelSpec> spec;  // from the effective config; empty for a family that we do not run
    bool usesPositions = false;
    int learnedPositions = 0;  // the rows of its table of positions, or 0 if it has none
    int reachTokens = 0;       // how far back its widest layer attends, or 0 if that has no limit
};

std::vector<ScriptModel> scriptModelsOf(const ScriptRun& run);

}  // namespace kvscope
