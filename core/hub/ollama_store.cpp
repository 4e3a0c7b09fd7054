#include "hub/ollama_store.h"

#include "error.h"
#include "files.h"
#include "hub/integrity.h"
#include "hub/model_files.h"
#include "plain_text.h"
#include "platform/paths.h"
#include "support/json_section.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

namespace kvscope::hub {
namespace {

namespace fs = std::filesystem;

// Ollama looks for a name in this order. In either folder, a manifest is at HOST/OWNER/MODEL/TAG.
constexpr std::array manifestFolders{"manifests-v2", "manifests"};
constexpr int manifestDepth = 3;
constexpr std::size_t mostManifestEntries = 4096;

std::string nameOfManifest(std::string name) {
    if (const std::size_t slash = name.rfind('/'); slash != std::string::npos) {
        name[slash] = ':';
    }
    if (const std::size_t port = lowerCased(name).find("%3a"); port < name.find('/')) {
        name.replace(port, 3, ":");
    }
    for (const std::string_view usual :
         {"registry.ollama.ai/library/", "registry.ollama.ai/", "ollama.com/library/", "ollama.com/"}) {
        if (name.starts_with(usual)) {
            return name.substr(usual.size());
        }
    }
    return name;
}

// Returns an empty path unless the entry's digest is well formed, so that the path cannot leave the store.
fs::path blobOfEntry(const fs::path& store, const JsonSection& entry) {
    constexpr std::string_view prefix = "sha256:";
    const std::string digest = entry.text("digest");
    const std::string hash = digest.starts_with(prefix) ? digest.substr(prefix.size()) : "";
    return isSha256(hash) ? store / "blobs" / ("sha256-" + hash) : fs::path();
}

Json readOllamaJson(const fs::path& file) {
    constexpr std::uint64_t limitBytes = 1 << 20;
    return parseJson(readFile(regularFile(file), limitBytes), toUtf8(file));
}

// Adds what a manifest lists. The blob stays empty if it lists no GGUF file.
OllamaModel withLayers(OllamaModel model, const fs::path& store, const JsonSection& manifest) {
    constexpr std::string_view prefix = "application/vnd.ollama.image.";
    for (const JsonSection& layer : manifest.sections("layers", mostManifestEntries)) {
        const std::string type = layer.text("mediaType");
        const std::string kind = type.starts_with(prefix) ? type.substr(prefix.size()) : "";
        if (kind == "model" && model.blob.empty()) {
            model.blob = blobOfEntry(store, layer);
            model.parentName = layer.text("from");
        } else if (!isOneOf(kind, {"", "license", "projector", "draft", "embed"})) {  // these have no effect on text
            model.setup.layers[kind == "prompt" ? "template" : kind] = blobOfEntry(store, layer);
        }
    }
    if (const auto entry = manifest.section("config"); entry && isPresent(blobOfEntry(store, *entry))) {
        const fs::path file = blobOfEntry(store, *entry);
        const Json config = readOllamaJson(file);
        model.setup.renderer = JsonSection(config, toUtf8(file)).text("renderer");
    }
    return model;
}

// `name` is the manifest's path within `folder`.
OllamaModel readManifest(const fs::path& folder, const std::string& name) {
    const fs::path store = folder.parent_path();
    const OllamaModel named{nameOfManifest(name), (folder / pathFromUtf8(name)).make_preferred()};
    const Json json = readOllamaJson(named.manifest);
    const JsonSection manifest(json, toUtf8(named.manifest));
    OllamaModel model = withLayers(named, store, manifest);
    // A manifest list has one manifest per Ollama runner, and only some are downloaded. llama.cpp's is the simplest.
    for (const JsonSection& entry : manifest.sections("manifests", mostManifestEntries)) {
        const fs::path file = blobOfEntry(store, entry);
        if (isPresent(file) && (!fileSizeOf(model.blob) || entry.text("runner") == "llamacpp")) {
            const Json child = readOllamaJson(file);
            if (OllamaModel other = withLayers(named, store, JsonSection(child, toUtf8(file)));
                fileSizeOf(other.blob)) {
                model = std::move(other);
            }
        }
    }
    if (!fileSizeOf(model.blob)) {
        throw Error("Ollama's {:.200} has no GGUF file in {}. Pull a GGUF version of it with Ollama.", model.name,
                    toUtf8(store / "blobs"));
    }
    return model;
}

// Resolves a blob to the model that it was downloaded with, rather than to the models derived from that one.
std::optional<OllamaModel> modelOfBlob(const fs::path& store, const fs::path& blob) {
    std::vector<OllamaModel> users = ollamaModelsIn(store);
    std::erase_if(users, [&](const OllamaModel& model) {
        return model.blob.filename() != blob.filename() || model.setup.layers.contains("adapter");
    });
    std::vector<OllamaModel> originals = users;
    std::erase_if(originals, [&](const OllamaModel& model) {
        return model.parentName != model.name && std::ranges::count(users, model.parentName, &OllamaModel::name) > 0;
    });
    const std::vector<OllamaModel>& models = originals.empty() ? users : originals;
    for (const OllamaModel& model : models) {
        if (const OllamaModel& first = models.front(); model.setup != first.setup) {
            throw Error("{} holds the weights of both {:.200} and {:.200}, which Ollama runs with different templates, "
                        "system prompts or parameters. Give the manifest of the one that you mean: {} or {}.",
                        toUtf8(blob), first.name, model.name, toUtf8(first.manifest), toUtf8(model.manifest));
        }
    }
    return models.empty() ? std::nullopt : std::optional(models.front());
}

}  // namespace

bool isOllamaStore(const fs::path& folder) {
    const auto has = [&](const char* name) { return isFolder(folder / name); };
    return has("blobs") && std::ranges::any_of(manifestFolders, has);
}

std::vector<OllamaModel> ollamaModelsIn(const fs::path& store) {
    std::vector<OllamaModel> models;
    std::set<std::string> names;
    for (const char* folder : manifestFolders) {
        for (const auto& manifest : listFolder(store / folder, manifestDepth)) {
            try {
                if (names.insert(nameOfManifest(manifest.first)).second) {
                    models.push_back(readManifest(store / folder, manifest.first));
                }
            } catch (const Error&) {
                continue;
            }
        }
    }
    std::ranges::sort(models, {}, &OllamaModel::name);
    return models;
}

std::optional<OllamaModel> findOllamaModel(const fs::path& file) {
    const fs::path path = absolutePath(file);
    if (!fileSizeOf(path)) {
        return std::nullopt;
    }
    fs::path folder = path.parent_path();
    if (folder.filename() == "blobs" && isOllamaStore(folder.parent_path())) {
        return modelOfBlob(folder.parent_path(), path);
    }
    std::string name = toUtf8(path.filename());
    for (int level = 0; level < manifestDepth; ++level, folder = folder.parent_path()) {
        name.insert(0, toUtf8(folder.filename()) + '/');
    }
    if (std::ranges::count(manifestFolders, toUtf8(folder.filename())) == 0 || !isOllamaStore(folder.parent_path())) {
        return std::nullopt;
    }
    return readManifest(folder, name);
}

}  // namespace kvscope::hub
