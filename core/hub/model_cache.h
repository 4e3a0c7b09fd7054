// One model's part of the Hugging Face cache, in the layout that Python's huggingface_hub reads and writes.
#pragma once

#include "hub/gguf_variants.h"
#include "hub/remote_model.h"
#include "hub/settings.h"

#include <optional>

namespace kvscope::hub {

struct Snapshot {
    std::string commit;
    std::filesystem::path folder;
    bool settled = true;  // each optional file is either there or known not to exist
};

struct UnfinishedDownload {
    std::string choice;                                  // as it was given
    std::string ggufFile;                                // the first part; empty for a safetensors model or an adapter
    std::map<std::string, std::filesystem::path> files;  // by name: the blob, or as much of it as there is
    std::uint64_t sizeBytes = 0;
    std::uint64_t doneBytes = 0;
};

// The id of the model that has a folder of this name in the cache.
std::optional<std::string> hubIdOfFolder(const std::string& name);

// The methods that write throw std::filesystem::filesystem_error or Error.
class ModelCache {
public:
    ModelCache(const Settings& settings, const std::string& hubId);

    // The snapshot of the main branch, unless it lacks a file that the model needs or is known to have.
    std::optional<Snapshot> findSnapshot(ModelFiles needed) const;

    // Empty if the cache does not say.
    std::string mainCommit() const;

    // The main branch's snapshot first, then the others from the newest.
    std::vector<std::filesystem::path> snapshotFolders() const;

    // GGUF files are fetched one at a time, so they are spread over the snapshots. Only whole ones count.
    std::vector<GgufVariant> ggufVariants() const;
    std::optional<std::filesystem::path> findGguf(const std::string& file) const;

    // Empty unless the choice can mean no other file of the repository.
    std::optional<std::filesystem::path> findChosenGguf(const std::string& choice) const;

    std::vector<UnfinishedDownload> unfinishedDownloads() const;

    std::filesystem::path blobFolder() const { return folder_ / "blobs"; }
    std::filesystem::path snapshotFolder(const std::string& commit) const { return folder_ / "snapshots" / commit; }
    std::filesystem::path lockFile(const std::string& name) const { return lockFolder_ / (name + ".lock"); }

    void createFolders() const;
    void addToSnapshot(const std::string& commit, const std::string& name, const std::filesystem::path& blob) const;
    void markAbsent(const std::string& commit, const std::string& name) const;
    void setMainBranch(const std::string& commit) const;

    // What the layout has no place for is kept in .kvscope: the names of unfinished blobs, and what a choice meant.
    void noteUnfinished(const std::string& choice, const std::string& ggufFile,
                        const std::vector<RemoteFile>& files) const;
    void noteFinished(const std::string& ggufFile) const;
    void noteChoice(const std::string& choice, const std::string& ggufFile) const;

private:
    std::filesystem::path noteFile(const char* kind, const std::string& key) const;
    std::filesystem::path absenceMarker(const std::string& commit, const std::string& name) const;

    std::filesystem::path folder_;
    std::filesystem::path lockFolder_;
    bool useSymlinks_;
};

}  // namespace kvscope::hub
