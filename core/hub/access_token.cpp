#include "hub/access_token.h"

#include "error.h"
#include "files.h"
#include "hub/settings.h"
#include "plain_text.h"
#include "platform/system.h"

#include <algorithm>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

// A token must be printable ASCII without spaces, since other characters could end the HTTP header that carries it.
std::string checked(std::string_view text, std::string_view description) {
    const std::string_view token = trimmed(text);
    if (!std::ranges::all_of(token, [](char character) { return character > ' ' && character <= '~'; })) {
        throw Error(ErrorKind::NeedsAccessToken,
                    "{} holds a space or a character that no token has. Copy it again from "
                    "https://huggingface.co/settings/tokens.",
                    description);
    }
    return std::string(token);
}

}  // namespace

AccessToken readAccessToken() {
    constexpr std::uint64_t limitBytes = 64 << 10;
    AccessToken token{.file = hub::settingsFromEnvironment().tokenFile};
    for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
        if (const auto text = environmentVariable(variable)) {
            return {checked(*text, fmt::format("The access token in {}", variable)), true, token.file};
        }
    }
    if (isRegularFile(token.file)) {
        token.value = checked(readTextFile(token.file, limitBytes), "The access token in " + toUtf8(token.file));
    }
    return token;
}

void saveAccessToken(std::string_view token) {
    const std::string text = checked(token, "The access token");
    if (text.empty()) {
        throw Error("The access token is empty. Copy one from https://huggingface.co/settings/tokens.");
    }
    const fs::path path = hub::settingsFromEnvironment().tokenFile;
    std::error_code ignored;  // a failure is reported when the file is written
    fs::create_directories(path.parent_path(), ignored);
    writeAtomically(path, text, FileAccess::OwnerOnly);
}

void removeAccessToken() {
    const fs::path path = hub::settingsFromEnvironment().tokenFile;
    std::error_code failure;
    if (fs::is_regular_file(path, failure) && !fs::remove(path, failure) && failure) {
        throw Error("Cannot remove {}: {}.", toUtf8(path), failure.message());
    }
}

}  // namespace kvscope
