// The environment variables that say where the hub and its cache are, read as Hugging Face's own tools read them.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>

namespace kvscope::hub {

struct Settings {
    std::filesystem::path cacheFolder;
    std::filesystem::path tokenFile;
    std::string endpoint;  // no slash at the end; may hold a password, so it is never shown
    bool offline = false;
    bool useSymlinks = true;
    bool sendsToken = true;
    // A mirror may fetch a whole file before it sends any of it, so the first byte has a longer timeout than the rest.
    std::chrono::milliseconds firstByteTimeout = std::chrono::minutes(3);
    std::chrono::milliseconds stallTimeout = std::chrono::seconds(30);
    // If a server asks for a longer pause than this, the request fails. The hub's rate limit spans 5 minutes.
    std::chrono::seconds longestPause = std::chrono::minutes(10);
};

Settings settingsFromEnvironment();
std::filesystem::path cacheFolderFromEnvironment();  // never throws, whatever the other variables hold

// The path, with a leading `~` replaced by the home folder.
std::filesystem::path expandHome(std::string_view path);

}  // namespace kvscope::hub
