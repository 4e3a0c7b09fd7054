// One revision of a model on the hub or on a mirror. Most models need no listing.
#pragma once

#include "hub/hub_connection.h"
#include "hub/model_files.h"

namespace kvscope::hub {

inline constexpr std::uint64_t largestFileBytes = std::uint64_t{1} << 42;

// The server does not show the model.
class AccessError : public Error {
public:
    enum class Cause { Gated, Missing };

    AccessError(Cause why, std::string_view message) : Error(ErrorKind::NeedsAccessToken, "{}", message), cause(why) {}

    Cause cause;
};

// What the server says of a file. A plain mirror may say nothing.
struct RemoteFile {
    std::string name;
    std::optional<std::uint64_t> sizeBytes;
    std::string hash;       // a SHA-256, a SHA-1 or empty
    std::string commit;     // likewise
    std::string blobName;   // the hash, or else a digest of what the server does say; always safe as a file name
    bool versioned = true;  // whether the blob's name changes when the content does
};

// Its methods throw a NetworkError, an AccessError, or an Error for an answer that makes no sense.
class RemoteModel {
public:
    RemoteModel(const Settings& settings, std::string hubId, std::string revision, const std::function<void()>& onTick);

    // Empty when there is no such file.
    std::optional<RemoteFile> describe(const std::string& name);

    // Asks for the file from `offset` on. `onStart` is told where the bytes really start, which is 0 on a server
    // without ranges.
    void fetch(const std::string& name, std::uint64_t offset, const std::function<void(std::uint64_t)>& onStart,
               const std::function<void(std::string_view)>& onBytes);

    // Up to `mostBytes` of the file from `offset` on, which must lie inside it.
    std::string read(const std::string& name, std::uint64_t offset, std::size_t mostBytes);

    // The files in and below a folder of the repository. Empty when the server gives no list. Names that would leave
    // the model's folder are left out.
    std::optional<Listing> list(const std::string& folder = {});

    std::chrono::seconds currentPause() const { return connection_.currentPause(); }

    // The errors for a model of which the server shows nothing, and for a GGUF file that takes a listing to find.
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
    std::optional<bool> answersHead_;  // unknown until a file has been found
};

}  // namespace kvscope::hub
