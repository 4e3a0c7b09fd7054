// Writes the input of Anthropic's messages and of OpenAI's Responses in the form of chat completions, which is what
// chat templates expect. The same conversation then makes the same prompt on every route.
#pragma once

#include "chat/request_fields.h"

namespace kvscope {

class TranslatedTurns {
public:
    // Starts a message of this role, even after another of the same role.
    void startMessage(const std::string& role);

    // These continue the last message if it has the role, and otherwise start one. With `isNewParagraph`, a blank line
    // sets the text off from any that the message has.
    void addText(const std::string& role, const std::string& text, bool isNewParagraph);
    void addReasoning(const std::string& text);
    void addCall(const std::string& id, const std::string& name, const std::string& arguments);

    void addResult(const std::string& callId, const std::string& text);

    OrderedJson take() { return std::move(messages_); }

private:
    OrderedJson& lastMessageOf(const std::string& role);

    OrderedJson messages_ = OrderedJson::array();
};

// `description` and `parameters` may be null.
OrderedJson functionToolJson(const std::string& name, const RequestField& description, RequestField parameters);

// The text of a string, of null, or of a list of text parts. Throws an Error that names any other part.
std::string textOfParts(RequestField content);

// These replace a format's own keys with those that takeWireRequest reads.
void translateAnthropicInput(RequestFields& fields);

// A function in a namespace gets a name that holds both. Returns the namespace and the own name for each such name.
using NamespacedTools = std::map<std::string, std::pair<std::string, std::string>>;
NamespacedTools translateResponsesInput(RequestFields& fields);

}  // namespace kvscope
