#include "text/batch_line.h"

#include "error.h"
#include "support/json_nesting.h"

namespace kvscope {
namespace {

constexpr const char* lineForm = R"(Each line must be one JSON object, such as {"prompt": "Hello"}.)";

OrderedJson objectOn(const TextLine& line) {
    OrderedJson fields;
    try {
        fields = parseOrderedJson(line.text.substr(0, line.text.find_last_not_of("\r\n") + 1), line.name);
    } catch (const Error& error) {
        constexpr std::string_view parsersLine = "line 1, ";  // the parser has seen only this one line
        std::string message = error.what();
        if (const std::size_t found = message.find(parsersLine, line.name.size()); found != std::string::npos) {
            message.erase(found, parsersLine.size());
        }
        throw Error("{} {}", message, lineForm);
    }
    if (!fields.is_object()) {
        throw Error("{} holds a value of type {}. {}", line.name, fields.type_name(), lineForm);
    }
    return fields;
}

// An id must be returned exactly as it was written. The JSON library would round a number of 30 digits, and cannot
// write one, so the ids are copied as text. `object` must be valid JSON.
std::string idMembersOf(std::string_view object) {
    std::string ids;
    std::string current;  // a member of the object, without blanks
    JsonNesting nesting;
    for (const char character : object) {
        const std::int64_t depthBefore = nesting.depth();
        const bool isOutside = nesting.pass(character);
        if (isOutside && (depthBefore == 0 || nesting.depth() == 0 || (depthBefore == 1 && character == ','))) {
            if (current.starts_with(R"("id":)") || current.starts_with(R"("custom_id":)")) {
                ids += ',' + current;
            }
            current.clear();
        } else if (!isOutside || std::string_view(" \t\r\n").find(character) == std::string_view::npos) {
            current += character;
        }
    }
    return ids;
}

}  // namespace

BatchLine parseBatchLine(const TextLine& line) {
    if (line.error) {
        throw Error("{}", *line.error);
    }
    return {objectOn(line), idMembersOf(line.text)};
}

std::string withBatchIds(std::string result, std::string_view ids) {
    result.insert(result.rfind('}'), ids);
    return result;
}

}  // namespace kvscope
