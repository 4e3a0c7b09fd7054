#include "hub/hub.h"

#include "error.h"
#include "files.h"
#include "gguf/gguf_file.h"
#include "hub/download.h"
#include "hub/gguf_variants.h"
#include "hub/model_cache.h"
#include "hub/ollama_store.h"
#include "log.h"
#include "plain_text.h"
#include "platform/paths.h"

#include <algorithm>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

bool hasExtension(std::string_view name, std::initializer_list<std::string_view> extensions) {
    return std::ranges::any_of(extensions, [&](auto extension) { return lowerCased(name).ends_with(extension); });
}

// Resolves a folder to its only GGUF model, unless it has the needed files in Hugging Face's format.
fs::path modelIn(const fs::path& folder, ModelFiles needed) {
    const hub::Listing files = hub::listFolder(folder, 0);
    const auto variants = hub::ggufVariantsIn(files);
    const auto isWeights = [](const auto& file) { return hasExtension(file.first, {".safetensors", ".index.json"}); };
    const bool hasModel = files.contains("config.json") && std::ranges::any_of(files, isWeights);
    const bool hasTokenizer = !hub::askForTokenizer([&](const std::string& name) { return files.contains(name); });
    if (variants.empty() || hasModel || files.contains(hub::adapterConfigName) ||
        (needed == ModelFiles::Tokenizer && hasTokenizer)) {
        return folder;
    }
    if (variants.size() > 1) {
        throw Error("{} holds several GGUF models. Give the path of one: {}.", toUtf8(folder),
                    hub::listVariants(variants, &hub::GgufVariant::file));
    }
    return folder / pathFromUtf8(variants.front().file);
}

// Resolves a cache folder named models--OWNER--NAME, wherever it is, to its model. The network is not used.
std::optional<fs::path> modelInCacheFolder(const fs::path& folder, ModelFiles needed) {
    const auto id = hub::hubIdOfFolder(toUtf8(folder.filename()));
    if (!id || !isFolder(folder / "snapshots")) {
        return std::nullopt;
    }
    const hub::Settings settings{.cacheFolder = folder.parent_path()};
    const hub::ModelCache cache(settings, *id);
    if (const auto snapshot = cache.findSnapshot(needed)) {
        return snapshot->folder;
    }
    std::vector<fs::path> choices;
    for (const hub::GgufVariant& variant : cache.ggufVariants()) {
        choices.push_back(cache.findGguf(variant.file).value_or(folder));
    }
    if (choices.empty()) {
        // Whatever reads the snapshot later reports which files are missing.
        choices = cache.mainCommit().empty() ? cache.snapshotFolders()
                                             : std::vector{cache.snapshotFolder(cache.mainCommit())};
    }
    if (choices.empty() || !isPresent(choices.front())) {
        throw Error("{} holds no finished download. Give the hub id {} to download the model.", toUtf8(folder), *id);
    }
    if (choices.size() > 1) {
        std::string paths;
        for (const fs::path& choice : choices) {
            paths += (paths.empty() ? "" : ", ") + toUtf8(choice.lexically_relative(folder));
        }
        throw Error("{} holds several models or revisions. Give the path of one: {:.2000}.", toUtf8(folder), paths);
    }
    return choices.front();
}

// Links are not followed: in the hub cache they lead to nameless blobs.
std::optional<fs::path> localModel(const std::string& model, ModelFiles needed) {
    fs::path path = hub::expandHome(model);
    std::error_code failure;
    const fs::file_status status = fs::status(path, failure);
    if (fs::is_directory(status)) {
        const auto cached = modelInCacheFolder((absolutePath(path) / "").parent_path(), needed);
        return cached ? *cached : modelIn(path, needed);
    }
    if (fs::exists(status)) {
        // A file that only has the extension is accepted here. The GGUF reader then reports what is wrong with it.
        if (hub::hasGgufExtension(model) || isGgufFile(path)) {
            return path;
        }
        if (const auto ollama = hub::findOllamaModel(path)) {
            return ollama->blob;
        }
        return path.has_parent_path() ? path.parent_path() : ".";
    }
    if (failure == std::errc::permission_denied && !hub::parseHubName(model)) {
        throw Error("Cannot read {}: {}.", model, failure.message());
    }
    return std::nullopt;
}

// Other tools download only the files that they need, and may keep no record of the rest. The hub is asked about those
// files once, with a short timeout, because the model works without a response.
void settle(hub::Settings settings, const hub::DownloadRequest& request) {
    constexpr std::chrono::milliseconds patience = std::chrono::seconds(5);
    settings.firstByteTimeout = std::min(settings.firstByteTimeout, patience);
    settings.longestPause = {};
    try {
        hub::download(settings, request);
    } catch (const Error& error) {
        logWarning(fmt::format("Using {} as it is in the cache. {}", request.name.id, error.what()));
    }
}

fs::path locateHubModel(hub::DownloadRequest request) {
    const hub::Settings settings = hub::settingsFromEnvironment();
    const hub::ModelCache cache(settings, request.name.id);
    if (const auto snapshot = request.name.choice.empty() ? cache.findSnapshot(request.needed) : std::nullopt) {
        if (!snapshot->settled && !settings.offline) {
            request.revision = snapshot->commit;
            settle(settings, request);
        }
        return snapshot->folder;
    }
    if (const auto file = cache.findChosenGguf(request.name.choice); file && request.needed != ModelFiles::Adapter) {
        return *file;
    }
    if (settings.offline) {
        // Offline, the cached files are treated as the whole repository.
        const auto cached = cache.ggufVariants();
        const auto matches = hub::bestMatches(cached, request.name.choice);
        if (const auto file = matches.size() == 1 ? cache.findGguf(matches.front().file) : std::nullopt) {
            return *file;
        }
        throw Error(
            "{} is no folder here and is not whole in the cache at {}. Unset HF_HUB_OFFLINE to download it{}{}.",
            request.name.text(), toUtf8(settings.cacheFolder),
            cached.empty() ? "" : ", or choose one of these: ", hub::listVariants(cached, &hub::GgufVariant::label));
    }
    return hub::download(settings, request);
}

}  // namespace

hub::HubName requireHubModelName(const std::string& model) {
    if (model.empty()) {
        throw Error("The model's name is empty. Give a folder, a GGUF file, or a hub id such as {}.", starterModel);
    }
    if (const auto name = hub::parseHubAddress(model)) {
        return *name;
    }
    if (model.find("://") != std::string::npos) {
        throw Error(
            "Only addresses on huggingface.co name a model. For a mirror, set HF_ENDPOINT and give the hub id.");
    }
    const auto name = hub::parseHubName(model);
    if (!name || hasExtension(name->id, {".json", ".safetensors", ".gguf", ".bin"})) {
        throw Error("{} does not exist. Give a model's folder, a GGUF file, or a hub id such as {}.", model,
                    starterModel);
    }
    return *name;
}

fs::path locateModel(const std::string& model, ModelFiles needed, const ProgressCallback& onProgress,
                     const std::stop_token& stop, const ModelCheck& check) {
    if (auto place = model.empty() ? std::nullopt : localModel(model, needed)) {
        return *place;
    }
    const hub::HubName name = requireHubModelName(model);
    try {
        return locateHubModel({name, "main", needed, onProgress, stop, check});
    } catch (const Error& error) {
        // "tiny" or "models/tiny" is as likely a mistyped path as an id.
        const fs::path parent = pathFromUtf8(model).parent_path();
        if (name.text() == model && name.choice.empty() && (parent.empty() || isFolder(parent))) {
            throw Error(error.kind(), "The folder {} does not exist, so it was taken for a hub id. {}", model,
                        error.what());
        }
        throw;
    }
}

bool isOnThisComputer(const std::string& model) {
    try {
        if (fs::exists(hub::expandHome(model))) {
            return true;
        }
        const auto name = hub::parseHubName(model);
        if (!name) {
            return false;
        }
        const hub::ModelCache cache(hub::settingsFromEnvironment(), name->id);
        return cache.findChosenGguf(name->choice) ||
               (name->choice.empty() &&
                (cache.findSnapshot(ModelFiles::All) || cache.findSnapshot(ModelFiles::Adapter)));
    } catch (const std::exception&) {
        return false;  // loading the model will report the error
    }
}

fs::path pullModel(const std::string& model, const ProgressCallback& onProgress, const std::stop_token& stop,
                   const ModelCheck& check) {
    const hub::HubName name = hub::requireHubName(model);
    const hub::Settings settings = hub::settingsFromEnvironment();
    if (settings.offline) {
        throw Error("Cannot download {} while HF_HUB_OFFLINE is set. Unset it.", name.text());
    }
    return hub::download(settings, {.name = name,
                                    .revision = "main",
                                    .needed = ModelFiles::All,
                                    .onProgress = onProgress,
                                    .stop = stop,
                                    .check = check,
                                    .refresh = true});
}

}  // namespace kvscope
