#include "explain/model_choice.h"

#include "explain/weight_differences.h"
#include "files.h"
#include "hub/hub.h"
#include "model/adapter_config.h"
#include "model/model.h"
#include "protocol/script_run.h"

#include <fmt/core.h>

namespace kvscope {
namespace {

// On Windows, merely looking at a network path signs in to its host.
bool isAtHand(const std::string& source) {
    const auto isSlash = [](char character) { return character == '/' || character == '\\'; };
    return source.size() > 1 && source.front() != '\\' && !(isSlash(source[0]) && isSlash(source[1])) &&
           isOnThisComputer(source);
}

// For a script that merged its adapter, the user may name either the base or the merged model.
bool holdsMergedAdapter(const std::string& source, const RecordedModel& recorded, const std::stop_token& stop) {
    if (!recorded.isAdapterMerged || !isAtHand(source)) {
        return false;
    }
    Model files = openModel(source, ModelParts::Weights, {}, {}, stop);
    const WeightDifferences differences = compareWeights(recorded, files, stop);
    return differences.changed.empty() && differences.uncompared.empty();
}

}  // namespace

ModelChoice chooseModel(const ExplainRun& command, int model, const std::stop_token& stop) {
    const std::vector<RecordedModel>& models = command.run->models;
    const RecordedModel& recorded = models[model];
    const bool isOnlySource = std::ranges::count(models, recorded.source, &RecordedModel::source) == std::ssize(models);
    const bool isFound = isAtHand(recorded.source);
    const bool isUsers = !command.model.empty() && (isOnlySource || !isFound);
    if (!isUsers && !isFound) {
        return {.problem = recorded.source.empty()
                               ? "the script did not load its model from files. Save the model, and name it with -m"
                               : fmt::format("{} is not on this computer. Name its folder or hub id with -m",
                                             recorded.source)};
    }
    ModelChoice choice{isUsers ? command.model : recorded.source, command.options.adapter, isUsers};
    if (!choice.adapter.empty() || (isUsers && isPresent(pathFromUtf8(command.model) / adapterConfigName))) {
        choice.isUsers = true;
    } else if (isUsers && holdsMergedAdapter(choice.model, recorded, stop)) {
        return choice;
    } else if (isAtHand(recorded.adapter)) {
        choice.adapter = recorded.adapter;
    } else if (recorded.hasUnsavedAdapter || !recorded.adapter.empty()) {
        return {.problem = "the script's adapter is not on this computer. Save it, and name its folder with --lora"};
    }
    return choice;
}

}  // namespace kvscope
