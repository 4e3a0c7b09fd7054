// What a model is asked to continue.
#pragma once

#include "protocol/message.h"
#include "protocol/token_id.h"

#include <variant>
#include <vector>

namespace kvscope {

// A conversation, a text to be continued as it is, or token ids.
struct Prompt : std::variant<std::vector<Message>, std::string, std::vector<TokenId>> {
    using variant::variant;

    TemplateVariables variables;  // a conversation's tools and other variables, which override the engine's
};

}  // namespace kvscope
