#include "support/json.h"

#include "error.h"
#include "files.h"
#include "support/json_nesting.h"

#include <nlohmann/json.hpp>

#include <map>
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

// The library's own builder copies all of an ordered object's members each time that it grows, and compares each key
// with every earlier one, so a few megabytes of nested objects could take minutes. This one makes each object at once.
class OrderedBuilder {
public:
    // NOLINTBEGIN(readability-identifier-naming): the library calls these by name.
    bool null() { return add(nullptr); }
    bool boolean(bool value) { return add(value); }
    bool number_integer(std::int64_t value) { return add(value); }
    bool number_unsigned(std::uint64_t value) { return add(value); }
    bool number_float(double value, const std::string& /*digits*/) { return add(value); }
    bool string(std::string& value) { return add(value); }
    bool binary(OrderedJson::binary_t& /*value*/) { return false; }  // text has none
    bool start_array(std::size_t /*size*/) { return open(); }
    bool start_object(std::size_t /*size*/) { return open(); }
    bool end_array() { return add(close().values); }

    bool key(std::string& name) {
        levels_.back().keys.push_back(name);
        return true;
    }

    // A repeated key keeps its first place and its last value.
    bool end_object() {
        Level level = close();
        OrderedJson object = OrderedJson::object();
        auto& members = object.get_ref<OrderedJson::object_t&>();
        members.reserve(level.keys.size());
        std::map<std::string_view, OrderedJson*> places;
        for (std::size_t index = 0; index < level.keys.size(); ++index) {
            OrderedJson*& place = places[level.keys[index]];
            if (place == nullptr) {
                place = &members.emplace_back(level.keys[index], nullptr).second;
            }
            *place = std::move(level.values[index]);
        }
        return add(std::move(object));
    }

    template <typename Exception>
    bool parse_error(std::size_t /*offset*/, const std::string& /*token*/, const Exception& exception) {
        throw exception;
    }
    // NOLINTEND(readability-identifier-naming)

    OrderedJson take() { return std::move(levels_.front().values.front()); }

private:
    struct Level {
        std::vector<std::string> keys;
        OrderedJson::array_t values;
    };

    bool add(OrderedJson value) {
        levels_.back().values.push_back(std::move(value));
        return true;
    }

    bool open() {
        levels_.emplace_back();
        return true;
    }

    Level close() {
        Level level = std::move(levels_.back());
        levels_.pop_back();
        return level;
    }

    std::vector<Level> levels_ = std::vector<Level>(1);  // the first holds the whole value
};

template <typename Value>
Value parse(std::string_view text, std::string_view source, std::size_t maxKeys) {
    requireWithinLimits(text, source, maxKeys);
    try {
        if constexpr (std::is_same_v<Value, OrderedJson>) {
            OrderedBuilder builder;
            OrderedJson::sax_parse(text, &builder);
            return builder.take();
        } else {
            return Value::parse(text);
        }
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
