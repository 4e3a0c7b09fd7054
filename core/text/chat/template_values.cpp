#include "text/chat/template_values.h"

#include "error.h"
#include "support/json.h"
#include "text/chat/call_spelling.h"
#include "text/chat/message_forms.h"
#include "utf8.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope {
namespace {

using jinja::Entries;
using jinja::Text;
using jinja::Value;

Value fromJson(const OrderedJson& json, bool fromMessage) {
    if (json.is_object()) {
        Entries entries;
        for (const auto& entry : json.items()) {
            entries.push_back({Text(entry.key(), fromMessage), fromJson(entry.value(), fromMessage)});
        }
        return Value::dict(std::move(entries));
    }
    if (json.is_array()) {
        jinja::Items items;
        for (const OrderedJson& item : json) {
            items.push_back(fromJson(item, fromMessage));
        }
        return Value::list(std::move(items));
    }
    if (json.is_string()) {
        return Text(json.get_ref<const std::string&>(), fromMessage);
    }
    if (json.is_number_float() || (json.is_number_unsigned() && json.get<std::uint64_t>() > INT64_MAX)) {
        return Value::real(json.get<double>());
    }
    if (json.is_number()) {
        return Value::integer(json.get<std::int64_t>());
    }
    return json.is_boolean() ? Value::boolean(json.get<bool>()) : Value();
}

// Templates build special tokens such as <|user|> from the role, so a plain word counts as theirs.
Text wordOrMessageText(std::string_view text) {
    const bool isPlain = std::all_of(text.begin(), text.end(), [](char byte) {
        return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || (byte >= '0' && byte <= '9') ||
               byte == '_';
    });
    return Text(text, !isPlain);
}

// Transformers offers a message's reasoning under both names that templates look for.
void aliasReasoning(Entries& fields) {
    const auto find = [&](std::string_view name) {
        return std::find_if(fields.begin(), fields.end(),
                            [&](const jinja::Entry& field) { return field.key.view() == name; });
    };
    for (const std::string_view name : {"reasoning_content", "thinking", "reasoning"}) {
        if (find(name) == fields.end()) {
            continue;
        }
        const Value reasoning = find(name)->value;
        for (const std::string_view alias : {"thinking", "reasoning_content"}) {
            if (find(alias) == fields.end()) {
                fields.push_back({Text(alias), reasoning});
            }
        }
        const auto thinking = find("thinking");
        std::rotate(fields.begin(), thinking, thinking + 1);
        return;
    }
}

// The model wrote the tags round its reasoning as special tokens, and must see them as such again.
Text contentOf(const Message& message) {
    const std::string_view content = message.content;
    if (!message.thought) {
        return Text(content, true);
    }
    const Thought& thought = *message.thought;
    Text text(content.substr(0, thought.begin));
    text.append(content.substr(thought.begin, thought.end - thought.begin), true);
    text.append(content.substr(thought.end, thought.reply - thought.end));
    text.append(content.substr(thought.reply), true);
    return text;
}

Value messageValue(const Message& message, const std::string& label, bool keepsNullContent, const CallRules* spelling) {
    requireUtf8(message.role, "The role of " + label);
    requireUtf8(message.content, "The text of " + label);
    const OrderedJson others = otherFieldsOf(message);
    try {
        // Transformers drops every field that is null, `content` included.
        Entries fields{{Text("role"), wordOrMessageText(message.role)}};
        if (spelling != nullptr && member(others, "tool_calls").is_array()) {
            Text content = contentOf(message);
            appendCalls(content, others["tool_calls"], *spelling);
            fields.push_back({Text("content"), std::move(content)});
        } else if (!message.content.empty() || !others.contains("content")) {
            fields.push_back({Text("content"), contentOf(message)});
        } else if (keepsNullContent || !others["content"].is_null()) {
            fields.push_back({Text("content"), fromJson(others["content"], true)});
        }
        for (const auto& field : others.items()) {
            if (field.key() != "role" && field.key() != "content" && !field.value().is_null()) {
                fields.push_back({wordOrMessageText(field.key()), fromJson(field.value(), true)});
            }
        }
        aliasReasoning(fields);
        return Value::dict(std::move(fields));
    } catch (const Error& error) {
        throw Error("Shorten {}, which is too large for a chat template: {}.", label, error.what());
    }
}

}  // namespace

Value messagesValue(std::span<const Message> messages, bool keepsNullContent, const CallRules* spelling) {
    jinja::Items items;
    for (const Message& message : messages) {
        items.push_back(messageValue(message, fmt::format("message {}", items.size() + 1), keepsNullContent, spelling));
    }
    return Value::list(std::move(items));
}

Value variableValue(std::string_view name, std::string_view text, bool marksText) {
    const std::string label = fmt::format("The template variable {:.60}", name);
    requireUtf8(text, label);
    if (text == "True" || text == "TRUE" || text == "False" || text == "FALSE") {
        return Value::boolean(text.front() == 'T');
    }
    if (text == "None") {
        return {};
    }
    const OrderedJson json = OrderedJson::accept(text) ? parseOrderedJson(text, label) : OrderedJson(text);
    const bool isText = marksText && !name.ends_with("_token");
    return isText && json.is_string() ? wordOrMessageText(json.get_ref<const std::string&>()) : fromJson(json, isText);
}

}  // namespace kvscope
