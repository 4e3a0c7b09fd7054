#include "model/model_places.h"

#include "files.h"
#include "hub/model_cache.h"
#include "model/adapter_config.h"
#include "model/config.h"
#include "model/gguf_model.h"
#include "platform/paths.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

#include <nlohmann/json.hpp>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

ModelCheck runnableModelCheck() {
    return {
        .config = [](std::string_view text,
                     const std::string& source) { parseModelSpec(parseConfigJson(std::string(text), source), source); },
        .ggufHeader =
            [](std::string_view start, const std::string& source) {
                summariseGguf(GgufHeader(std::as_bytes(std::span(start)), source));
            }};
}

fs::path withoutLastSlash(const fs::path& path) {
    return (absolutePath(path) / "").parent_path();
}

// Returns OWNER/NAME for the hub cache's models--OWNER--NAME/snapshots/COMMIT, and otherwise an empty string.
std::string hubIdOfSnapshot(const fs::path& folder) {
    const std::string repository = toUtf8(folder.parent_path().parent_path().filename());
    return folder.parent_path().filename() == "snapshots" ? hub::hubIdOfFolder(repository).value_or("") : "";
}

// Returns the name that reopens the model. A hub id is preferred to a path, because it outlives its current snapshot.
std::string sourceOf(const std::string& name, const fs::path& place) {
    const std::string id = name.substr(0, name.find(':'));
    for (fs::path folder = withoutLastSlash(place); folder.has_relative_path(); folder = folder.parent_path()) {
        if (hubIdOfSnapshot(folder) == id && id.find('/') != std::string::npos) {
            return name;
        }
    }
    return toUtf8(absolutePath(place));
}

// Weights beside an adapter are most often the merged model, which must not get the update a second time.
bool isAdapterAlone(const fs::path& place) {
    return isPresent(place / adapterConfigName) && !hub::hasModelWeights(hub::listFolder(place, 0));
}

bool hasChatTemplate(const fs::path& folder) {
    try {
        return ChatTemplate::load(folder, {}).has_value();
    } catch (const Error&) {
        return true;  // a broken one is reported when it is needed, and never swapped for the base's
    }
}

// Returns the name to pass to locateModel for the base that an adapter's config names.
std::string resolveBaseName(const std::string& name, const fs::path& adapter) {
    const fs::path path = pathFromUtf8(name);
    for (const fs::path& candidate : {adapter / path, withoutLastSlash(adapter).parent_path() / path}) {
        if (isPresent(candidate) && !isAdapterAlone(candidate)) {
            return toUtf8(candidate);
        }
    }
    // A missing absolute path may point into the hub cache of the machine on which the adapter was trained.
    const std::string hubId = path.is_absolute() && !isPresent(path) ? hubIdOfSnapshot(withoutLastSlash(path)) : "";
    return hubId.empty() ? name : hubId;
}

void locateBaseOfAdapter(ModelPlaces& places, ModelFiles needed, const ProgressCallback& onProgress,
                         const std::stop_token& stop) {
    const std::string remedy = fmt::format("Give the base with -m BASE --lora {}.", places.adapterSource);
    const std::string name = baseModelNameOf(places.adapter);
    if (name.empty()) {
        throw Error(ErrorKind::NeedsBaseModel, "{} is an adapter that does not name its base model. {}",
                    places.adapterSource, remedy);
    }
    const std::string resolved = resolveBaseName(name, places.adapter);
    try {
        const fs::path base = locateModel(resolved, needed, onProgress, stop, runnableModelCheck());
        if (isAdapterAlone(base)) {
            throw Error("It is an adapter itself.");
        }
        if (needed == ModelFiles::All && isFolder(base) && !isPresent(base / "config.json")) {
            throw Error("{} has no config.json.", toUtf8(base));
        }
        places.base = base;
        places.ollama = hub::findOllamaModel(hub::expandHome(resolved));
    } catch (const Error& error) {
        throw Error(ErrorKind::NeedsBaseModel, "{} is an adapter for {:.200}, which cannot be opened. {} ({:.600})",
                    places.adapterSource, name, remedy, error.what());
    }
    places.source = sourceOf(resolved, places.base);
}

fs::path locateAdapter(const std::string& name, const ProgressCallback& onProgress, const std::stop_token& stop) {
    fs::path folder = locateModel(name, ModelFiles::Adapter, onProgress, stop);
    if (!isFolder(folder)) {
        throw Error("{} is a GGUF file, and KVScope reads adapters in PEFT's format, which work on a GGUF base too. "
                    "Give the folder with {}.",
                    name, adapterConfigName);
    }
    if (!isPresent(folder / adapterConfigName)) {
        throw Error("{} has no {}, so it is no PEFT adapter. Give the folder that PEFT saved.", name,
                    adapterConfigName);
    }
    return folder;
}

}  // namespace

fs::path pullRunnableModel(const std::string& name, const ProgressCallback& onProgress, const std::stop_token& stop) {
    return pullModel(name, onProgress, stop, runnableModelCheck());
}

std::string displayNameOf(const fs::path& place) {
    const fs::path path = withoutLastSlash(place);
    const std::string name = isFolder(path) ? hubIdOfSnapshot(path) : "";
    return name.empty() ? hub::ggufStemOf(toUtf8(path.filename())) : name;
}

ModelPlaces locateModelPlaces(const std::string& name, const std::string& adapter, ModelFiles needed,
                              const ProgressCallback& onProgress, const std::stop_token& stop) {
    ModelPlaces places;
    // The adapter is located first, so that a mistake in its name is reported before the base is downloaded.
    if (!adapter.empty()) {
        places.adapter = locateAdapter(adapter, onProgress, stop);
        places.adapterSource = sourceOf(adapter, places.adapter);
    }
    const fs::path place = locateModel(name, needed, onProgress, stop, runnableModelCheck());
    if (!isAdapterAlone(place)) {
        places.base = place;
        places.ollama = hub::findOllamaModel(hub::expandHome(name));
        // The source of an Ollama model is its name, because the manifest has settings that the GGUF blob lacks.
        places.source = sourceOf(name, places.ollama ? hub::expandHome(name) : place);
    } else if (adapter.empty()) {
        places.adapter = place;
        places.adapterSource = sourceOf(name, place);
    } else {
        throw Error("{} is an adapter, and so cannot be the base of {}. Give a whole model as the base.", name,
                    adapter);
    }

    const bool ownTokenizer = !places.adapter.empty() && Tokenizer::existsIn(places.adapter);
    const bool ownTemplate = !places.adapter.empty() && hasChatTemplate(places.adapter);
    const bool textOnly = needed == ModelFiles::Tokenizer;
    if (places.base.empty() && !(textOnly && ownTokenizer && ownTemplate)) {
        try {
            locateBaseOfAdapter(places, needed, onProgress, stop);
        } catch (const Error& error) {
            if (error.kind() != ErrorKind::NeedsBaseModel || !textOnly || !ownTokenizer) {
                throw;
            }
        }
    }
    places.tokenizer = ownTokenizer ? places.adapter : places.base;
    places.chatTemplate = ownTemplate || places.base.empty() ? places.adapter : places.base;
    return places;
}

}  // namespace kvscope
