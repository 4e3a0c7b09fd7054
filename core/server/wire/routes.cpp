#include "server/wire/wire_routes.h"

#include <array>

namespace kvscope {

std::span<const Route> routes() {
    static constexpr auto all = std::to_array<Route>({
        {"POST", "/v1/chat/completions", Dialect::OpenAi, openChatCompletion},
        {"POST", "/v1/completions", Dialect::OpenAi, openTextCompletion},
        {"POST", "/v1/responses", Dialect::OpenAi, openResponse},
        {"GET", "/v1/models", Dialect::OpenAi, openModelList},
        {"GET", "/v1/models/", Dialect::OpenAi, openModelEntry},
        {"POST", "/v1/messages", Dialect::Anthropic, openAnthropicMessage},
        {"POST", "/v1/messages/count_tokens", Dialect::Anthropic, openTokenCount},
        {"POST", "/tokenize", Dialect::OpenAi, openTokenize},
        {"POST", "/detokenize", Dialect::OpenAi, openDetokenize},
        {"POST", "/apply-template", Dialect::OpenAi, openApplyTemplate},
    });
    return all;
}

}  // namespace kvscope
