// A tiny repository on a fake hub, an empty cache, and an environment that knows of nothing else.
#pragma once

#include "core/hub/fake_hub.h"
#include "error.h"
#include "files.h"
#include "hub/hub.h"
#include "support/test_support.h"

namespace kvscope::test {

inline constexpr const char* hubId = "acme/tiny";
inline constexpr const char* weightsName = "model.safetensors";

// A valid safetensors file in which a misplaced byte shows.
inline std::string weights(char seed = 0) {
    constexpr int dataBytes = 100'000;
    const std::string header =
        fmt::format(R"({{"w":{{"dtype":"U8","shape":[{0}],"data_offsets":[0,{0}]}}}})", dataBytes);
    std::string bytes = static_cast<char>(header.size()) + std::string(7, '\0') + header;
    for (int index = 0; index < dataBytes; ++index) {
        bytes += static_cast<char>(index % 251 + seed);
    }
    return bytes;
}

inline FakeHub::Files neededFiles() {
    return {{"config.json", R"({"model_type": "llama"})"},
            {"tokenizer.json", R"({"model": {}})"},
            {"tokenizer_config.json", "{}"},
            {"chat_template.jinja", "{{ messages }}"},
            {weightsName, weights()}};
}

inline FakeHub::Files filesIn(const std::filesystem::path& folder) {
    FakeHub::Files files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
        if (entry.is_regular_file()) {
            files[entry.path().lexically_relative(folder).generic_string()] = readFile(entry.path(), 1 << 20);
        }
    }
    return files;
}

inline bool isWeightsDownload(const FakeHub::Request& request) {
    return request.method == "GET" && request.file == weightsName;
}

struct HubFixture {
    HubFixture() {
        for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN",
                                 "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT",
                                 "HF_HUB_DISABLE_SYMLINKS", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "XDG_CACHE_HOME",
                                 "OLLAMA_MODELS", "http_proxy", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"}) {
            qunsetenv(name);
        }
        qputenv("HOME", toUtf8(home.path()).c_str());
        qputenv("HF_HOME", toUtf8(home.path()).c_str());
        qputenv("HF_ENDPOINT", (server.url() + "/").c_str());
    }

    static std::filesystem::path locate() { return locateModel(hubId, ModelFiles::All); }
    static std::string failure() { return errorOf(locate); }

    std::filesystem::path modelFolder() const { return home.path() / "hub/models--acme--tiny"; }
    std::filesystem::path weightsBlob() const {
        return modelFolder() / "blobs" / FakeHub::hashOf(weightsName, weights());
    }
    std::filesystem::path partialWeights() const { return weightsBlob() += ".incomplete"; }

    // Changes the replies that carry the weights.
    void onWeights(const std::function<void(FakeHub::Reply&)>& change) {
        server.setQuirk([change](const FakeHub::Request& request, FakeHub::Reply& reply) {
            if (isWeightsDownload(request)) {
                change(reply);
            }
        });
    }

    // The Range header of each download of the weights since the last look at the requests; "all" for none.
    QStringList takeWeightsRanges() {
        QStringList ranges;
        for (FakeHub::Request& request : server.takeRequests()) {
            if (isWeightsDownload(request)) {
                ranges << request.headers.try_emplace("range", "all").first->second.c_str();
            }
        }
        return ranges;
    }

    ScratchFolder home;
    FakeHub server{neededFiles()};
};

}  // namespace kvscope::test
