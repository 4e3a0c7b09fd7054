#include "hub/model_cache.h"

#include "error.h"
#include "files.h"
#include "hub/integrity.h"
#include "hub/partial_blob.h"
#include "log.h"
#include "plain_text.h"
#include "platform/paths.h"
#include "support/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view folderPrefix = "models--";
constexpr int snapshotDepth = 4;

std::string folderName(std::string hubId) {
    if (const auto slash = hubId.find('/'); slash != std::string::npos) {
        hubId.replace(slash, 1, "--");
    }
    return hubId.insert(0, folderPrefix);
}

bool isFile(const fs::path& path) {
    return fileSizeOf(path).has_value();
}

// Reads a small text file. Returns an empty string if it cannot be read.
std::string shortText(const fs::path& file) {
    constexpr std::uint64_t limitBytes = 1024;
    try {
        return isFile(file) ? std::string(trimmed(readFile(file, limitBytes))) : "";
    } catch (const Error&) {
        return "";
    }
}

void writeNote(const fs::path& file, std::string_view text) {
    fs::create_directories(file.parent_path());
    writeAtomically(file, text);
}

bool holdsOnlyGguf(const fs::path& snapshot) {
    return !isFile(snapshot / "config.json") && !isFile(snapshot / adapterConfigName) &&
           !isFile(snapshot / "tokenizer.json") && !ggufVariantsIn(listFolder(snapshot, snapshotDepth)).empty();
}

// Throws an Error or a Json::exception for a damaged note.
UnfinishedDownload readUnfinished(const fs::path& noteFile, const fs::path& blobFolder) {
    const Json note = readJsonFile(noteFile);
    UnfinishedDownload download{note.at("choice").get<std::string>(), note.at("gguf").get<std::string>()};
    for (const Json& file : note.at("files")) {
        const auto blobName = file.at("blob").get<std::string>();
        download.sizeBytes += std::min(file.at("size").get<std::uint64_t>(), largestFileBytes);
        const fs::path blob = blobFolder / blobName;
        const fs::path place = isFile(blob) ? blob : partialPathOf(blob);
        if (const auto bytes = fileSizeOf(place); bytes && isDigest(blobName)) {
            download.files[file.at("name").get<std::string>()] = place;
            download.doneBytes += *bytes;
        }
    }
    return download;
}

}  // namespace

std::optional<std::string> hubIdOfFolder(const std::string& name) {
    std::string id = name.starts_with(folderPrefix) ? name.substr(folderPrefix.size()) : "";
    if (const std::size_t separator = id.find("--"); separator != std::string::npos) {
        id.replace(separator, 2, "/");
    }
    return isHubId(id) ? std::optional(id) : std::nullopt;
}

ModelCache::ModelCache(const Settings& settings, const std::string& hubId)
    : folder_(settings.cacheFolder / folderName(hubId)),
      lockFolder_(settings.cacheFolder / ".locks" / folderName(hubId)), useSymlinks_(settings.useSymlinks) {}

std::optional<Snapshot> ModelCache::findSnapshot(ModelFiles needed) const {
    // Fetching a GGUF file of a later revision moves the branch, and leaves the other files where they were.
    const auto folders = mainCommit().empty() ? std::vector<fs::path>() : snapshotFolders();
    const auto folder = std::ranges::find_if_not(folders, holdsOnlyGguf);
    if (folder == folders.end()) {
        return std::nullopt;
    }
    try {
        const std::string commit = toUtf8(folder->filename());
        Snapshot snapshot{commit, *folder};
        const auto pathOf = [&](const std::string& name) { return snapshot.folder / pathFromUtf8(name); };
        const auto textOf = [&](const std::string& name) { return readTextFile(pathOf(name), maxJsonFileBytes); };
        const auto listing = readSavedListing(folder_ / "trees" / (commit + ".json"));
        bool lacksListedFile = false;
        const auto has = [&](const std::string& name) {
            const bool present = isFile(pathOf(name));
            if (!present && !isFile(absenceMarker(commit, name))) {
                lacksListedFile = lacksListedFile || listing.contains(name);
                snapshot.settled = !listing.empty();
            }
            return present;
        };
        const auto list = [&](const std::string&) { return listFolder(snapshot.folder, 1); };
        return askForModelFiles(needed, {has, textOf, list}) || lacksListedFile ? std::nullopt
                                                                                : std::optional(snapshot);
    } catch (const Error&) {
        return std::nullopt;  // the index is damaged, and downloading repairs it
    }
}

std::vector<fs::path> ModelCache::snapshotFolders() const {
    const std::string main = mainCommit();
    std::vector<std::pair<fs::file_time_type, fs::path>> dated;
    for (const fs::path& folder : pathsIn(folder_ / "snapshots")) {
        if (const std::string commit = toUtf8(folder.filename()); isDigest(commit) && commit != main) {
            std::error_code ignored;
            dated.emplace_back(fs::last_write_time(folder, ignored), folder);
        }
    }
    std::ranges::sort(dated, std::greater());
    std::vector<fs::path> folders;
    if (!main.empty()) {
        folders.push_back(snapshotFolder(main));
    }
    for (auto& snapshot : dated) {
        folders.push_back(std::move(snapshot.second));
    }
    return folders;
}

std::vector<GgufVariant> ModelCache::ggufVariants() const {
    Listing files;
    for (const fs::path& folder : snapshotFolders()) {
        files.merge(listFolder(folder, snapshotDepth));
    }
    auto variants = ggufVariantsIn(files);
    std::erase_if(variants, [&](const GgufVariant& variant) { return !findGguf(variant.file); });
    return variants;
}

std::optional<fs::path> ModelCache::findGguf(const std::string& file) const {
    const std::vector<std::string> parts = ggufPartsOf(file);
    for (const fs::path& folder : snapshotFolders()) {
        if (std::ranges::all_of(parts, [&](const std::string& part) { return isFile(folder / pathFromUtf8(part)); })) {
            return folder / pathFromUtf8(parts.front());
        }
    }
    return std::nullopt;
}

std::optional<fs::path> ModelCache::findChosenGguf(const std::string& choice) const {
    if (const std::string noted = shortText(noteFile("choices", lowerCased(choice))); staysInsideFolder(noted)) {
        return findGguf(noted);
    }
    const auto matches = exactMatches(ggufVariants(), choice.empty() ? defaultGgufType : choice);
    if (matches.size() != 1) {
        return std::nullopt;
    }
    // If no GGUF file was chosen, safetensors are preferred. A config.json suggests that the repository has them.
    const auto hasConfig = [](const fs::path& folder) { return isFile(folder / "config.json"); };
    return choice.empty() && std::ranges::any_of(snapshotFolders(), hasConfig) ? std::nullopt
                                                                               : findGguf(matches.front().file);
}

std::vector<UnfinishedDownload> ModelCache::unfinishedDownloads() const {
    const fs::path notes = noteFile("unfinished", "").parent_path();
    std::vector<UnfinishedDownload> downloads;
    for (const auto& note : listFolder(notes, 0)) {
        try {
            if (isSha1(note.first)) {
                downloads.push_back(readUnfinished(notes / note.first, blobFolder()));
            }
        } catch (const std::exception& error) {
            logWarning(fmt::format("Passing over {}: {}", toUtf8(notes / note.first), error.what()));
        }
    }
    std::erase_if(downloads, [](const UnfinishedDownload& download) {
        return download.doneBytes == 0 || !(download.ggufFile.empty() || staysInsideFolder(download.ggufFile));
    });
    return downloads;
}

void ModelCache::createFolders() const {
    for (const fs::path& folder : {blobFolder(), folder_ / "snapshots", folder_ / "refs", lockFolder_}) {
        fs::create_directories(folder);
    }
}

void ModelCache::addToSnapshot(const std::string& commit, const std::string& name, const fs::path& blob) const {
    const fs::path entry = snapshotFolder(commit) / pathFromUtf8(name);
    std::error_code failure;
    if (fs::equivalent(entry, blob, failure)) {
        return;
    }
    // The entry is written under a temporary name and renamed, so that a reader never sees a partial copy.
    const fs::path draft = folder_ / "entry.incomplete";
    fs::create_directories(entry.parent_path());
    fs::remove(draft);
    if (useSymlinks_) {
        fs::create_symlink(blob.lexically_relative(entry.parent_path()), draft, failure);
    }
    if (!useSymlinks_ || failure) {
        fs::create_hard_link(blob, draft, failure);
    }
    if (failure) {
        fs::copy_file(blob, draft);
    }
    replaceFile(draft, entry);
    fs::remove(absenceMarker(commit, name));
}

void ModelCache::markAbsent(const std::string& commit, const std::string& name) const {
    const fs::path marker = absenceMarker(commit, name);
    fs::create_directories(marker.parent_path());
    OutputFile(marker).write("");
}

void ModelCache::setMainBranch(const std::string& commit) const {
    const fs::path draft = folder_ / "main.incomplete";
    OutputFile(draft).write(commit);
    replaceFile(draft, folder_ / "refs" / "main");
}

void ModelCache::noteUnfinished(const std::string& choice, const std::string& ggufFile,
                                const std::vector<RemoteFile>& files) const {
    Json note{{"choice", choice}, {"gguf", ggufFile}};
    for (const RemoteFile& file : files) {
        note["files"].push_back({{"name", file.name}, {"blob", file.blobName}, {"size", file.sizeBytes.value_or(0)}});
    }
    writeNote(noteFile("unfinished", ggufFile), note.dump());
}

void ModelCache::noteFinished(const std::string& ggufFile) const {
    fs::remove(noteFile("unfinished", ggufFile));
}

void ModelCache::noteChoice(const std::string& choice, const std::string& ggufFile) const {
    writeNote(noteFile("choices", lowerCased(choice)), ggufFile);
}

std::string ModelCache::mainCommit() const {
    const std::string commit = shortText(folder_ / "refs" / "main");
    return isDigest(commit) ? commit : "";
}

fs::path ModelCache::noteFile(const char* kind, const std::string& key) const {
    return folder_ / ".kvscope" / kind / sha1Of(key);
}

fs::path ModelCache::absenceMarker(const std::string& commit, const std::string& name) const {
    return folder_ / ".no_exist" / commit / pathFromUtf8(name);
}

}  // namespace kvscope::hub
