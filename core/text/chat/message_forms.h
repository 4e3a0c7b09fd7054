// The forms in which a template may expect the same conversation.
#pragma once

#include "protocol/message.h"
#include "support/json.h"

#include <optional>
#include <span>
#include <string>

namespace kvscope {

enum class SystemForm {
    AsGiven,
    OneAtStart,   // leading system messages are joined, and each later one is merged into a user turn
    InUserTurns,  // every system message is merged into a user turn
};

enum class NoContentForm { AsGiven, Empty, Null };  // the content of a tool call that has no text

struct MessageForm {
    SystemForm system = SystemForm::AsGiven;
    bool separatesCalls = false;  // an assistant's text and its tool calls become two messages
    NoContentForm noContent = NoContentForm::AsGiven;
    bool swapsArguments = false;        // a call's arguments become JSON text if they are an object, and the reverse
    bool wrapsBrokenArguments = false;  // text that is no JSON object is put into one
    bool parsesResults = false;         // a tool result that was given as JSON is passed as a value, not as text
};

// Returns the forms that make a difference to these messages, least changed first, with `system` varied last.
std::vector<MessageForm> formsOf(std::span<const Message> messages);

std::vector<Message> inForm(std::span<const Message> messages, const MessageForm& form);

// Returns the `tools` among the variables with an empty description for each that has none, if there is such a tool.
std::optional<std::string> toolsWithDescriptions(const TemplateVariables& variables);

// Parses Message::otherFields. Throws an Error if it is not a JSON object.
OrderedJson otherFieldsOf(const Message& message);

// The object with a tool call's `name` and `arguments`: its `function`, or the call itself.
OrderedJson& functionOf(OrderedJson& call);

// A call's arguments as an object, whether they are one or its JSON text. Null for anything else.
OrderedJson argumentsAsObject(const OrderedJson& arguments);

}  // namespace kvscope
