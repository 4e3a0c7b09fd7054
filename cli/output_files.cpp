#include "output_files.h"

#include "files.h"
#include "model/model_places.h"
#include "platform/paths.h"

#include <algorithm>
#include <array>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

struct OptionFile {
    const char* option;
    fs::path path;
};

std::vector<OptionFile> givenFiles(std::vector<OptionFile> files) {
    std::erase_if(files, [](const OptionFile& file) { return file.path.empty(); });
    return files;
}

std::vector<OptionFile> outputsOf(const Arguments& arguments) {
    return givenFiles({{"--trace", arguments.traceFile.value_or("")},
                       {"--capture", arguments.captureFile.value_or("")},
                       {"-o", arguments.outputFile},
                       {"--save-gguf", arguments.bench.ggufFile.value_or("")},
                       {"--save-config", arguments.bench.configFile.value_or("")}});
}

std::vector<OptionFile> inputsOf(const Arguments& arguments) {
    return givenFiles({{"--messages", arguments.messagesFile.value_or("")},
                       {"--batch", arguments.batchFile == "-" ? "/dev/stdin" : arguments.batchFile.value_or("")},
                       {"--json-schema", arguments.schemaFile},
                       {"--chat-template", arguments.engine.chatTemplate.file},
                       {"--model", pathFromUtf8(arguments.model)}});
}

// Only regular files count, because a terminal, a pipe or /dev/null can safely be both read and written.
bool isSameRegularFile(const fs::path& first, const fs::path& second) {
    std::error_code ignored;
    return fileSizeOf(first) && fs::equivalent(first, second, ignored);
}

bool isSameNewFile(const fs::path& first, const fs::path& second) {
    return !resolvedPath(first) && first.filename() == second.filename() &&
           resolvedPath(absolutePath(first).parent_path()) == resolvedPath(absolutePath(second).parent_path());
}

// A model's folder may also hold the user's own files, such as the trace of an earlier run.
bool isModelFileName(const fs::path& path) {
    constexpr auto endings = std::to_array<std::string_view>(
        {".safetensors", ".gguf", ".bin", ".pt", ".pth", ".model", ".jinja", "config.json", "index.json",
         "tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json", "tokens_map.json", "chat_template.json"});
    const std::string name = toUtf8(path.filename());
    return name.starts_with("sha256-") ||  // a layer in Ollama's store
           std::ranges::any_of(endings, [&name](std::string_view ending) { return name.ends_with(ending); });
}

// A GGUF file may have further parts beside it.
std::vector<fs::path> modelFilesAt(const fs::path& place) {
    std::vector<fs::path> files{place};
    const fs::path folder = fileSizeOf(place) ? absolutePath(place).parent_path() : place;
    for (const fs::path& listed : {folder, folder / "additional_chat_templates"}) {
        std::ranges::copy_if(pathsIn(listed), std::back_inserter(files), isModelFileName);
    }
    return files;
}

[[noreturn]] void refuseOutput(const OptionFile& output, const std::string& what) {
    throw Error("{} {} would overwrite {}. Give it another file.", output.option, toUtf8(output.path), what);
}

}  // namespace

void requireOutputsSpareInputs(const Arguments& arguments) {
    std::vector<OptionFile> others = inputsOf(arguments);
    for (const OptionFile& output : outputsOf(arguments)) {
        for (const OptionFile& other : others) {
            if (isSameRegularFile(output.path, other.path) || isSameNewFile(output.path, other.path)) {
                refuseOutput(output, fmt::format("the file of {}", other.option));
            }
        }
        others.push_back(output);
    }
}

void requireOutputsSpareModel(const Arguments& arguments, const ProgressCallback& onProgress,
                              const std::stop_token& stop) {
    std::vector<OptionFile> outputs = outputsOf(arguments);
    std::erase_if(outputs, [](const OptionFile& output) { return !fileSizeOf(output.path); });
    if (outputs.empty()) {
        return;
    }
    const ModelPlaces places =
        locateModelPlaces(arguments.model, arguments.engine.adapter, ModelFiles::All, onProgress, stop);
    for (const fs::path& place : {places.base, places.adapter, places.ollama ? places.ollama->manifest : fs::path()}) {
        for (const fs::path& file : place.empty() ? std::vector<fs::path>() : modelFilesAt(place)) {
            for (const OptionFile& output : outputs) {
                if (isSameRegularFile(output.path, file)) {
                    refuseOutput(output, fmt::format("the model's file {}", toUtf8(file)));
                }
            }
        }
    }
}

}  // namespace kvscope
