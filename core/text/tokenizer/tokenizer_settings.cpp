#include "text/tokenizer/tokenizer_settings.h"

#include "error.h"
#include "files.h"
#include "plain_text.h"
#include "text/tokenizer/vocabulary.h"

#include <nlohmann/json.hpp>

namespace kvscope {
namespace {

// A token is named by its text, or by an object with `content`. Empty for anything else, such as null.
std::string contentOf(const Json& value) {
    const Json& content = value.is_object() ? value.at("content") : value;
    return content.is_string() ? content.get<std::string>() : "";
}

TokenId parseId(const std::string& digits) {
    const TokenId id = numberIn<TokenId>(digits).value_or(-1);
    if (id < 0 || id > maxTokenId) {
        throw Error("\"{:.40}\" is no token id from 0 to {}", digits, maxTokenId);
    }
    return id;
}

void readTokenNames(const Json& file, TokenizerSettings& settings) {
    const auto addName = [&settings](const Json& value) {
        if (const std::string name = contentOf(value); !name.empty()) {
            settings.specialTokens.insert(name);
            settings.namedTokens.push_back(name);
        }
    };
    for (const char* key :
         {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
        addName(file.value(key, Json()));
    }
    for (const auto& [key, value] : file.items()) {
        if (key.ends_with("_token")) {
            addName(value);
        }
    }
    for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
        for (const Json& entry : file.value(key, Json())) {
            addName(entry);
        }
    }
    if (settings.beginToken.empty()) {
        settings.beginToken = contentOf(file.value("bos_token", Json()));
    }
    if (settings.endToken.empty()) {
        settings.endToken = contentOf(file.value("eos_token", Json()));
    }
    if (settings.padToken.empty()) {
        settings.padToken = contentOf(file.value("pad_token", Json()));
    }
}

std::optional<bool> readFlag(const Json& config, const char* key) {
    const auto value = config.find(key);
    if (value == config.end() || value->is_null()) {
        return std::nullopt;
    }
    if (!value->is_boolean()) {
        throw Error("\"{}\" must be true or false", key);
    }
    return value->get<bool>();
}

void readConfig(const Json& config, TokenizerSettings& settings) {
    readTokenNames(config, settings);
    if (const Json name = config.value("tokenizer_class", Json()); name.is_string()) {
        settings.className = name.get<std::string>();
    }
    settings.addBeginToken = readFlag(config, "add_bos_token");
    settings.addPrefixSpace = readFlag(config, "add_prefix_space");
    settings.legacy = readFlag(config, "legacy").value_or(true);
    if (!config.contains("added_tokens_decoder")) {
        return;
    }
    for (const auto& [id, entry] : config["added_tokens_decoder"].items()) {
        AddedToken& token = settings.addedTokens.emplace_back(readAddedToken(entry));
        token.id = parseId(id);
        if (token.special) {
            settings.specialTokens.insert(token.content);
        }
    }
}

// added_tokens.json is older and may be stale, so tokenizer_config.json wins if both list a token or an id.
void readAddedTokenIds(const Json& file, TokenizerSettings& settings) {
    std::set<std::string> listedContents;
    TokenSet listedIds;
    for (const AddedToken& token : settings.addedTokens) {
        listedContents.insert(token.content);
        listedIds.add(token.id);
    }
    for (const auto& [content, value] : file.items()) {
        if (const TokenId id = parseId(value.dump()); !listedIds.contains(id) && !listedContents.contains(content)) {
            settings.addedTokens.push_back(
                {.id = id, .content = content, .normalized = !settings.specialTokens.contains(content)});
        }
    }
}

void readInto(TokenizerSettings& settings, const std::filesystem::path& path,
              void (*read)(const Json&, TokenizerSettings&)) {
    const Json file = readOptionalJsonObject(path);
    try {
        read(file, settings);
    } catch (const Json::exception& error) {
        throw Error("{} is malformed: {}. Download it again.", toUtf8(path), describeJsonError(error));
    } catch (const Error& error) {
        throw Error("{} is malformed: {}. Download it again.", toUtf8(path), error.what());
    }
}

}  // namespace

TokenizerSettings readTokenizerSettings(const std::filesystem::path& modelFolder) {
    TokenizerSettings settings;
    readInto(settings, modelFolder / "tokenizer_config.json", readConfig);
    readInto(settings, modelFolder / "special_tokens_map.json", readTokenNames);
    readInto(settings, modelFolder / "added_tokens.json", readAddedTokenIds);
    return settings;
}

AddedToken readAddedToken(const Json& entry) {
    const bool special = entry.value("special", false);
    return {.content = entry.at("content").get<std::string>(),
            .special = special,
            .normalized = entry.value("normalized", !special),
            .singleWord = entry.value("single_word", false),
            .stripLeft = entry.value("lstrip", false),
            .stripRight = entry.value("rstrip", false)};
}

std::string describeJsonError(const std::exception& error) {
    const std::string message = error.what();  // "[json.exception.type_error.302] type must be…"
    return message.substr(message.find("] ") + 2);
}

}  // namespace kvscope
