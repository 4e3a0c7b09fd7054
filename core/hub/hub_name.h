// How people name a model on the hub: by its id, with a choice of GGUF file, or by an address.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kvscope::hub {

struct HubName {
    std::string id;      // "OWNER/NAME"
    std::string choice;  // selects a GGUF file: "Q4_K_M", a file name, or empty

    std::string text() const { return choice.empty() ? id : id + ":" + choice; }
};

// Applies the hub's own rule for ids, which also keeps an id from naming anything outside the cache.
bool isHubId(std::string_view text);

// Returns whether a file name from a server or an index is safe to append to a folder's path.
bool staysInsideFolder(std::string_view name);

// Reads "ID" or "ID:CHOICE". Returns nothing for any other text.
std::optional<HubName> parseHubName(std::string_view text);

// Returns nothing unless the address is on the hub. Throws an Error if it does not name a model's main branch.
std::optional<HubName> parseHubAddress(std::string_view url);

// Reads an address or a name, and throws an Error if the text is neither.
HubName requireHubName(std::string_view text);

}  // namespace kvscope::hub
