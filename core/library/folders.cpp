// Where other programs keep their models.
#include "error.h"
#include "files.h"
#include "hub/ollama_store.h"
#include "hub/settings.h"
#include "library/library.h"
#include "plain_text.h"
#include "platform/system.h"
#include "support/json_section.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

// Returns an empty path if the pointer file is missing or damaged.
fs::path lmStudioHomePointer() {
    constexpr std::uint64_t limitBytes = 64 << 10;
    try {
        const fs::path file = homeFolder() / ".lmstudio-home-pointer";
        return pathFromUtf8(trimmed(readTextFile(regularFile(file), limitBytes)));
    } catch (const Error&) {
        return {};
    }
}

fs::path lmStudioDownloadsSetting(const fs::path& home) {
    try {
        const Json settings = readOptionalJsonObject(home / "settings.json");
        return hub::expandHome(JsonSection(settings, "settings.json").text("downloadsFolder"));
    } catch (const Error&) {
        return {};
    }
}

}  // namespace

std::vector<LibraryFolder> standardLibraryFolders() {
    std::vector<LibraryFolder> folders{{hub::cacheFolderFromEnvironment(), ModelOrigin::Hub}};
    const auto add = [&](const fs::path& path, ModelOrigin origin) {
        std::error_code ignored;
        const auto isSame = [&](const LibraryFolder& other) { return fs::equivalent(path, other.path, ignored); };
        if (isFolder(path) && std::ranges::none_of(folders, isSame)) {
            folders.push_back({path, origin});
        }
    };
    for (const fs::path& home :
         {lmStudioHomePointer(), homeFolder() / ".lmstudio", homeFolder() / ".cache/lm-studio"}) {
        if (!home.empty()) {
            add(lmStudioDownloadsSetting(home), ModelOrigin::LmStudio);
            add(home / "models", ModelOrigin::LmStudio);
        }
    }
    std::vector<fs::path> stores = ollamaServiceFolders();
    stores.insert(stores.begin(), homeFolder() / ".ollama/models");
    if (const auto chosen = environmentVariable("OLLAMA_MODELS")) {
        stores.insert(stores.begin(), hub::expandHome(*chosen));
    }
    for (const fs::path& store : stores) {
        if (hub::isOllamaStore(store)) {
            add(store, ModelOrigin::Ollama);
        }
    }
    return folders;
}

const char* nameOf(ModelOrigin origin) {
    switch (origin) {
    case ModelOrigin::Hub: return "Hugging Face";
    case ModelOrigin::LmStudio: return "LM Studio";
    case ModelOrigin::Ollama: return "Ollama";
    default: return "Folder";
    }
}

}  // namespace kvscope
