#include "remote/remote_request.h"

#include "error.h"
#include "grammar/wrappers.h"
#include "plain_text.h"
#include "protocol/json_values.h"
#include "text/chat/message_forms.h"
#include "utf8.h"

#include <array>
#include <limits>

namespace kvscope {
namespace {

[[noreturn]] void refuseForServer(const RemoteEngine& engine, std::string_view option) {
    throw Error("{} cannot be sent to {}. Leave it out.", option,
                engine.kind == ServerKind::Other ? "this server, of which only OpenAI's keys are known"
                                                 : fmt::format("{}, which has no key for it", nameOf(engine.kind)));
}

void requireKnownServer(const RemoteEngine& engine, std::string_view option) {
    if (engine.kind == ServerKind::Other) {
        refuseForServer(engine, option);
    }
}

// The text is read as TemplateVariables describes.
OrderedJson remoteVariable(const std::string& name, const std::string& text) {
    const std::string label = fmt::format("The template variable {:.60}", name);
    requireUtf8(text, label);
    if (isOneOf(text, {"True", "TRUE", "False", "FALSE"})) {
        return text.front() == 'T';
    }
    if (text == "None") {
        return nullptr;
    }
    return OrderedJson::accept(text) ? parseOrderedJson(text, label) : OrderedJson(text);
}

OrderedJson remoteMessage(const Message& message, bool isContinued) {
    requireUtf8(message.role, "The role of a message");
    requireUtf8(message.content, "The text of a message");
    OrderedJson json{{"role", message.role}, {"content", message.content}};
    json.update(otherFieldsOf(message));
    if (message.thought && !isContinued) {
        json["reasoning_content"] = message.thought->reasoningIn(message.content);
        json["content"] = message.thought->replyIn(message.content);
    } else if (!message.content.empty()) {
        json["content"] = message.content;
    } else if (json["content"].is_structured()) {
        json["content"] = json["content"].dump();
    }
    if (member(json, "tool_calls").is_array()) {
        for (OrderedJson& call : json["tool_calls"]) {
            if (const OrderedJson& arguments = member(member(call, "function"), "arguments"); arguments.is_object()) {
                call["function"]["arguments"] = arguments.dump();
            }
        }
    }
    return json;
}

void addRemoteMessages(OrderedJson& body, const RemoteEngine& engine, const std::vector<Message>& messages) {
    const bool continuesLast = !messages.empty() && messages.back().role == "assistant" &&
                               !otherFieldsOf(messages.back()).contains("tool_calls");
    body["messages"] = jsonListOf(messages, [&](const Message& message) {
        return remoteMessage(message, continuesLast && &message == &messages.back());
    });
    if (continuesLast) {
        requireKnownServer(engine, "A last message of the assistant's, which is to be continued,");
        body["continue_final_message"] = true;
        body["add_generation_prompt"] = false;
    }
}

// The request's own word on how the prompt ends. Where it only repeats what would be done, nothing has to be sent.
void setContinuation(OrderedJson& body, const RemoteEngine& engine, const std::string& key, const OrderedJson& value) {
    if (value == body.value(key, key == "add_generation_prompt")) {
        return;
    }
    if (engine.kind != ServerKind::Vllm && engine.kind != ServerKind::Kvscope) {
        refuseForServer(engine, fmt::format("{} with the value {:.20}", key, value.dump()));
    }
    body[key] = value;
    const bool isContinuation = key == "continue_final_message";
    if (value == true) {
        body[isContinuation ? "add_generation_prompt" : "continue_final_message"] = false;
    }
}

void addRemoteSampling(OrderedJson& body, const RemoteEngine& engine, const SamplingOptions& sampling) {
    const bool isLlamaCpp = engine.kind == ServerKind::LlamaCpp;
    if (sampling.temperature) {
        body["temperature"] = asPrinted(*sampling.temperature);
    }
    if (sampling.topP) {
        body["top_p"] = asPrinted(*sampling.topP);
    }
    if (sampling.topK) {
        requireKnownServer(engine, "--top-k");
        const bool isOffAtZero = isLlamaCpp || engine.kind == ServerKind::Kvscope;
        body["top_k"] = *sampling.topK == 0 && !isOffAtZero ? -1 : *sampling.topK;
    }
    if (sampling.minP) {
        requireKnownServer(engine, "--min-p");
        body["min_p"] = asPrinted(*sampling.minP);
    }
    if (sampling.repeatPenalty) {
        requireKnownServer(engine, "--repeat-penalty");
        body[isLlamaCpp ? "repeat_penalty" : "repetition_penalty"] = asPrinted(*sampling.repeatPenalty);
        if (isLlamaCpp && engine.contextTokens > 0) {
            body["repeat_last_n"] = engine.contextTokens;  // it would look at the last 64 tokens only
        }
    }
    if (sampling.seed) {
        // llama.cpp keeps 32 bits of a seed, and takes the largest to mean a random one.
        const std::uint64_t largest = isLlamaCpp ? 0xFFFFFFFEU : std::numeric_limits<std::int64_t>::max();
        if (*sampling.seed > largest && engine.kind != ServerKind::Kvscope) {
            throw Error("--seed is {}, but this server takes seeds up to {}.", *sampling.seed, largest);
        }
        body["seed"] = *sampling.seed;
    }
}

void addRemoteAdjustments(OrderedJson& body, const LogitAdjustments& adjustments) {
    if (adjustments.presencePenalty) {
        body["presence_penalty"] = asPrinted(*adjustments.presencePenalty);
    }
    if (adjustments.frequencyPenalty) {
        body["frequency_penalty"] = asPrinted(*adjustments.frequencyPenalty);
    }
    for (const auto& [id, bias] : adjustments.bias) {
        body["logit_bias"][std::to_string(id)] = asPrinted(bias);
    }
}

void addRemoteToolChoice(OrderedJson& body, const RemoteEngine& engine, const ToolChoice& choice) {
    if (!body.contains("tools")) {
        if (choice.isRequired || !choice.name.empty()) {
            throw Error("tool_choice asks for a call, but the request has no tools.");
        }
        return;
    }
    // llama.cpp ignores a choice by name, and the others take one as required. Offering no other tool has that effect.
    if (!choice.name.empty() && (engine.kind == ServerKind::LlamaCpp || !choice.isRequired)) {
        OrderedJson offered = OrderedJson::array();
        std::ranges::copy_if(body["tools"], std::back_inserter(offered), [&choice](const OrderedJson& tool) {
            return member(member(tool, "function"), "name") == choice.name;
        });
        if (offered.empty()) {
            throw Error("tool_choice names {:.60}, which is not among the tools.", choice.name);
        }
        body["tools"] = std::move(offered);
        body["tool_choice"] = choice.isRequired ? "required" : "auto";
    } else if (!choice.name.empty()) {
        body["tool_choice"] = {{"type", "function"}, {"function", {{"name", choice.name}}}};
    } else {
        body["tool_choice"] = choice.isRequired ? "required" : "auto";
    }
    body["parallel_tool_calls"] = choice.allowsSeveral;
}

// OpenAI's completions stop after 16 tokens unless they are told otherwise.
void addRemoteTokenLimit(OrderedJson& body, const RemoteEngine& engine, std::optional<int> maxTokens, bool isChat) {
    if (maxTokens) {
        body["max_tokens"] = *maxTokens;
    } else if (isChat || engine.kind == ServerKind::LlamaCpp) {
        return;
    } else if (engine.kind == ServerKind::Vllm) {
        body["max_tokens"] = nullptr;
    } else if (engine.kind == ServerKind::Kvscope) {
        body["max_tokens"] = engine.contextTokens;
    } else {
        throw Error("This server ends a plain completion after 16 tokens unless it has a limit. Give --max-tokens.");
    }
}

// Without these keys, a server tells the prompt's length only at the end, and vLLM tells no ids.
void addRemoteReporting(OrderedJson& body, const RemoteEngine& engine, std::optional<int> logprobs, bool isChat) {
    body["stream"] = true;
    body["stream_options"] = {{"include_usage", true}};
    if (engine.kind == ServerKind::Vllm || engine.kind == ServerKind::Sglang) {
        body["stream_options"]["continuous_usage_stats"] = true;
    }
    if (engine.kind == ServerKind::Vllm) {
        body["return_token_ids"] = true;
    }
    if (engine.kind == ServerKind::LlamaCpp) {
        body["timings_per_token"] = true;
        body["return_progress"] = true;  // so that a long prefill is not taken for silence
    }
    if (logprobs) {
        body["logprobs"] = true;
        body[isChat ? "top_logprobs" : "logprobs"] = std::max(*logprobs, 1);  // with 0, llama.cpp gives none at all
    }
}

}  // namespace

std::string_view nameOf(ServerKind kind) {
    constexpr auto names =
        std::to_array<std::string_view>({"OpenAI-compatible", "vLLM", "SGLang", "llama.cpp", "KVScope"});
    return names.at(static_cast<std::size_t>(kind));
}

OrderedJson remotePromptBody(const RemoteEngine& engine, const Prompt& prompt) {
    OrderedJson body = engine.model.empty() ? OrderedJson::object() : OrderedJson{{"model", engine.model}};
    if (const auto* text = std::get_if<std::string>(&prompt)) {
        requireUtf8(*text, "The prompt");
        body["prompt"] = *text;
        return body;
    }
    if (const auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) {
        body["prompt"] = *ids;
        return body;
    }
    addRemoteMessages(body, engine, std::get<std::vector<Message>>(prompt));
    TemplateVariables variables = prompt.variables;
    variables.insert(engine.variables.begin(), engine.variables.end());
    for (const auto& [name, text] : variables) {
        OrderedJson value = remoteVariable(name, text);
        if (name == "tools" && !value.empty()) {
            body[name] = std::move(value);
        } else if (name == "continue_final_message" || name == "add_generation_prompt") {
            setContinuation(body, engine, name, value);
        } else if (name != "tools") {
            requireKnownServer(engine, fmt::format("The template variable {:.60}", name));
            body["chat_template_kwargs"][name] = std::move(value);
        }
    }
    if (member(body, "continue_final_message") == false && !variables.contains("add_generation_prompt")) {
        body.erase("add_generation_prompt");
    }
    return body;
}

OrderedJson remoteConstraintKeys(const RemoteEngine& engine, const Constraint& constraint, bool isChat) {
    requireUtf8(constraint.text, constraint.source);
    if (constraint.kind == Constraint::Kind::Regex) {
        if (engine.kind == ServerKind::Vllm) {  // the second key is that of its older versions
            return {{"structured_outputs", {{"regex", constraint.text}}}, {"guided_regex", constraint.text}};
        }
        if (engine.kind == ServerKind::Other || engine.kind == ServerKind::LlamaCpp) {
            refuseForServer(engine, "A regular expression (--regex)");
        }
        return {{"regex", constraint.text}};
    }
    const OrderedJson document = parseOrderedJson(constraint.text, constraint.source);
    const OrderedJson& schema = *grammar::unwrapSchema(document).schema;
    if (!isChat && engine.kind == ServerKind::LlamaCpp) {
        return {{"json_schema", schema}};
    }
    if (!isChat && engine.kind == ServerKind::Sglang) {
        return {{"json_schema", schema.dump()}};
    }
    if (!isChat) {
        requireKnownServer(engine, "A schema (--json-schema) for a plain completion");
    }
    return {{"response_format", {{"type", "json_schema"}, {"json_schema", {{"name", "answer"}, {"schema", schema}}}}}};
}

OrderedJson remoteAnswerBody(const RemoteEngine& engine, const Prompt& prompt, const AnswerOptions& options) {
    validate(options);
    if (!options.opening.text.empty() || !options.opening.tokens.empty()) {
        throw Error("A remote engine cannot continue an answer, or go on from another token. Ask again instead.");
    }
    if (options.scoresPrompt) {
        throw Error("A remote engine cannot give the prompt's logprobs. Ask its server for them.");
    }
    if (options.onFull == OnFull::Shift) {
        throw Error("A remote engine cannot drop old turns, as --on-full shift asks. Leave it out.");
    }
    const bool isChat = isConversation(prompt);
    OrderedJson body = remotePromptBody(engine, prompt);
    addRemoteSampling(body, engine, options.sampling);
    addRemoteAdjustments(body, options.adjustments);
    addRemoteToolChoice(body, engine, options.toolChoice);
    addRemoteTokenLimit(body, engine, options.maxTokens, isChat);
    if (!options.stopStrings.empty()) {
        body["stop"] = options.stopStrings;
    }
    if (options.ignoreEos) {
        requireKnownServer(engine, "--ignore-eos");
        body["ignore_eos"] = true;
    }
    if (options.constraint) {
        body.update(remoteConstraintKeys(engine, *options.constraint, isChat));
    }
    addRemoteReporting(body, engine, options.logprobs, isChat);
    return body;
}

}  // namespace kvscope
