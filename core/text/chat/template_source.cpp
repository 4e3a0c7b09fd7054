#include "text/chat/template_source.h"

#include "error.h"
#include "files.h"
#include "gguf/gguf_file.h"
#include "gguf/gguf_tokens.h"
#include "support/json.h"
#include "text/jinja/bounds.h"
#include "utf8.h"

#include <nlohmann/json.hpp>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

// Returns true for a dangling link too, so that the link is reported rather than ignored.
bool hasEntry(const fs::path& path) {
    std::error_code ignored;
    return fs::exists(fs::symlink_status(path, ignored));
}

TemplateSource readJinjaFile(const fs::path& path) {
    return {readTextFile(path, jinja::maxSourceBytes), toUtf8(path.filename())};
}

Json templatesByName(const Json& field, const fs::path& path) {
    if (!field.is_array()) {
        return field.is_object() ? field : Json{{"default", field}};
    }
    Json named = Json::object();
    for (const Json& entry : field) {
        if (!member(entry, "name").is_string()) {
            throw Error("{}: each entry of the chat_template list needs a name and a template.", toUtf8(path));
        }
        named[entry["name"].get<std::string>()] = member(entry, "template");
    }
    return named;
}

[[noreturn]] void refuseWithoutDefault(const std::string& file) {
    throw Error("{} has named chat templates, but none named 'default'. Save the one you want to a file and give it "
                "with --chat-template.",
                file);
}

TemplateSource chooseFromJson(const Json& config, const fs::path& path, bool hasTools) {
    const Json& field = member(config, "chat_template");
    const Json named = templatesByName(field, path);
    const char* name = hasTools && named.contains("tool_use") ? "tool_use" : "default";
    if (!named.contains(name)) {
        refuseWithoutDefault(toUtf8(path));
    }
    if (!named[name].is_string()) {
        throw Error("{}: chat_template must hold the text of a template, but is {}.", toUtf8(path),
                    field.is_null() ? "missing" : named[name].type_name());
    }
    return {named[name].get<std::string>(), fmt::format("{} (chat_template{}{})", toUtf8(path.filename()),
                                                        field.is_string() ? "" : " ", field.is_string() ? "" : name)};
}

std::optional<TemplateSource> findInFolder(const fs::path& folder, const Json& config, bool hasTools) {
    const fs::path additional = folder / "additional_chat_templates";
    if (hasTools && hasEntry(additional / "tool_use.jinja")) {
        return readJinjaFile(regularFile(additional / "tool_use.jinja"));
    }
    for (const fs::path& path : {additional / "default.jinja", folder / "chat_template.jinja"}) {
        if (hasEntry(path)) {
            return readJinjaFile(regularFile(path));
        }
    }
    if (!member(config, "chat_template").is_null()) {
        return chooseFromJson(config, folder / "tokenizer_config.json", hasTools);
    }
    if (const fs::path path = folder / "chat_template.json"; hasEntry(path)) {
        return chooseFromJson(readJsonFile(path), path, hasTools);
    }
    return std::nullopt;
}

void addSpecialTokens(std::map<std::string, std::string>& tokens, const Json& config) {
    const auto add = [&](const std::string& name, const Json& token) {
        if (const Json& text = token.is_object() ? member(token, "content") : token; text.is_string()) {
            tokens[name] = text.get<std::string>();
        }
    };
    for (const auto& entry : config.items()) {
        if (entry.key().ends_with("_token")) {
            add(entry.key(), entry.value());
        }
    }
    for (const char* group : {"model_specific_special_tokens", "extra_special_tokens"}) {
        if (const Json& named = member(config, group); named.is_object()) {
            for (const auto& entry : named.items()) {
                add(entry.key(), entry.value());
            }
        }
    }
}

std::map<std::string, std::string> readSpecialTokens(const fs::path& folder, const Json& config) {
    const Json map = readOptionalJsonObject(folder / "special_tokens_map.json");
    // The map wins only over a config from before added_tokens_decoder. Otherwise it fills the gaps, which
    // Transformers fills from the defaults of the tokenizer's class.
    const bool mapWins = !config.contains("added_tokens_decoder");
    std::map<std::string, std::string> tokens;
    addSpecialTokens(tokens, mapWins ? config : map);
    addSpecialTokens(tokens, mapWins ? map : config);
    std::erase_if(tokens, [&](const auto& token) {
        return !mapWins && config.contains(token.first) && config[token.first].is_null();
    });
    return tokens;
}

std::optional<TemplateSource> findInGguf(const GgufHeader& header, bool hasTools) {
    const std::string defaultKey = "tokenizer.chat_template";
    const std::string toolsKey = defaultKey + ".tool_use";
    const std::string& key = hasTools && header.contains(toolsKey) ? toolsKey : defaultKey;
    if (!header.contains(key)) {
        if (header.keysStartingWith(defaultKey + ".").empty()) {
            return std::nullopt;
        }
        refuseWithoutDefault(header.source());
    }
    if (header.text(key).size() > jinja::maxSourceBytes || findInvalidUtf8(header.text(key))) {
        header.refuse(key, fmt::format("a template of at most {} bytes of UTF-8", jinja::maxSourceBytes));
    }
    return TemplateSource{std::string(header.text(key)),
                          fmt::format("{} ({})", toUtf8(pathFromUtf8(header.source()).filename()), key)};
}

std::map<std::string, std::string> readSpecialTokens(const GgufHeader& header) {
    const std::vector<std::string_view> spellings = header.texts(ggufTokensKey, maxGgufTokens);
    std::map<std::string, std::string> tokens;
    for (const auto& [role, name] : {std::pair{"bos", "bos_token"},
                                     {"eos", "eos_token"},
                                     {"unknown", "unk_token"},
                                     {"padding", "pad_token"},
                                     {"seperator", "sep_token"},  // as GGUF spells it
                                     {"mask", "mask_token"}}) {
        const auto id = ggufTokenWithRole(header, role);
        if (id && *id < std::ssize(spellings) && !findInvalidUtf8(spellings[*id])) {
            tokens[name] = spellings[*id];
        }
    }
    return tokens;
}

// `find` is called with a flag that says whether there are tools.
template <typename Find>
TemplateSources findBothTemplates(const Find& find) {
    const auto attempt = [&find](bool hasTools) -> std::optional<TemplateSource> {
        try {
            return find(hasTools);
        } catch (const Error& error) {
            return TemplateSource{.error = error.what()};
        }
    };
    TemplateSources sources{attempt(false), attempt(true)};
    if (sources.plain && sources.plain->origin == sources.forTools->origin &&
        sources.plain->error == sources.forTools->error) {
        sources.forTools.reset();
    }
    return sources;
}

}  // namespace

TemplateSources findTemplateSources(const fs::path& place, const fs::path& file) {
    const auto gguf = isRegularFile(place) ? openFirstGgufPart(place) : nullptr;
    const Json config = gguf ? Json() : readOptionalJsonObject(place / "tokenizer_config.json");
    TemplateSources sources;
    if (file.empty()) {
        sources = findBothTemplates([&](bool hasTools) {
            return gguf ? findInGguf(gguf->header, hasTools) : findInFolder(place, config, hasTools);
        });
    } else if (file.extension() == ".json" || file.extension() == ".JSON") {
        const Json given = readJsonFile(file);
        sources = findBothTemplates([&](bool hasTools) { return chooseFromJson(given, file, hasTools); });
    } else {
        sources.plain = readJinjaFile(file);  // only the user's own --chat-template may be a pipe
    }
    if (!file.empty() && sources.plain->text.empty() && sources.plain->error.empty()) {
        throw Error("{} is empty. Give --chat-template a file that holds a Jinja template.", toUtf8(file));
    }
    if (sources.plain || sources.forTools) {
        sources.specialTokens = gguf ? readSpecialTokens(gguf->header) : readSpecialTokens(place, config);
    }
    return sources;
}

}  // namespace kvscope
