#include "text/chat/message_probe.h"

#include "text/chat/message_forms.h"
#include "text/chat/message_json.h"
#include "text/thinking_tags.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <charconv>

namespace kvscope {
namespace {

// Tags use only digits and tildes, which no filter changes, and hold the conversation's hash, which no message does.
std::string tagStemFor(std::span<const Message> messages) {
    std::size_t hash = 0;
    for (const Message& message : messages) {
        for (const std::string* text : {&message.role, &message.content, &message.otherFields}) {
            hash = 31 * hash + std::hash<std::string>()(*text);
        }
    }
    return fmt::format("~{}~", hash);
}

OrderedJson objectWithTag(const std::string& tag) {
    return {{"probe", tag}};
}

// Detects the probe's argument object printed as double-encoded JSON, or as a Python dict.
bool endsInGarbledJson(std::string_view beforeTag) {
    return beforeTag.ends_with(R"(\"probe\": \")") || beforeTag.ends_with("{'probe': '");
}

void putTagInCall(OrderedJson& call, const std::string& tag) {
    OrderedJson& function = functionOf(call);
    const OrderedJson& arguments = member(function, "arguments");
    if (!argumentsAsObject(arguments).is_null()) {
        function["arguments"] =
            arguments.is_string() ? OrderedJson(toSpacedJson(objectWithTag(tag))) : objectWithTag(tag);
    } else if (function.is_object()) {
        function[arguments.is_null() ? "name" : "arguments"] = tag;
    } else {
        function = tag;
    }
}

}  // namespace

MessageProbe::MessageProbe(std::span<const Message> messages, bool continuesLast)
    : stem_(tagStemFor(messages)), messages_(messages.begin(), messages.end()) {
    for (std::size_t index = 0; index < messages_.size(); ++index) {
        Message& message = messages_[index];
        const std::string name = fmt::format("message {} (role {:?})", index + 1, message.role.substr(0, 60));
        message.thought.reset();  // its offsets do not fit the tagged text
        OrderedJson fields = otherFieldsOf(message);
        if (member(fields, "content").is_structured()) {
            fields["content"] = objectWithTag(addTag(name));
            message.content = toSpacedJson(fields["content"]);
        } else if (continuesLast && index + 1 == messages_.size()) {
            // A template may cut the text at a closing tag wherever it stands, even if it ends no reasoning.
            for (const ThinkingTags& tags : knownThinkingTags) {
                if (const std::size_t end = message.content.find(tags.closing); end != std::string::npos) {
                    message.content.insert(end, addTag("the reasoning in " + name));
                }
            }
            message.content += addTag(name);
        } else if (!message.content.empty()) {
            // An old answer that was cut off in its reasoning may rightly render as nothing, so a tag replaces it.
            message.content = (message.role == "assistant" ? "" : message.content) + addTag(name);
        }
        if (member(fields, "tool_calls").is_array()) {
            int number = 0;
            for (OrderedJson& call : fields["tool_calls"]) {
                putTagInCall(call, addTag(fmt::format("tool call {} of {}", ++number, name)));
            }
        }
        message.otherFields = fields.empty() ? "" : fields.dump();
    }
}

std::string MessageProbe::addTag(std::string part) {
    parts_.push_back(std::move(part));
    return fmt::format("{}{}~", stem_, parts_.size() - 1);
}

std::vector<std::string> MessageProbe::lossesIn(std::string_view rendered) const {
    std::vector<bool> isFound(parts_.size());
    for (std::size_t start = rendered.find(stem_); start != std::string_view::npos;
         start = rendered.find(stem_, start + 1)) {
        std::size_t number = parts_.size();
        std::from_chars(rendered.data() + start + stem_.size(), rendered.data() + rendered.size(), number);
        if (number < parts_.size() && !endsInGarbledJson(rendered.substr(0, start))) {
            isFound[number] = true;
        }
    }
    std::vector<std::string> losses;
    for (std::size_t number = 0; number < parts_.size(); ++number) {
        if (!isFound[number]) {
            losses.push_back(parts_[number]);
        }
    }
    return losses;
}

}  // namespace kvscope
