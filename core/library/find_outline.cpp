#include "library/find_outline.h"

#include "files.h"
#include "gguf/gguf_file.h"
#include "hub/model_cache.h"
#include "library/describe.h"
#include "model/config.h"
#include "model/model_places.h"
#include "model/quantisation_config.h"

#include <nlohmann/json.hpp>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

ModelOutline outlineOfGgufFile(const fs::path& anyPart) {
    std::vector<std::unique_ptr<GgufFile>> files;
    files.push_back(openFirstGgufPart(anyPart));
    std::vector headers{files.front()->header};
    for (int number = 1; number < ggufPartCount(headers.front()); ++number) {
        headers.push_back(files.emplace_back(openGgufPart(*files.front(), number))->header);
    }
    return outlineFromGguf(headers);
}

ModelOutline outlineOfFolder(const fs::path& folder, const std::string& name, const std::stop_token& stop) {
    const hub::Listing files = hub::listFolder(folder, 0);
    const bool hasWeights = hub::hasModelWeights(files);
    if (!hasWeights && files.contains(hub::adapterConfigName)) {
        library::refuseToOutlineAdapter(name, readJsonFile(folder / hub::adapterConfigName));
    }
    if (!files.contains("config.json")) {
        throw Error("{} has no config.json. Give a folder that has one, a GGUF file or a hub id.", toUtf8(folder));
    }
    // The weights may be half downloaded, or still be Git LFS's pointers, and the config does without them.
    std::string trouble;
    try {
        if (hasWeights) {
            return outlineFromSafetensors(folder, stop);
        }
    } catch (const Error& error) {
        trouble = error.what();
    }
    Json config = readConfigJson(folder / "config.json");
    if (files.contains(modelOptConfigName)) {
        addModelOptSettings(config, readConfigJson(folder / modelOptConfigName));
    }
    ModelOutline outline = outlineFromConfig(config, toUtf8(folder / "config.json"));
    if (!trouble.empty()) {
        outline.notes.push_back("The weights here would not load, so the plan follows config.json. " + trouble);
    }
    return outline;
}

ModelOutline outlineOfPlace(const fs::path& place, const std::string& name, const std::stop_token& stop) {
    ModelOutline outline = isFolder(place) ? outlineOfFolder(place, name, stop) : outlineOfGgufFile(place);
    outline.name = displayNameOf(place);
    return outline;
}

ModelOutline outlineOfPath(const fs::path& path, const std::string& name, const std::stop_token& stop) {
    // config.json, and any file beside it that is no config itself, stand for their folder.
    if (isRegularFile(path) && path.extension() == ".json" && path.filename() != "config.json") {
        const Json config = readConfigJson(path);
        if (config.contains("peft_type")) {
            library::refuseToOutlineAdapter(name, config);
        }
        if (config.contains("model_type") || !isPresent(path.parent_path() / "config.json")) {
            ModelOutline outline = outlineFromConfig(config, toUtf8(path));
            outline.name = toUtf8(path.filename());
            return outline;
        }
    }
    ModelOutline outline = outlineOfPlace(locateModel(name, ModelFiles::All), name, stop);
    if (const auto ollama = hub::findOllamaModel(path)) {
        outline.name = ollama->name;
    }
    return outline;
}

// Without the hub, a snapshot that has the configs and lacks the weights will do.
std::optional<fs::path> cachedPlaceOf(const hub::HubName& name) {
    const hub::Settings settings = hub::settingsFromEnvironment();
    const hub::ModelCache cache(settings, name.id);
    if (const auto snapshot = name.choice.empty() ? cache.findSnapshot(ModelFiles::All) : std::nullopt) {
        return snapshot->folder;
    }
    if (auto file = cache.findChosenGguf(name.choice)) {
        return file;
    }
    if (!settings.offline) {
        return std::nullopt;
    }
    const std::string commit = name.choice.empty() ? cache.mainCommit() : "";
    return !commit.empty() && isPresent(cache.snapshotFolder(commit) / "config.json")
               ? cache.snapshotFolder(commit)
               : locateModel(name.text(), ModelFiles::All);
}

}  // namespace

void library::refuseToOutlineAdapter(const std::string& name, const Json& config) {
    const std::string base = tidied(JsonSection(config, name).text("base_model_name_or_path"));
    throw Error(
        "{} is an adapter, which adds little to the weights and nothing to the cache. Plan its base model{}{:.200}.",
        name, base.empty() ? "" : ": -m ", base);
}

ModelOutline findOutline(const std::string& name, const std::stop_token& stop) {
    if (const fs::path path = hub::expandHome(name); isPresent(path)) {
        return outlineOfPath(path, name, stop);
    }
    const hub::HubName hubName = requireHubModelName(name);
    if (const auto place = cachedPlaceOf(hubName)) {
        return outlineOfPlace(*place, name, stop);
    }
    return library::outlineFromHub(hubName, stop);
}

}  // namespace kvscope
