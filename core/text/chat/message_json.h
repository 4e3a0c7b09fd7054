// Reads chat messages that are part of a larger JSON document.
#pragma once

#include "protocol/message.h"
#include "support/json.h"

namespace kvscope {

// Takes the messages out of a JSON array. Throws an Error that names `source` and the message at fault.
std::vector<Message> readMessages(OrderedJson& list, std::string_view source);

// The text of a string, of a list of text parts, or of null. Throws an Error that names `where`.
std::string textOfContent(const OrderedJson& content, std::string_view where);

// Clients and tables often store JSON in strings. This parses such a string, and returns any other value unchanged.
OrderedJson jsonWithin(const OrderedJson& value, std::string_view source);

// The JSON library's `empty` returns false for every string, even "".
bool isEmptyString(const OrderedJson& value);

// Writes JSON on one line, with a space after each comma and colon, as templates do.
std::string toSpacedJson(const OrderedJson& value);

}  // namespace kvscope
