#include "text/chat/message_json.h"

#include "error.h"
#include "support/json.h"
#include "text/chat/message_forms.h"
#include "text/chat/roles.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope {
namespace {

std::string roleFromShareGpt(const std::string& speaker) {
    if (speaker == "human") {
        return "user";
    }
    return speaker == "gpt" ? "assistant" : speaker;
}

std::string textOfPart(const OrderedJson& part, std::string_view where) {
    if (part.is_string()) {
        return part.get<std::string>();
    }
    std::string type = member(part, "type").is_string() ? part["type"].get<std::string>() : "text";
    for (const char* medium : {"image", "image_url", "audio", "input_audio", "video"}) {
        if (type == "text" && !member(part, medium).is_null()) {
            type = medium;
        }
    }
    if (type == "refusal" && member(part, "refusal").is_string()) {
        return part["refusal"].get<std::string>();
    }
    if (type != "text" && type != "input_text" && type != "output_text") {
        throw Error("{} has a part of type '{:.60}', and KVScope reads only text. Remove that part.", where, type);
    }
    if (!member(part, "text").is_string()) {
        throw Error("{} has a part without text. A part looks like {{\"type\": \"text\", \"text\": \"…\"}}.", where);
    }
    return part["text"].get<std::string>();
}

// A tool's result may be any JSON, though OpenAI's clients send a list of parts.
bool isJsonResult(const OrderedJson& content) {
    const auto isPart = [](const OrderedJson& part) {
        const OrderedJson& type = member(part, "type");
        return type == "text" || type == "input_text" || type == "output_text" || type == "image" ||
               type == "image_url" || type == "input_image";
    };
    return content.is_array() ? std::none_of(content.begin(), content.end(), isPart)
                              : !content.is_string() && !content.is_null();
}

// Makes `tool_calls` a non-empty list or removes it, because templates mistake an empty list for a call.
bool tidyToolCalls(OrderedJson& fields, std::string_view where) {
    OrderedJson calls = jsonWithin(member(fields, "tool_calls"), where);
    if (calls.empty() && member(fields, "function_call").is_object()) {
        calls = OrderedJson{{"type", "function"}, {"function", fields["function_call"]}};
        fields.erase("function_call");
    }
    if (calls.empty() || isEmptyString(calls)) {
        fields.erase("tool_calls");
        return false;
    }
    if (!calls.is_structured()) {
        throw Error("{} has tool_calls of type {}; it must be a list of calls.", where, calls.type_name());
    }
    fields["tool_calls"] = calls.is_array() ? calls : OrderedJson::array({calls});
    for (OrderedJson& call : fields["tool_calls"]) {
        if (isEmptyString(member(functionOf(call), "arguments"))) {
            functionOf(call)["arguments"] = "{}";
        }
    }
    return true;
}

Message readMessage(OrderedJson& fields, std::string_view where) {
    const bool isShareGpt = !fields.contains("role") && fields.contains("from");
    const char* roleKey = isShareGpt ? "from" : "role";
    const char* contentKey = isShareGpt && !fields.contains("content") ? "value" : "content";
    const OrderedJson& role = member(fields, roleKey);
    if (!role.is_string() || role.get_ref<const std::string&>().empty()) {
        throw Error("{} has no role. A message looks like {{\"role\": \"user\", \"content\": \"…\"}}.", where);
    }
    Message message{isShareGpt ? roleFromShareGpt(role.get<std::string>()) : role.get<std::string>()};
    for (const char* medium : {"images", "audio"}) {
        if (!member(fields, medium).empty()) {
            throw Error("{} has '{}', and KVScope reads only text. Remove that field.", where, medium);
        }
    }
    const bool callsTools = tidyToolCalls(fields, where);
    if (member(fields, contentKey).is_null() && member(fields, "refusal").is_string()) {
        contentKey = "refusal";
        fields.erase("content");
    }
    if (!fields.contains(contentKey) && !callsTools) {
        throw Error("{} has no '{}'. Put its text there.", where, contentKey);
    }
    const OrderedJson content = member(fields, contentKey);
    const bool isJson = standardRole(message.role) == "tool" && isJsonResult(content);
    message.content = isJson ? toSpacedJson(content) : textOfContent(content, where);

    // Templates tell a tool call without content from one with empty content, and some write a result's JSON
    // themselves.
    fields.erase(roleKey);
    fields.erase(contentKey);
    if ((callsTools && content.is_null()) || (isJson && content.is_structured())) {
        fields["content"] = content;
    }
    message.otherFields = fields.empty() ? "" : fields.dump();
    return message;
}

}  // namespace

std::string textOfContent(const OrderedJson& content, std::string_view where) {
    if (content.is_string()) {
        return content.get<std::string>();
    }
    if (!content.is_array() && !content.is_null()) {
        throw Error("{} has content of type {}; it must be a string, a list of parts or null.", where,
                    content.type_name());
    }
    std::string text;
    for (const OrderedJson& part : content) {
        text += textOfPart(part, where);
    }
    return text;
}

OrderedJson jsonWithin(const OrderedJson& value, std::string_view source) {
    const auto* text = value.get_ptr<const std::string*>();
    return text != nullptr && OrderedJson::accept(*text) ? parseOrderedJson(*text, source) : value;
}

bool isEmptyString(const OrderedJson& value) {
    return value.is_string() && value.get_ref<const std::string&>().empty();
}

std::string toSpacedJson(const OrderedJson& value) {
    std::string line;
    for (const char byte : value.dump(0)) {  // dump(0) breaks the line after commas and brackets, never in a string
        if (byte != '\n') {
            line += byte;
        } else if (line.back() == ',') {
            line += ' ';
        }
    }
    return line;
}

std::vector<Message> readMessages(OrderedJson& list, std::string_view source) {
    if (list.empty()) {
        throw Error("{} holds no messages. Add at least one.", source);
    }
    std::vector<Message> messages;
    for (OrderedJson& fields : list) {
        messages.push_back(readMessage(fields, fmt::format("{}: message {}", source, messages.size() + 1)));
    }
    return messages;
}

}  // namespace kvscope
