// JSON pointers (RFC 6901), which name the places of a schema in messages and in the editor.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>

namespace kvscope::grammar {

// Throws a Refusal for a key with too many characters to escape.
std::string childPointer(const std::string& pointer, const std::string& key);

// Throws the JSON library's exception for a malformed pointer.
std::deque<std::string> keysOfPointer(const std::string& pointer);

// These format text for error messages: a text's start as a JSON string, and a pointer as /properties/a or "the root".
std::string inQuotes(std::string_view text);
std::string placeName(std::string_view pointer);

// Returns where the key or the item that `pointer` names starts, or else its nearest parent. `json` must be valid.
std::size_t offsetOfPointer(std::string_view json, const std::string& pointer);

// Returns the offset at which the text stops being valid JSON.
std::optional<std::size_t> offsetOfSyntaxError(std::string_view text);

}  // namespace kvscope::grammar
