// Turns a prompt and its options into a request in one kind of server's own keys, or refuses an option by name.
#pragma once

#include "protocol/options.h"
#include "protocol/prompt.h"
#include "support/json.h"

namespace kvscope {

// Servers ignore the keys that they do not know, so one of an unknown kind is sent only OpenAI's.
enum class ServerKind { Other, Vllm, Sglang, LlamaCpp, Kvscope };

// "vLLM"
std::string_view nameOf(ServerKind kind);

struct RemoteEngine {
    ServerKind kind = ServerKind::Other;
    std::string model;      // the server's id for it; empty if neither the server nor the user tells
    int contextTokens = 0;  // 0 if the server does not tell
    TemplateVariables variables;
};

// The keys that decide the prompt: the model, and a text, ids, or messages with their tools and variables.
OrderedJson remotePromptBody(const RemoteEngine& engine, const Prompt& prompt);

OrderedJson remoteConstraintKeys(const RemoteEngine& engine, const Constraint& constraint, bool isChat);

// The whole body of a streamed completion or chat completion.
OrderedJson remoteAnswerBody(const RemoteEngine& engine, const Prompt& prompt, const AnswerOptions& options);

inline bool isConversation(const Prompt& prompt) {
    return std::holds_alternative<std::vector<Message>>(prompt);
}

}  // namespace kvscope
