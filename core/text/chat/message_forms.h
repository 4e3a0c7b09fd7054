// The forms in which a template may expect the same conversation.
#pragma once

#include "protocol/message.h"
#include "support/json.h"

#include <span>

namespace kvscope {

enum class SystemForm {
    AsGiven,
    OneAtStart,   // the opening ones are joined, and each later one joins a user's turn
    InUserTurns,  // each joins a user's turn
};

enum class NoContentForm { AsGiven, Empty, Null };  // of a tool call without text

struct MessageForm {
    SystemForm system = SystemForm::AsGiven;
    bool separatesCalls = false;  // an assistant's text and its tool calls become two messages
    NoContentForm noContent = NoContentForm::AsGiven;
    bool swapsArguments = false;  // a call's arguments become JSON text if they are an object, and the reverse
    bool parsesResults = false;   // a tool's result that was given as JSON is handed over as that, and not as text
};

// Those that make a difference to these messages, from the least changed to the most, with `system` changing last.
std::vector<MessageForm> formsOf(std::span<const Message> messages);

std::vector<Message> inForm(std::span<const Message> messages, const MessageForm& form);

// Message::otherFields as an object. Throws an Error if it is none.
OrderedJson otherFieldsOf(const Message& message);

// The object with a tool call's `name` and `arguments`: its `function`, or the call itself.
OrderedJson& functionOf(OrderedJson& call);

// A call's arguments as an object, whether they are one or its JSON text. Null for anything else.
OrderedJson argumentsAsObject(const OrderedJson& arguments);

}  // namespace kvscope
