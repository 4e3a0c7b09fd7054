// Finds a model's chat template and special tokens in its GGUF file, or in its folder with Transformers' precedence.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace kvscope {

struct TemplateSource {
    std::string text;
    std::string origin;  // the file's name, without its folder, since messages also reach the server's clients
    std::string error;   // why it cannot be read, or empty
};

struct TemplateSources {
    std::optional<TemplateSource> plain;
    std::optional<TemplateSource> forTools;            // the one named "tool_use", if there is such a one
    std::map<std::string, std::string> specialTokens;  // "bos_token" -> "<s>"
};

// `file`, unless empty, replaces the model's templates.
TemplateSources findTemplateSources(const std::filesystem::path& place, const std::filesystem::path& file);

}  // namespace kvscope
