#include "hub/hub_name.h"

#include "error.h"
#include "hub/gguf_variants.h"
#include "hub/hub.h"
#include "plain_text.h"
#include "support/percent_coding.h"
#include "utf8.h"

#include <algorithm>

namespace kvscope::hub {

bool isHubId(std::string_view text) {
    const auto isName = [](std::string_view name) {
        constexpr std::size_t maxNameBytes = 96;
        constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyz0123456789_.-";
        return !name.empty() && name.size() <= maxNameBytes &&
               lowerCased(name).find_first_not_of(allowed) == std::string::npos && name.front() != '.' &&
               name.front() != '-' && name.back() != '.' && name.back() != '-' &&
               name.find("--") == std::string::npos && name.find("..") == std::string::npos;
    };
    const auto parts = splitAt('/', text);
    return parts.size() <= 2 && std::ranges::all_of(parts, isName);
}

// The name must be safe on every operating system, because they may share a cache.
bool staysInsideFolder(std::string_view name) {
    constexpr std::size_t maxNameBytes = 250;
    const auto isForbidden = [](unsigned char character) {
        return character < ' ' || character == '\\' || character == ':';
    };
    const auto isPlain = [](std::string_view part) { return !part.empty() && part.front() != '.'; };
    return name.size() <= maxNameBytes && !findInvalidUtf8(name) && std::ranges::none_of(name, isForbidden) &&
           std::ranges::all_of(splitAt('/', name), isPlain);
}

std::optional<HubName> parseHubName(std::string_view text) {
    const std::size_t colon = text.find(':');
    HubName name{std::string(text.substr(0, colon))};
    if (colon != std::string_view::npos) {
        name.choice = text.substr(colon + 1);
        // A name without an owner is more likely a Windows drive, or one of Ollama's names.
        if (name.id.find('/') == std::string::npos || !staysInsideFolder(name.choice)) {
            return std::nullopt;
        }
    }
    return isHubId(name.id) ? std::optional(name) : std::nullopt;
}

std::optional<HubName> parseHubAddress(std::string_view url) {
    if (url.starts_with("https://") || url.starts_with("http://")) {
        url.remove_prefix(url.find("//") + 2);
    }
    auto parts = splitAt('/', url.substr(0, url.find_first_of("?#")));
    std::erase(parts, "");
    if (parts.size() < 2 || (parts[0] != "huggingface.co" && parts[0] != "www.huggingface.co" && parts[0] != "hf.co")) {
        return std::nullopt;
    }
    std::string text = parts.size() == 2 ? parts[1] : fmt::format("{}/{}", parts[1], parts[2]);
    const bool hasRevision = parts.size() > 4 && (parts[3] == "tree" || parts[3] == "blob" || parts[3] == "resolve");
    if (hasRevision && hasGgufExtension(parts.back())) {
        for (std::size_t part = 5; part < parts.size(); ++part) {
            text += (part == 5 ? ':' : '/') + percentDecoded(parts[part]);
        }
    }
    auto name = parseHubName(text);
    if (!name || parts[1] == "datasets" || parts[1] == "spaces") {
        throw Error("That address is no model's page. Give one such as https://huggingface.co/{}.", starterModel);
    }
    if (hasRevision && parts[4] != "main") {
        throw Error("That address names the revision {} of {}, and KVScope downloads only the main branch. Download "
                    "that revision with another tool, and give its folder.",
                    parts[4], name->id);
    }
    return name;
}

HubName requireHubName(std::string_view text) {
    auto name = parseHubAddress(text);
    if (!name) {
        name = parseHubName(text);
    }
    if (!name) {
        throw Error("\"{}\" is no hub id. Give one such as {}, or OWNER/NAME:Q4_K_M for a GGUF file.", text,
                    starterModel);
    }
    return *name;
}

}  // namespace kvscope::hub
