#include "grammar/wrappers.h"

#include "grammar/json_pointer.h"

#include <nlohmann/json.hpp>

#include <set>

namespace kvscope::grammar {
namespace {

using WrapperWords = std::set<std::string_view>;

// A wrapper has at most one key that holds something, and otherwise only labels. So no valid schema that constrains
// anything is ever taken for one.
struct Wrapper {
    std::optional<std::string> contentKey;
};

std::optional<Wrapper> asWrapper(const OrderedJson& value) {
    static const WrapperWords contentKeys{"format",     "function",        "input_schema", "json_schema",
                                          "parameters", "response_format", "schema"};
    static const WrapperWords labels{"description", "name", "strict", "title"};
    static const WrapperWords types{"function", "json_object", "json_schema"};
    if (!value.is_object()) {
        return std::nullopt;
    }
    Wrapper wrapper;
    for (const auto& item : value.items()) {
        const OrderedJson& content = item.value();
        const bool isLabel = item.key() == "type" ? content.is_string() && types.contains(content.get<std::string>())
                                                  : labels.contains(item.key());
        if (!wrapper.contentKey && contentKeys.contains(item.key()) && (content.is_object() || content.is_boolean())) {
            wrapper.contentKey = item.key();
        } else if (!isLabel) {
            return std::nullopt;
        }
    }
    return wrapper;
}

}  // namespace

Unwrapped unwrapSchema(const OrderedJson& document) {
    static const OrderedJson anyObject{{"type", "object"}};
    Unwrapped found{&document};
    while (const std::optional<Wrapper> wrapper = asWrapper(*found.schema)) {
        if (!wrapper->contentKey) {
            found.schema = member(*found.schema, "type") == "json_object" ? &anyObject : found.schema;
            break;
        }
        found = {&(*found.schema)[*wrapper->contentKey], childPointer(found.pointer, *wrapper->contentKey)};
    }
    return found;
}

}  // namespace kvscope::grammar
