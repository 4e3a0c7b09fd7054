#include "explain/script_model.h"

#include "error.h"
#include "model/config.h"

#include <nlohmann/json.hpp>

namespace kvscope {

ScriptModel::ScriptModel(const RecordedModel& recorded) : usesPositions(!recorded.ropes.empty()) {
    try {
        const std::string source = "the recorded config";
        spec = parseModelSpec(parseConfigJson(recorded.config, source), source);
    } catch (const Error&) {
        return;  // the indices of any family can still be checked
    }
    learnedPositions = spec->learnedPositions ? spec->maxContextTokens : 0;
    usesPositions = spec->learnedPositions;
    bool reachesAll = false;
    for (const LayerSpec& layer : spec->layers) {
        const auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
        usesPositions = usesPositions || (attention != nullptr && attention->rope.kind != RopeSpec::Kind::None);
        const LayerMemory memory = layer.memory();
        reachesAll = reachesAll || (memory.attends() && memory.windowTokens == 0);
        reachTokens = std::max(reachTokens, memory.windowTokens);
    }
    reachTokens = reachesAll ? 0 : reachTokens;
}

std::vector<ScriptModel> scriptModelsOf(const ScriptRun& run) {
    return {run.models.begin(), run.models.end()};
}

}  // namespace kvscope
