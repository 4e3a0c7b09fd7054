// Reads a request that is written as JSON: a --messages file, a line of a batch, or the body of an HTTP request.
#pragma once

#include "protocol/options.h"
#include "protocol/prompt.h"
#include "support/json.h"

namespace kvscope {

class RequestFields;

struct PromptDefaults {
    std::optional<std::string> systemPrompt;  // for a conversation that has none
    bool raw = false;                         // a text is continued as it is, and is not a user's turn
};

struct RequestBody {
    Prompt prompt;
    AnswerOptions options;           // only those that the request sets
    std::vector<std::string> notes;  // for the user, one for each key that is ignored and might be a mistake
};

// `body` is an object, or a list of messages. Each key is used, or refused if it would change the answer, or else
// ignored. Throws an Error that starts with `source` and names the key.
RequestBody readRequestBody(OrderedJson body, const std::string& source, const PromptDefaults& defaults = {});
RequestBody readRequestFile(const std::filesystem::path& path, const PromptDefaults& defaults = {});

// The same for the keys that remain, once the caller has taken those that it reads itself.
RequestBody takeRequestBody(RequestFields& fields, const PromptDefaults& defaults);

// Turns a text into a user message unless `defaults.raw` is set, and gives a conversation the default system prompt.
Prompt withDefaults(Prompt prompt, const PromptDefaults& defaults);

// Returns `base`, overridden by every option that `preferred` sets. The stop strings and biases of both are kept.
AnswerOptions overridden(AnswerOptions base, const AnswerOptions& preferred);

}  // namespace kvscope
