#include "hub/download.h"

#include "files.h"
#include "hub/gguf_variants.h"
#include "hub/integrity.h"
#include "hub/model_cache.h"
#include "hub/model_files.h"
#include "hub/partial_blob.h"
#include "hub/remote_model.h"
#include "log.h"
#include "platform/file_lock.h"
#include "platform/paths.h"
#include "support/json.h"
#include "units.h"

#include <algorithm>
#include <set>
#include <thread>

namespace kvscope::hub {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;

constexpr milliseconds pollInterval(50);
constexpr milliseconds retryDelay(200);
constexpr int maxFruitlessAttempts = 4;

bool holds(const fs::path& path, const RemoteFile& file) {
    const auto size = fileSizeOf(path);
    return size && *size == file.sizeBytes.value_or(*size);
}

bool isWeightsFile(const RemoteFile& file) {
    return file.name.ends_with(".safetensors") || hasGgufExtension(file.name);
}

// Every file except the weights is read into memory, so its size is limited even if the server reports no size.
std::uint64_t sizeLimit(const RemoteFile& file) {
    const std::uint64_t bound = isWeightsFile(file) ? largestFileBytes : maxJsonFileBytes;
    return std::min(file.sizeBytes.value_or(bound), bound);
}

class Download {
public:
    Download(const Settings& settings, const DownloadRequest& request)
        : request_(request), cache_(settings, request.name.id),
          remote_(settings, request.name.id, request.revision, [this] { report(); }),
          commit_(isDigest(request.revision) ? request.revision : "") {}

    fs::path run() {
        findFiles();
        std::vector<RemoteFile> missing = files_;
        std::erase_if(missing, [&](const RemoteFile& file) { return localCopy(file).has_value(); });
        checkModel(missing);
        cache_.createFolders();
        requireSpace(missing);
        if (std::ranges::all_of(missing, [](const RemoteFile& file) { return file.sizeBytes.has_value(); })) {
            for (const RemoteFile& file : missing) {
                progress_.totalBytes += *file.sizeBytes;
            }
        }
        if (!missing.empty() && fetchesWeights()) {
            cache_.noteUnfinished(request_.name.choice, ggufFile_, files_);
        }
        counting_ = true;
        for (const RemoteFile& file : missing) {
            fetchBlob(file);
        }
        return publish();
    }

private:
    void findFiles() {
        if (!request_.name.choice.empty()) {
            if (!findGguf()) {
                throw remote_.noListing(request_.name.choice);
            }
            return;
        }
        const auto has = [&](const std::string& name) { return lookUp(name); };
        const auto fetchNow = [&](const std::string& name) {
            const RemoteFile& file = *std::ranges::find(files_, name, &RemoteFile::name);
            if (!localCopy(file)) {
                cache_.createFolders();
                fetchBlob(file);
            }
            return readTextFile(regularFile(localCopy(file).value_or(blobOf(file))), maxJsonFileBytes);
        };
        const auto list = [&](const std::string& folder) {
            return folder.empty() ? listRepository().value_or(Listing()) : listIfPossible(folder);
        };
        const auto lacking = askForModelFiles(request_.needed, {has, fetchNow, list});
        const bool showsAFile = !files_.empty();
        if (lacking && !findGguf()) {
            if (!showsAFile && !listing_) {
                throw remote_.notFound();
            }
            throw lackOf(request_.name.id, *lacking);
        }
    }

    // What is read here stays out of the cache, so that a refused model does not look like an unfinished download.
    void checkModel(const std::vector<RemoteFile>& missing) {
        const auto isModelWeights = [](const RemoteFile& file) {
            return isWeightsFile(file) && file.name != "adapter_model.safetensors";
        };
        const bool isGguf = !ggufFile_.empty();
        const ModelCheck::Function& check = isGguf ? request_.check.ggufHeader : request_.check.config;
        const auto file = std::ranges::find(files_, isGguf ? ggufFile_ : "config.json", &RemoteFile::name);
        if (!check || request_.needed != ModelFiles::All || file == files_.end() ||
            std::ranges::none_of(missing, isModelWeights)) {
            return;
        }
        progress_.activity = "Checking " + file->name;
        std::string bytes;
        retrying(file->name, [&] {
            bytes = isGguf ? remote_.readGgufHeader(file->name, file->sizeBytes.value_or(0))
                           : remote_.read(file->name, 0, maxJsonFileBytes);
        });
        check(bytes, file->name + " of " + request_.name.id);
    }

    const std::optional<Listing>& listRepository() {
        if (!listing_) {
            progress_.activity = "Looking for the files of " + request_.name.id;
            retrying("the list of files", [&] { listing_ = remote_.list(); });
        }
        return listing_;
    }

    // Lists optional files. A failure is ignored, because a mirror whose listing is broken must still serve the model.
    Listing listIfPossible(const std::string& folder) {
        try {
            return remote_.list(folder).value_or(Listing());
        } catch (const Error& error) {
            logWarning(fmt::format("Cannot list {} of {}: {}", folder, request_.name.id, error.what()));
            return {};
        }
    }

    // Returns false if the repository has no GGUF model. If it has one, only that model's parts are fetched.
    bool findGguf() {
        const HubName& name = request_.name;
        files_.clear();
        if (hasGgufExtension(name.choice) && lookUpParts(name.choice)) {
            return true;
        }
        const std::optional<Listing>& listing = listRepository();
        if (request_.needed == ModelFiles::Adapter && name.choice.empty()) {
            return false;
        }
        if (!listing) {
            return std::ranges::any_of(usualGgufNames(name), [&](const auto& file) { return lookUpParts(file); });
        }
        const auto variants = ggufVariantsIn(*listing);
        if (variants.empty() && name.choice.empty()) {
            return false;
        }
        if (const std::string file = chooseGguf(variants, name).file; !lookUpParts(file)) {
            throw Error("{} lacks {}. Choose another copy of the model.", name.id, file);
        }
        return true;
    }

    // Returns false if the first part does not exist.
    bool lookUpParts(const std::string& file) {
        const std::vector<std::string> parts = ggufPartsOf(file);
        if (!lookUp(parts.front())) {
            return false;
        }
        if (const auto lacking = std::ranges::find_if_not(parts, [&](const auto& part) { return lookUp(part); });
            lacking != parts.end()) {
            throw Error("{} lacks {}. Choose another copy of the model.", request_.name.id, *lacking);
        }
        ggufFile_ = parts.front();
        absent_.clear();
        return true;
    }

    bool lookUp(const std::string& name) {
        const bool isKnown = std::ranges::count(files_, name, &RemoteFile::name) > 0;
        if (isKnown || absent_.contains(name)) {
            return isKnown;
        }
        progress_.activity = "Looking for " + name;
        std::optional<RemoteFile> file;
        retrying(name, [&] { file = remote_.describe(name); });
        if (!file) {
            absent_.insert(name);
            return false;
        }
        if (file->sizeBytes > sizeLimit(*file)) {
            throw Error("{} of {} is said to hold {}, which no real file of its kind does. Check HF_ENDPOINT.", name,
                        request_.name.id, formatBytes(*file->sizeBytes));
        }
        if (commit_.empty()) {
            commit_ = file->commit;
        } else if (!file->commit.empty() && file->commit != commit_) {
            throw Error("{} changed on the server during the download. Try again.", request_.name.id);
        }
        if (request_.refresh && !file->versioned) {
            stale_.insert(name);
        }
        files_.push_back(*file);
        return true;
    }

    bool fetchesWeights() const { return request_.needed != ModelFiles::Tokenizer || !ggufFile_.empty(); }

    fs::path blobOf(const RemoteFile& file) const { return cache_.blobFolder() / file.blobName; }

    std::optional<fs::path> localCopy(const RemoteFile& file) const {
        if (stale_.contains(file.name)) {
            return std::nullopt;
        }
        if (holds(blobOf(file), file)) {
            return blobOf(file);
        }
        // Where it cannot create links, Hugging Face's Python client moves the blob into the snapshot.
        const fs::path entry = cache_.snapshotFolder(commit_) / pathFromUtf8(file.name);
        return !commit_.empty() && holds(entry, file) ? std::optional(entry) : std::nullopt;
    }

    void requireSpace(const std::vector<RemoteFile>& missing) const {
        std::uint64_t neededBytes = 0;
        for (const RemoteFile& file : missing) {
            const std::uint64_t size = file.sizeBytes.value_or(0);
            neededBytes += size - std::min(size, fileSizeOf(partialPathOf(blobOf(file))).value_or(0));
        }
        std::error_code failure;
        const fs::space_info space = fs::space(cache_.blobFolder(), failure);
        if (!failure && space.capacity > 0 && space.available < neededBytes) {
            throw Error("{} needs {}, but the disk of {} has {} free. Free some space, or set HF_HOME to a folder on "
                        "another disk.",
                        request_.name.id, formatBytes(neededBytes), toUtf8(cache_.blobFolder()),
                        formatBytes(space.available));
        }
    }

    void fetchBlob(const RemoteFile& file) {
        const fs::path blob = blobOf(file);
        FileLock lock(cache_.lockFile(file.blobName));
        while (!lock.tryLock()) {
            progress_.activity = "Waiting for another download of " + file.name;
            fileBytes_ = std::max(fileBytes_, std::min(fileSizeOf(partialPathOf(blob)).value_or(0), sizeLimit(file)));
            pause(pollInterval);
        }
        if (!localCopy(file)) {
            logInfo(fmt::format("Downloading {} of {}", file.name, request_.name.id));
            PartialBlob partial(blob);
            fill(partial, file);
            partial.complete();
            stale_.erase(file.name);
        }
        finishedBytes_ += counting_ ? fileSizeOf(localCopy(file).value_or(blob)).value_or(0) : 0;
        fileBytes_ = 0;
        progress_.activity = "Downloading " + file.name;
        report();
    }

    void fill(PartialBlob& partial, const RemoteFile& file) {
        // Without a size or a hash, nothing would reveal that the partial file belongs to another version.
        if (partial.sizeBytes() > sizeLimit(file) || (!file.sizeBytes && file.hash.empty())) {
            partial.clear();
        }
        const bool resumed = partial.sizeBytes() > 0;
        fileBytes_ = std::max(fileBytes_, partial.sizeBytes());
        progress_.activity = "Downloading " + file.name;
        retrying(file.name, [&] { receive(partial, file); });

        progress_.activity = "Checking " + file.name;
        if (file.hash.empty() || matchesHash(partial.path(), file.hash, [this] { report(); })) {
            return;
        }
        partial.clear();
        if (!resumed) {
            throw Error("{} of {} arrived damaged: its hash is not the one that the server gave. Try again, or set "
                        "HF_ENDPOINT to another mirror.",
                        file.name, request_.name.id);
        }
        fill(partial, file);  // the damage may have been in the resumed bytes
    }

    void receive(PartialBlob& partial, const RemoteFile& file) {
        if (partial.sizeBytes() == file.sizeBytes) {
            return;
        }
        const auto onStart = [&](std::uint64_t offset) {
            if (offset == 0) {
                partial.clear();
            }
        };
        remote_.fetch(file.name, partial.sizeBytes(), onStart, [&](std::string_view bytes) {
            if (partial.sizeBytes() + bytes.size() > sizeLimit(file)) {
                partial.clear();
                throw Error("{} of {} is longer than the {} bytes expected. Try again, or set HF_ENDPOINT to another "
                            "mirror.",
                            file.name, request_.name.id, sizeLimit(file));
            }
            partial.append(bytes);
            fileBytes_ = std::max(fileBytes_, partial.sizeBytes());
        });
        if (partial.sizeBytes() < file.sizeBytes) {
            throw NetworkError(NetworkError::Cause::Interrupted,
                               fmt::format("only {} of its {} bytes arrived", partial.sizeBytes(), *file.sizeBytes));
        }
        if (!file.sizeBytes && looksCutShort(partial.path(), file.name)) {
            partial.clear();
            throw NetworkError(NetworkError::Cause::Interrupted, "it arrived cut short or damaged");
        }
    }

    // Retries for as long as attempts get further into the file, with a limit on attempts that make no progress.
    void retrying(const std::string& name, const std::function<void()>& attempt) {
        for (int fruitless = 0;;) {
            const std::uint64_t bytesBefore = fileBytes_;
            try {
                return attempt();
            } catch (const NetworkError& error) {
                fruitless = fileBytes_ > bytesBefore ? 0 : fruitless + 1;
                const int limit = error.cause == NetworkError::Cause::Interrupted ? maxFruitlessAttempts : 1;
                const auto message = fmt::format("Cannot download {} of {}: {}.", name, request_.name.id, error.what());
                logWarning(message);
                if (fruitless >= limit) {
                    throw Error("{} Try again{}.", message, fileBytes_ > 0 ? " to resume the download" : "");
                }
            }
            pause(fruitless * retryDelay);
        }
    }

    fs::path publish() {
        // A mirror that reports no commit gets a single snapshot, which is updated as the mirror changes.
        const std::string commit = commit_.empty() ? sha1Of(request_.name.id) : commit_;
        FileLock lock(cache_.lockFile("snapshots"));
        while (!lock.tryLock()) {
            pause(pollInterval);
        }
        for (const std::string& name : absent_) {
            if (commit_.empty()) {
                fs::remove(cache_.snapshotFolder(commit) / pathFromUtf8(name));
            }
            cache_.markAbsent(commit, name);
        }
        for (const RemoteFile& file : files_) {
            cache_.addToSnapshot(commit, file.name, localCopy(file).value_or(blobOf(file)));
        }
        if (request_.revision == "main") {
            cache_.setMainBranch(commit);
        }
        if (fetchesWeights()) {
            cache_.noteFinished(ggufFile_);
        }
        if (ggufFile_.empty()) {
            return cache_.snapshotFolder(commit);
        }
        cache_.noteChoice(request_.name.choice, ggufFile_);
        return cache_.snapshotFolder(commit) / pathFromUtf8(ggufFile_);
    }

    void pause(milliseconds duration) {
        for (milliseconds waited(0); waited < duration; waited += pollInterval) {
            report();
            std::this_thread::sleep_for(pollInterval);
        }
    }

    void report() {
        progress_.doneBytes = counting_ ? finishedBytes_ + fileBytes_ : 0;
        if (request_.onProgress) {
            Progress shown = progress_;
            if (const auto seconds = remote_.currentPause().count(); seconds > 0) {
                shown.activity = fmt::format("Waiting {} s, as the server asks", seconds);
            }
            request_.onProgress(shown);
        }
        throwIfCancelled(request_.stop);
    }

    const DownloadRequest& request_;
    ModelCache cache_;
    RemoteModel remote_;
    std::string commit_;  // empty when the server names none
    std::vector<RemoteFile> files_;
    std::set<std::string> absent_;
    std::string ggufFile_;            // the first part, if the model is a GGUF one
    std::optional<Listing> listing_;  // if set, the repository is known to exist
    std::set<std::string> stale_;     // files whose copy in the cache, if any, is not to be trusted
    Progress progress_;
    bool counting_ = false;  // the shard index comes before the total is known, and is left out of it
    std::uint64_t finishedBytes_ = 0;
    std::uint64_t fileBytes_ = 0;  // the most bytes of the current file that any attempt has reached
};

}  // namespace

fs::path download(const Settings& settings, const DownloadRequest& request) {
    try {
        return Download(settings, request).run();
    } catch (const fs::filesystem_error& error) {
        throw Error("Cannot write {}: {}. Free some space there, or set HF_HOME to a folder that you can write to.",
                    toUtf8(error.path1()), error.code().message());
    }
}

}  // namespace kvscope::hub
