#include "support/json.h"

#include "error.h"
#include "files.h"
#include "support/json_nesting.h"

#include <nlohmann/json.hpp>

#include <vector>

namespace kvscope {
namespace {

constexpr std::size_t maxValues = 5'000'000;  // two or three bytes of text can become a hundred in memory
constexpr std::size_t maxOrderedKeys = 1000;  // each key is compared with all before it

// The parser is iterative, but copying, comparing and printing a value recurse: hence the limit on depth.
void requireWithinLimits(std::string_view text, std::string_view source, std::size_t maxKeys) {
    std::vector<std::size_t> keysByLevel;
    std::size_t values = 0;
    JsonNesting nesting;
    for (const char character : text) {
        if (!nesting.pass(character)) {
            continue;
        }
        if (character == '[' || character == '{') {
            ++values;
            keysByLevel.push_back(0);
            if (std::ssize(keysByLevel) > maxJsonDepth) {
                throw Error("{} nests more than {} levels deep, which no real file of its kind does.", source,
                            maxJsonDepth);
            }
        } else if (keysByLevel.empty()) {
            continue;
        } else if (character == ']' || character == '}') {
            keysByLevel.pop_back();
        } else if (character == ':' && ++keysByLevel.back() > maxKeys) {
            throw Error("{} has an object with more than {} keys. Check that it is the right file.", source, maxKeys);
        } else if (character == ',' && ++values > maxValues) {
            throw Error("{} holds more than {} values. Check that it is the right file.", source, maxValues);
        }
    }
}

template <typename Value>
Value parse(std::string_view text, std::string_view source, std::size_t maxKeys) {
    requireWithinLimits(text, source, maxKeys);
    try {
        return Value::parse(text);
    } catch (const nlohmann::json::exception& error) {
        std::string_view reason = error.what();
        reason.remove_prefix(reason.find("] ") + 2);
        // The library goes on to quote the input, which may be huge or binary.
        throw Error("{} is not valid JSON: {:.200}.", source, reason.substr(0, reason.find("; last read")));
    }
}

}  // namespace

Json parseJson(std::string_view text, std::string_view source) {
    return parse<Json>(text, source, text.size());
}

OrderedJson parseOrderedJson(std::string_view text, std::string_view source) {
    return parse<OrderedJson>(text, source, maxOrderedKeys);
}

Json readJsonFile(const std::filesystem::path& path) {
    return parseJson(readTextFile(regularFile(path), maxJsonFileBytes), toUtf8(path));
}

Json readOptionalJsonObject(const std::filesystem::path& path) {
    if (!isPresent(path)) {
        return Json::object();
    }
    Json value = readJsonFile(path);
    if (!value.is_object()) {
        throw Error("{} must hold a JSON object, but holds a value of type {}.", toUtf8(path), value.type_name());
    }
    return value;
}

}  // namespace kvscope
