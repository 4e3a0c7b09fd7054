#include "server/wire/translated_turns.h"

#include "server/wire/wire_request.h"

namespace kvscope {
namespace {

void appendToMember(OrderedJson& message, const char* key, const std::string& text, bool isNewParagraph) {
    if (!member(message, key).is_string()) {
        message[key] = "";
    }
    auto& whole = message[key].get_ref<std::string&>();
    whole.append(isNewParagraph && !whole.empty() && !text.empty() ? "\n\n" : "").append(text);
}

}  // namespace

void TranslatedTurns::startMessage(const std::string& role) {
    messages_.push_back({{"role", role}, {"content", ""}});
}

OrderedJson& TranslatedTurns::lastMessageOf(const std::string& role) {
    if (messages_.empty() || messages_.back()["role"] != role) {
        startMessage(role);
    }
    return messages_.back();
}

void TranslatedTurns::addText(const std::string& role, const std::string& text, bool isNewParagraph) {
    if (OrderedJson& message = lastMessageOf(role); !text.empty()) {
        appendToMember(message, "content", text, isNewParagraph);
    }
}

void TranslatedTurns::addReasoning(const std::string& text) {
    if (!text.empty()) {
        appendToMember(lastMessageOf("assistant"), "reasoning_content", text, true);
    }
}

void TranslatedTurns::addCall(const std::string& id, const std::string& name, const std::string& arguments) {
    OrderedJson& message = lastMessageOf("assistant");
    if (message["content"].is_string() && message["content"].get_ref<std::string&>().empty()) {
        message["content"] = nullptr;
    }
    message["tool_calls"].push_back(
        {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}});
}

void TranslatedTurns::addResult(const std::string& callId, const std::string& text) {
    messages_.push_back({{"role", "tool"}, {"tool_call_id", callId}, {"content", text}});
}

OrderedJson functionToolJson(const std::string& name, const RequestField& description, RequestField parameters) {
    OrderedJson function{{"name", name}};
    if (!description.value.is_null()) {
        function["description"] = description.text();
    }
    if (!parameters.value.is_null()) {
        parameters.require(parameters.value.is_object(), "a JSON Schema object");
        function["parameters"] = std::move(parameters.value);
    }
    return {{"type", "function"}, {"function", std::move(function)}};
}

std::string textOfParts(RequestField content) {
    if (!content.value.is_array()) {
        return content.value.is_null() ? "" : content.text();
    }
    std::string text;
    for (RequestField& part : content.takeEntries(mostWireMessages)) {
        const RequestField type = part.takeMember("type");
        const std::string name = type.text();
        type.require(name == "text" || name == "input_text" || name == "output_text" || name == "reasoning_text" ||
                         name == "summary_text" || name == "refusal",
                     "a type of text, since KVScope reads no images, audio or files");
        text += part.takeMember(name == "refusal" ? "refusal" : "text").text();
    }
    return text;
}

}  // namespace kvscope
