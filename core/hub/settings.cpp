#include "hub/settings.h"

#include "error.h"
#include "files.h"
#include "plain_text.h"
#include "platform/system.h"

#include <algorithm>

namespace kvscope::hub {
namespace {

std::optional<std::string> firstVariable(std::initializer_list<const char*> names) {
    for (const char* name : names) {
        if (auto value = environmentVariable(name)) {
            return value;
        }
    }
    return std::nullopt;
}

// Expands $NAME and ${NAME}, which .env files and service units pass on unexpanded. Unset variables are left alone.
std::string withVariablesExpanded(std::string text) {
    constexpr std::string_view nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    for (std::size_t at = text.find('$'); at != std::string::npos; at = text.find('$', at)) {
        const std::size_t braces = text[at + 1] == '{' ? 1 : 0;
        const std::size_t start = at + 1 + braces;
        const std::size_t end = std::min(text.find_first_not_of(nameCharacters, start), text.size());
        const bool isName = end > start && (braces == 0 || text[end] == '}');
        const auto value = isName ? environmentVariable(text.substr(start, end - start).c_str()) : std::nullopt;
        if (value) {
            text.replace(at, end + braces - at, *value);
        }
        at += value ? value->size() : 1;
    }
    return text;
}

std::filesystem::path pathVariable(std::initializer_list<const char*> names, const std::filesystem::path& fallback) {
    const auto value = firstVariable(names);
    return value ? expandHome(withVariablesExpanded(*value)) : fallback;
}

std::filesystem::path huggingFaceHome() {
    return pathVariable({"HF_HOME"}, pathVariable({"XDG_CACHE_HOME"}, homeFolder() / ".cache") / "huggingface");
}

bool isSwitchedOn(std::initializer_list<const char*> names) {
    return isOneOf(lowerCased(firstVariable(names).value_or("")), {"1", "on", "yes", "true"});
}

std::chrono::milliseconds parseTimeout(std::string_view text) {
    constexpr double oneYearSeconds = 365.0 * 24 * 3600;
    const double seconds = numberIn<double>(text).value_or(0);
    if (!(seconds > 0)) {
        throw Error("HF_HUB_DOWNLOAD_TIMEOUT is \"{}\". Set it to a positive number of seconds.", text);
    }
    return std::chrono::ceil<std::chrono::milliseconds>(
        std::chrono::duration<double>(std::min(seconds, oneYearSeconds)));
}

}  // namespace

std::filesystem::path cacheFolderFromEnvironment() {
    return pathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, huggingFaceHome() / "hub");
}

Settings settingsFromEnvironment() {
    Settings settings{
        .cacheFolder = cacheFolderFromEnvironment(),
        .tokenFile = pathVariable({"HF_TOKEN_PATH"}, huggingFaceHome() / "token"),
        .endpoint = environmentVariable("HF_ENDPOINT").value_or("https://huggingface.co"),
        .offline = isSwitchedOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
        .useSymlinks = !isSwitchedOn({"HF_HUB_DISABLE_SYMLINKS"}),
        .sendsToken = !isSwitchedOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}),
    };
    settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
    if (const auto timeout = environmentVariable("HF_HUB_DOWNLOAD_TIMEOUT")) {
        settings.firstByteTimeout = settings.stallTimeout = parseTimeout(trimmed(*timeout));
    }
    return settings;
}

std::filesystem::path expandHome(std::string_view path) {
    if (path == "~" || path.starts_with("~/") ||
        (path.starts_with("~\\") && std::filesystem::path::preferred_separator == '\\')) {
        return homeFolder() += pathFromUtf8(path.substr(1));
    }
    return pathFromUtf8(path);
}

}  // namespace kvscope::hub
