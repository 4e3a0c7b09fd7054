// Searches the hub cache, Ollama's folders and plain ones for models.
#include "files.h"
#include "library/describe.h"
#include "model/config.h"
#include "model/model_places.h"
#include "model/ollama_settings.h"
#include "plain_text.h"
#include "platform/mapped_file.h"
#include "platform/paths.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <deque>

namespace kvscope {
namespace {

namespace fs = std::filesystem;
using namespace library;

constexpr int deepestFolder = 6;
constexpr int mostFolders = 20'000;

fs::path resolved(const fs::path& path) {
    return resolvedPath(path).value_or(path);
}

// Reads the downloaded part of the config or header. If that is too short, the model is not marked as unsupported.
LibraryEntry describeUnfinished(const std::string& hubId, const hub::UnfinishedDownload& download) {
    hub::Listing names;
    for (const auto& file : download.files) {
        names[file.first] = 0;
    }
    LibraryEntry entry = entryForFiles(names);
    entry.name = entry.source = hubId;
    if (!download.ggufFile.empty()) {
        const std::string type = hub::ggufTypeOf(download.ggufFile);
        entry = entryForVariant(hubId, {.type = type, .label = download.choice.empty() ? type : download.choice});
    }
    entry.sizeBytes = download.sizeBytes;
    entry.presence = Presence::Partial;
    entry.downloadedBytes = download.doneBytes;
    const auto part = download.files.find(download.ggufFile.empty() ? "config.json" : download.ggufFile);
    if (part == download.files.end() || entry.format == ModelFormat::Adapter) {
        return entry;
    }
    bool isCutShort = download.ggufFile.empty() && part->second.extension() == ".incomplete";
    LibraryEntry judged = entry;
    judge(judged, [&] {
        if (download.ggufFile.empty()) {
            return readConfig(judged, readConfigJson(part->second), "config.json of " + hubId);
        }
        const MappedFile start(part->second);
        try {
            readHeader(judged, GgufHeader(start.bytes(), entry.name));
        } catch (const GgufCutShort&) {
            isCutShort = true;
        }
    });
    return isCutShort ? entry : judged;
}

// Describes what another tool left in the cache: another revision, a model that cannot run, or a partial download.
std::optional<LibraryEntry> describeOtherSnapshots(const std::string& hubId, const hub::ModelCache& cache) {
    for (const fs::path& folder : cache.snapshotFolders()) {
        auto entry = describeFolder(folder, hub::listFolder(folder, 0));
        if (entry && entry->support == Support::Yes) {
            return entry;
        }
        std::uint64_t unfinishedBytes = 0;
        for (const auto& [name, sizeBytes] : hub::listFolder(cache.blobFolder(), 0)) {
            unfinishedBytes += name.ends_with(".incomplete") ? sizeBytes : 0;
        }
        LibraryEntry partial{.source = hubId, .presence = Presence::Partial};
        partial.downloadedBytes = (entry ? entry->sizeBytes : 0) + (cache.ggufVariants().empty() ? unfinishedBytes : 0);
        judge(partial, [&] { readConfig(partial, readConfigJson(folder / "config.json"), hubId); });
        if (partial.downloadedBytes > 0 && partial.support == Support::Yes) {
            return partial;
        }
        if (entry) {
            return entry;
        }
    }
    return std::nullopt;
}

class Search {
public:
    explicit Search(std::stop_token stop) : stop_(std::move(stop)) {}

    void run(const LibraryFolder& folder) {
        root_ = (absolutePath(folder.path) / "").parent_path();
        origin_ = folder.origin;
        if (origin_ != ModelOrigin::Hub) {
            searchTree();
        } else if (isPresent(root_)) {  // the hub cache does not exist until the first download
            searchHubCache();
        }
    }

    DiskModels finish() && {
        const auto keyOf = [](const auto& entry) { return std::pair(lowerCased(entry.name), entry.source); };
        std::ranges::sort(found_.entries, {}, keyOf);
        return std::move(found_);
    }

private:
    struct Content {
        hub::Listing files;
        std::vector<fs::path> folders;
    };

    Content contentOf(const fs::path& folder) {
        Content content;
        std::error_code failure;
        for (const fs::path& path : pathsIn(folder, &failure)) {
            throwIfCancelled(stop_);
            const std::string name = toUtf8(path.filename());
            if (name.starts_with('.')) {
                continue;
            }
            if (isFolder(path)) {
                content.folders.push_back(path);
            } else if (const auto sizeBytes = fileSizeOf(path)) {
                content.files[name] = *sizeBytes;
            }
        }
        if (failure) {
            found_.problems.push_back(tidied(fmt::format("Cannot read {}: {}.", toUtf8(folder), failure.message())));
        }
        std::ranges::sort(content.folders);
        return content;
    }

    // Breadth first, so that the limit cuts off what is deepest. Links are followed, and no folder is entered twice.
    void searchTree() {
        std::deque<std::pair<fs::path, int>> waiting{{root_, 0}};
        std::set<fs::path> entered;
        for (; !waiting.empty(); waiting.pop_front()) {
            const auto& [folder, depth] = waiting.front();
            if (!entered.insert(resolved(folder)).second) {
                continue;
            }
            if (entered.size() > mostFolders) {
                found_.problems.push_back(tidied(
                    fmt::format("Only the first {} folders in {} were searched. Add a folder nearer to the models.",
                                mostFolders, toUtf8(root_))));
                return;
            }
            if (hub::isOllamaStore(folder)) {
                addOllamaModels(folder);
                continue;
            }
            const Content content = contentOf(folder);
            addModelsIn(folder, content.files);
            for (const fs::path& inner : depth < deepestFolder ? content.folders : std::vector<fs::path>()) {
                waiting.emplace_back(inner, depth + 1);
            }
        }
    }

    void addModelsIn(const fs::path& folder, const hub::Listing& files) {
        // A folder name such as checkpoint-500 says too little by itself, so the relative path is used.
        const bool hasOwnName = folder == root_ || folder.parent_path().filename() == "snapshots";
        add(describeFolder(folder, files),
            hasOwnName ? displayNameOf(folder) : toUtf8(folder.lexically_relative(root_)));
        for (const hub::GgufVariant& variant : hub::ggufVariantsIn(files)) {
            add(describeGguf(folder / pathFromUtf8(variant.file), variant.sizeBytes), hub::ggufStemOf(variant.file));
        }
    }

    void addOllamaModels(const fs::path& store) {
        for (const hub::OllamaModel& model : hub::ollamaModelsIn(store)) {
            auto entry = describeGguf(model.blob, fileSizeOf(model.blob).value_or(0));
            if (!entry) {
                continue;
            }
            entry->source = toUtf8(model.manifest);
            if (entry->support == Support::Yes) {
                judge(*entry, [&] {
                    GenerationConfig generation;
                    std::vector<std::string> notes;
                    requirePlainOllamaWeights(model);
                    applyOllamaSettings(model, generation, notes);
                    requireOllamaChat(model, true);  // the user may supply a template
                });
            }
            add(std::move(entry), model.name, model.setup);
        }
    }

    void searchHubCache() {
        for (const fs::path& folder : contentOf(root_).folders) {
            if (const auto id = hub::hubIdOfFolder(toUtf8(folder.filename()))) {
                addRepository(*id, hub::ModelCache({.cacheFolder = root_}, *id));
            }
        }
    }

    void addRepository(const std::string& id, const hub::ModelCache& cache) {
        const auto snapshot = cache.findSnapshot(ModelFiles::All);
        if (auto entry =
                snapshot ? describeFolder(snapshot->folder, hub::listFolder(snapshot->folder, 0)) : std::nullopt) {
            entry->source = id;
            add(std::move(entry), id);
        }
        for (const hub::GgufVariant& variant : cache.ggufVariants()) {
            const auto file = cache.findGguf(variant.file);
            if (auto entry = file ? describeGguf(*file, variant.sizeBytes) : std::nullopt) {
                const bool labelLeadsHere = cache.findChosenGguf(variant.label) == file;
                entry->source = hub::HubName{id, labelLeadsHere ? variant.label : variant.file}.text();
                add(entry, entry->source);
            }
        }
        const auto unfinished = cache.unfinishedDownloads();
        for (const hub::UnfinishedDownload& download : unfinished) {
            if (download.ggufFile.empty() ? !snapshot : !cache.findGguf(download.ggufFile)) {
                const LibraryEntry entry = describeUnfinished(id, download);
                add(entry, entry.name);
            }
        }
        if (!snapshot && unfinished.empty()) {
            add(describeOtherSnapshots(id, cache), id);
        }
    }

    void add(std::optional<LibraryEntry> entry, const std::string& name, const hub::OllamaSetup& setup = {}) {
        throwIfCancelled(stop_);
        if (!entry || (!entry->path.empty() && !added_.emplace(resolved(entry->path), setup).second)) {
            return;
        }
        entry->name = name;
        entry->origin = origin_;
        tidyText(*entry);
        found_.entries.push_back(std::move(*entry));
    }

    std::stop_token stop_;
    fs::path root_;
    ModelOrigin origin_ = ModelOrigin::AddedFolder;
    std::set<std::pair<fs::path, hub::OllamaSetup>> added_;  // one of Ollama's blobs may serve several models
    DiskModels found_;
};

}  // namespace

DiskModels findModels(const std::vector<LibraryFolder>& folders, const std::stop_token& stop) {
    Search search(stop);
    for (const LibraryFolder& folder : folders) {
        search.run(folder);
    }
    return std::move(search).finish();
}

}  // namespace kvscope
