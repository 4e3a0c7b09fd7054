#include "hub/remote_model.h"

#include "gguf/gguf_header.h"
#include "hub/integrity.h"
#include "plain_text.h"
#include "support/json.h"
#include "support/percent_coding.h"

#include <nlohmann/json.hpp>

namespace kvscope::hub {
namespace {

bool startsAt(const HttpResponse& response, std::uint64_t offset) {
    return response.status == PartialContent &&
           response.header("content-range").starts_with(fmt::format("bytes {}-", offset));
}

// Returns the hash in an entity tag such as W/"36293b…", or an empty string if the tag is not a hash.
std::string hashIn(std::string tag) {
    tag.erase(0, tag.starts_with("W/") ? 2 : 0);
    std::erase(tag, '"');
    return isDigest(tag) ? tag : "";
}

RemoteFile describeFile(const std::string& name, const HttpResponse& response) {
    RemoteFile file{.name = name, .sizeBytes = response.numberHeader("x-linked-size")};
    // Some servers answer HEAD with the length of the empty body.
    if (const auto length = response.numberHeader("content-length"); !file.sizeBytes && length > 0U) {
        file.sizeBytes = length;
    }
    file.hash = hashIn(response.header("x-linked-etag"));
    if (const std::string commit = response.header("x-repo-commit"); isDigest(commit)) {
        file.commit = commit;
    }
    const std::string version = file.commit + response.header("etag") + response.header("last-modified");
    file.versioned = !file.hash.empty() || !version.empty();
    file.blobName =
        !file.hash.empty() ? file.hash : sha1Of(fmt::format("{}\n{}\n{}", name, file.sizeBytes.value_or(0), version));
    return file;
}

// Returns false if the page is not a list of files.
bool addListedFiles(std::string_view text, Listing& listing) {
    Json page;
    try {
        page = parseJson(text, "The listing");
    } catch (const Error&) {
        return false;
    }
    for (const Json& entry : page) {
        const auto path = entry.find("path");
        const auto size = entry.find("size");
        if (path == entry.end() || !path->is_string() || size == entry.end() || !size->is_number_unsigned() ||
            entry.value("type", Json()) != "file") {
            continue;
        }
        if (const auto name = path->get<std::string>(); staysInsideFolder(name)) {
            listing[name] = std::min(size->get<std::uint64_t>(), largestFileBytes);
        }
    }
    return page.is_array();
}

// Returns the query of the address in `<https://…?cursor=…>; rel="next"`. Only the query is used, so that a server
// cannot send us to another host.
std::string nextQueryIn(const std::string& links) {
    const std::size_t end = links.rfind('>', links.find("rel=\"next\""));
    const std::size_t start = links.find('?', links.rfind('<', end));
    const bool found = links.find("rel=\"next\"") != std::string::npos && end != std::string::npos && start < end;
    return found ? links.substr(start, end - start) : "";
}

}  // namespace

RemoteModel::RemoteModel(const Settings& settings, std::string hubId, std::string revision,
                         const std::function<void()>& onTick)
    : hubId_(std::move(hubId)), revision_(std::move(revision)), connection_(settings, onTick) {}

std::optional<RemoteFile> RemoteModel::describe(const std::string& name) {
    HubResponse response;
    if (answersHead_.value_or(true)) {
        try {
            response = connection_.send(pathOf(name), {.head = true});
        } catch (const NetworkError& error) {
            if (error.cause != NetworkError::Cause::Interrupted) {
                throw;
            }
        }
    }
    // A server without HEAD may say so with any status, or by hanging up, so a refusal is tried again as a GET.
    if (response.status == Ok) {
        answersHead_ = true;
    } else if (response.status != NotFound || response.fromStorage || answersHead_ != true) {
        response = connection_.send(pathOf(name), {.wantsBody = [](const HttpResponse&) { return false; }});
        if (response.status == Ok) {
            answersHead_ = false;
        }
    }
    if (response.status == NotFound && !response.fromStorage) {
        return std::nullopt;
    }
    if (response.status != Ok) {
        refuse(response);
    }
    RemoteFile file = describeFile(name, response);
    if (file.hash.empty() && lowerCased(response.header("content-type")).starts_with("text/html")) {
        throw Error("{} sent a web page in place of {} of {}. Check HF_ENDPOINT, and whether this network asks you to "
                    "sign in.",
                    connection_.origin(), name, hubId_);
    }
    return file;
}

void RemoteModel::fetch(const std::string& name, std::uint64_t offset,
                        const std::function<void(std::uint64_t)>& onStart,
                        const std::function<void(std::string_view)>& onBytes) {
    bool started = false;
    HttpRequest request{.onBody = [&](std::string_view bytes) {
        onBytes(bytes);
        return true;
    }};
    request.wantsBody = [&](const HttpResponse& response) {
        const bool resumes = startsAt(response, offset);
        started = resumes || response.status == Ok;
        if (started) {
            onStart(resumes ? offset : 0);
        }
        return started;
    };
    if (offset > 0) {
        request.headers.push_back(fmt::format("Range: bytes={}-", offset));
    }
    const HubResponse response = connection_.send(pathOf(name), request);
    if (started) {
        return;
    }
    if (offset == 0 || (response.status != PartialContent && response.status != RangeNotSatisfiable)) {
        refuse(response);
    }
    fetch(name, 0, onStart, onBytes);
}

std::string RemoteModel::read(const std::string& name, std::uint64_t offset, std::size_t mostBytes) {
    std::string bytes;
    std::uint64_t skippedBytes = 0;  // the bytes before `offset`, if the server ignores the range
    bool started = false;
    HttpRequest request{.headers = {fmt::format("Range: bytes={}-{}", offset, offset + mostBytes - 1)}};
    request.wantsBody = [&](const HttpResponse& response) {
        skippedBytes = response.status == Ok ? 0 : offset;
        started = response.status == Ok || startsAt(response, offset);
        return started;
    };
    request.onBody = [&](std::string_view piece) {
        const std::size_t skip = std::min<std::uint64_t>(piece.size(), offset - skippedBytes);
        skippedBytes += skip;
        bytes += piece.substr(skip, mostBytes - bytes.size());
        return bytes.size() < mostBytes;
    };
    if (const HubResponse response = connection_.send(pathOf(name), request); !started) {
        refuse(response);
    }
    return bytes;
}

std::string RemoteModel::readGgufHeader(const std::string& name, std::uint64_t sizeBytes) {
    constexpr std::size_t firstReadBytes = 2 << 20;
    const auto isCutShort = [&](std::string_view start) {
        try {
            const GgufHeader header(std::as_bytes(std::span(start)), name);
            return false;
        } catch (const Error& error) {
            return dynamic_cast<const GgufCutShort*>(&error) != nullptr;
        }
    };
    for (std::string start;;) {
        const std::size_t wantedBytes = std::max(firstReadBytes, 2 * start.size());
        start += read(name, start.size(), wantedBytes - start.size());
        if (start.size() < wantedBytes || start.size() == sizeBytes || start.size() >= maxGgufHeaderBytes ||
            !isCutShort(start)) {
            return start;
        }
    }
}

std::optional<Listing> RemoteModel::list(const std::string& folder) {
    constexpr int maxPages = 100;
    constexpr std::size_t maxPageBytes = 16 << 20;
    Listing listing;
    std::string query = "?recursive=true";
    for (int pages = 0; pages < maxPages && !query.empty(); ++pages) {
        std::string page;
        const HubResponse response = connection_.send(
            fmt::format("api/models/{}/tree/{}{}{}", hubId_, revision_, folder.empty() ? "" : "/" + folder, query),
            {.wantsBody = [](const HttpResponse& head) { return head.status == Ok; },
             .onBody = [&](auto bytes) { return (page += bytes).size() < maxPageBytes; }});
        const std::string code = response.header("x-error-code");
        if (code == "RepoNotFound" || code == "GatedRepo" ||
            (mayPass(response.status) && response.status != NotImplemented)) {
            refuse(response);
        }
        if (response.status != Ok || !addListedFiles(page, listing)) {
            return std::nullopt;
        }
        query = nextQueryIn(response.header("link"));
    }
    return listing;
}

std::string RemoteModel::pathOf(const std::string& name) const {
    std::string path = fmt::format("{}/resolve/{}", hubId_, revision_);
    for (const std::string& part : splitAt('/', name)) {
        path += '/' + percentEncoded(part);
    }
    return path;
}

void RemoteModel::refuse(const HubResponse& response) const {
    const int status = response.status;
    const std::string code = response.header("x-error-code");
    if (code == "RepoNotFound") {
        throw notFound();
    }
    if (code == "GatedRepo") {
        throw AccessError(AccessError::Cause::Gated, fmt::format("{} is gated. {}", hubId_, accessAdvice()));
    }
    const std::string reason = connection_.reasonIn(response);
    const std::string answer = fmt::format("HTTP {}{}", status, reason.empty() ? "" : ": \"" + reason + '"');
    const bool fromHub = !response.fromStorage && response.origin == connection_.origin();
    const bool isDisabled = reason == "Access to this resource is disabled.";  // the hub has no code for it
    if (fromHub && !isDisabled && (status == Unauthorized || status == Forbidden)) {
        throw AccessError(
            AccessError::Cause::Gated,
            fmt::format("{} refuses access to {} ({}): the model is gated or private, or its name is misspelt. {}",
                        response.origin, hubId_, answer, accessAdvice()));
    }
    const char* advice = "";
    if (status == PaymentRequired) {
        advice = "; an allowance for downloads is used up";
    } else if (!fromHub && status == Forbidden) {
        advice = "; a proxy or a firewall may block that server";
    }
    throw NetworkError(
        mayPass(status) ? NetworkError::Cause::Interrupted : NetworkError::Cause::Unreachable,
        fmt::format("{}{} answered with {}{}", fromHub ? "" : "the content server ", response.origin, answer, advice));
}

AccessError RemoteModel::notFound() const {
    return {AccessError::Cause::Missing,
            fmt::format("{} was not found: it is no folder here, and no model on {}. Check the spelling. A private "
                        "model needs an access token in HF_TOKEN that may read it.{}",
                        hubId_, connection_.origin(), tokenTrouble())};
}

AccessError RemoteModel::noListing(const std::string& choice) const {
    return {AccessError::Cause::Missing,
            fmt::format("{} was not found in {}, of which {} gives no list of files. Check the spelling, and give the "
                        "file's whole name, as in {}:model-Q4_K_M.gguf.",
                        choice, hubId_, connection_.origin(), hubId_)};
}

// Returns a sentence with a leading space, or an empty string if the token is not the problem.
std::string RemoteModel::tokenTrouble() const {
    switch (connection_.tokenState()) {
    case HubConnection::TokenState::Withheld: return " No token was sent: unset HF_HUB_DISABLE_IMPLICIT_TOKEN.";
    case HubConnection::TokenState::Rejected:
        return " The present token was rejected, and may have expired: get a new one from "
               "https://huggingface.co/settings/tokens.";
    default: return "";
    }
}

std::string RemoteModel::accessAdvice() const {
    return fmt::format("Sign in at https://huggingface.co/{} and accept its terms, then {}{}", hubId_,
                       connection_.tokenState() == HubConnection::TokenState::None
                           ? "put a token from https://huggingface.co/settings/tokens in HF_TOKEN."
                           : "check that the token in HF_TOKEN, or the saved one, is that account's and may read "
                             "gated models.",
                       tokenTrouble());
}

}  // namespace kvscope::hub
