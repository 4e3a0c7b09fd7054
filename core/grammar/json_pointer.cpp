#include "grammar/json_pointer.h"

#include "grammar/effort.h"
#include "support/json.h"
#include "support/json_nesting.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope::grammar {
namespace {

std::size_t skipSpace(std::string_view json, std::size_t offset) {
    return std::min(json.find_first_not_of(" \t\r\n", offset), json.size());
}

struct Member {
    std::size_t start = 0;
    std::size_t value = 0;
};

// The library does not record where a value was in the text. If two members have one name, the last one counts, as it
// does for the parser.
std::optional<Member> findMember(std::string_view json, std::size_t container, const std::string& key) {
    std::optional<Member> found;
    JsonNesting nesting;
    std::size_t start = 0;
    int index = 0;
    for (std::size_t offset = container; offset == container || nesting.depth() > 0; ++offset) {
        if (!nesting.pass(json[offset]) || nesting.depth() != 1) {
            continue;
        }
        if (offset == container || json[offset] == ',') {
            start = skipSpace(json, offset + 1);
            found = json[container] == '[' && std::to_string(index++) == key ? Member{start, start} : found;
        } else if (json[offset] == ':' && Json::parse(json.substr(start, offset - start)) == key) {
            found = Member{start, skipSpace(json, offset + 1)};
        }
    }
    return found;
}

}  // namespace

std::string childPointer(const std::string& pointer, const std::string& key) {
    // The library moves the rest of a key for each character that it escapes, which takes quadratic time.
    constexpr int maxEscapes = 1000;
    if (std::ranges::count(key, '~') + std::ranges::count(key, '/') > maxEscapes) {
        throw Refusal("the key {} has more than {} slashes and tildes. Shorten it.", inQuotes(key), maxEscapes);
    }
    return pointer + (Json::json_pointer() / key).to_string();
}

std::deque<std::string> keysOfPointer(const std::string& pointer) {
    std::deque<std::string> keys;
    for (Json::json_pointer rest(pointer); !rest.empty(); rest.pop_back()) {
        keys.push_front(rest.back());
    }
    return keys;
}

std::string inQuotes(std::string_view text) {
    constexpr std::size_t maxBytes = 200;
    const std::string start = std::string(text.substr(0, maxBytes)) + (text.size() > maxBytes ? "…" : "");
    return Json(start).dump(-1, ' ', false, Json::error_handler_t::ignore);
}

std::string placeName(std::string_view pointer) {
    const std::string text = inQuotes(pointer);
    return pointer.empty() ? "the root" : text.substr(1, text.size() - 2);
}

std::size_t offsetOfPointer(std::string_view json, const std::string& pointer) {
    const std::size_t root = skipSpace(json, json.starts_with("\xEF\xBB\xBF") ? 3 : 0);
    Member place{root, root};
    for (const std::string& key : keysOfPointer(pointer)) {
        const std::optional<Member> member = findMember(json, place.value, key);
        if (!member) {
            break;
        }
        place = *member;
    }
    return place.start;
}

std::optional<std::size_t> offsetOfSyntaxError(std::string_view text) {
    try {
        const Json nothing = Json::parse(text, [](int, Json::parse_event_t, Json&) { return false; });
    } catch (const Json::parse_error& error) {
        return std::min(std::max<std::size_t>(error.byte, 1) - 1, text.size());
    } catch (const Json::exception&) {
        return std::nullopt;  // the parser gives no place for a number that overflows
    }
    return std::nullopt;
}

}  // namespace kvscope::grammar
