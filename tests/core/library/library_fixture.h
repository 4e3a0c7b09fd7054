// Real tiny models to put in folders and on the fake hub, and entries as lines of text.
#pragma once

#include "core/hub/hub_fixture.h"
#include "library/library.h"

namespace kvscope::test {

inline FakeHub::Files modelFiles(const char* fixture) {
    return filesIn(fixturePath("models") / fixture);
}

inline std::string ggufBytes(const std::string& name = "llama-q4_0.gguf") {
    return readFile(fixturePath("models/gguf") / name, 1 << 20);
}

// `architecture` has five letters.
inline std::string ggufOf(const char* architecture) {
    std::string bytes = ggufBytes();
    return bytes.replace(bytes.find("llama", bytes.find("general.architecture")), 5, architecture);
}

inline FakeHub::Files adapterFiles(const char* options = "") {
    return {
        {"adapter_config.json",
         fmt::format(R"({{"peft_type": "LORA", "r": 2, "lora_alpha": 4, "base_model_name_or_path": "acme/base"{}}})",
                     options)},
        {"adapter_model.safetensors", weights()}};
}

// "name|format|type|family|presence|support"
inline QStringList linesOf(const std::vector<LibraryEntry>& entries) {
    constexpr std::array presences{"absent", "partial", "whole"};
    constexpr std::array supports{"unknown", "yes", "no"};
    QStringList lines;
    for (const LibraryEntry& entry : entries) {
        lines << fmt::format("{}|{}|{}|{}|{}|{}", entry.name, nameOf(entry.format), entry.weightType, entry.family,
                             presences[static_cast<int>(entry.presence)], supports[static_cast<int>(entry.support)])
                     .c_str();
    }
    return lines;
}

// Leaves this many bytes of the file in the cache.
inline void pullPartly(HubFixture& hub, const std::string& model, const std::string& file, std::size_t bytes) {
    hub.server.setQuirk([=](const FakeHub::Request& request, FakeHub::Reply& reply) {
        if (request.method == "GET" && request.file == file) {
            reply.bodyLimit = bytes;
            reply.status = reply.status == 200 ? 200 : 400;
        }
    });
    VERIFY_CONTAINS(errorOf([&] { pullModel(model); }), "to resume the download");
    hub.server.setQuirk({});
}

inline void writeAll(const ScratchFolder& root, const std::string& folder, const FakeHub::Files& files) {
    for (const auto& [name, bytes] : files) {
        root.write(fmt::format("{}/{}", folder, name), bytes);
    }
}

}  // namespace kvscope::test
