// One revision of a model on the hub or on a mirror. Most models can be fetched without listing their files.
#pragma once

#include "hub/hub_connection.h"
#include "hub/model_files.h"

namespace kvscope::hub {

inline constexpr std::uint64_t largestFileBytes = std::uint64_t{1} << 42;

// The server denies access to the model, or says that it does not exist.
class AccessError : public Error {
public:
    enum class Cause { Gated, Missing };

    AccessError(Cause why, std::string_view message) : Error(ErrorKind::NeedsAccessToken, "{}", message), cause(why) {}

    Cause cause;
};

// The metadata that the server gives for a file. A plain mirror may give none.
struct RemoteFile {
    std::string name;
    std::optional<std::uint64_t> sizeBytes;
    std::string hash;       // a SHA-256, a SHA-1 or empty
    std::string commit;     // a commit hash, or empty
    std::string blobName;   // the hash, or else a digest of the other metadata; always safe as a file name
    bool versioned = true;  // whether the blob's name changes when the content does
};

// The methods throw a NetworkError, an AccessError, or an Error for a malformed response.
class RemoteModel {
public:
    RemoteModel(const Settings& settings, std::string hubId, std::string revision, const std::function<void()>& onTick);

    // Returns nothing if there is no such file.
    std::optional<RemoteFile> describe(const std::string& name);

    // Downloads the file from `offset` on. `onStart` receives the offset at which the bytes really start, which is 0 if
    // the server does not support range requests.
    void fetch(const std::string& name, std::uint64_t offset, const std::function<void(std::uint64_t)>& onStart,
               const std::function<void(std::string_view)>& onBytes);

    // Reads up to `mostBytes` of the file, starting at `offset`, which must lie inside the file.
    std::string read(const std::string& name, std::uint64_t offset, std::size_t mostBytes);

    // Reads enough of a GGUF file's start to hold its header, or to show what is wrong with that. `sizeBytes` is the
    // file's size, or 0 if it is unknown.
    std::string readGgufHeader(const std::string& name, std::uint64_t sizeBytes);

    // The files in and below a folder of the repository. Empty when the server gives no list. Names that would leave
    // the model's folder are left out.
    std::optional<Listing> list(const std::string& folder = {});

    std::chrono::seconds currentPause() const { return connection_.currentPause(); }

    // These build the errors for a model that the server does not show, and for a GGUF choice that needs a listing.
    AccessError notFound() const;
    AccessError noListing(const std::string& choice) const;

private:
    std::string pathOf(const std::string& name) const;
    [[noreturn]] void refuse(const HubResponse& response) const;
    std::string tokenTrouble() const;
    std::string accessAdvice() const;

    std::string hubId_;
    std::string revision_;
    HubConnection connection_;
    std::optional<bool> answersHead_;  // whether the server supports HEAD; unknown until a file has been found
};

}  // namespace kvscope::hub
