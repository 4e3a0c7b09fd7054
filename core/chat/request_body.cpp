#include "chat/request_body.h"

#include "chat/request_fields.h"
#include "chat/request_tools.h"
#include "files.h"
#include "text/chat/chat_prompt.h"
#include "text/chat/message_json.h"

#include <algorithm>
#include <array>

namespace kvscope {
namespace {

// These keys say where a request goes, or how it is billed or stored, or hold a data set's reference answer.
constexpr auto keysWithoutEffect =
    std::to_array<std::string_view>({"id", "custom_id", "method", "model", "user", "metadata", "store", "stream",
                                     "stream_options", "service_tier", "safety_identifier", "prompt_cache_key",
                                     "prompt_cache_retention", "cache_prompt", "keep_alive", "prediction", "output"});

std::vector<Message> messageListOf(const RequestField& field) {
    OrderedJson list = jsonWithin(field.value, field.source);
    field.require(list.is_array(), "a list of messages, each with role and content");
    return readMessages(list, field.source);
}

// OpenAI's completions take ids under the same key, and TRL's data sets take messages.
Prompt promptIn(const RequestField& field) {
    if (!field.value.is_array() || field.value.empty() || field.value[0].is_string()) {
        return field.text();
    }
    return field.value[0].is_object() ? Prompt(messageListOf(field)) : Prompt(field.tokenIds());
}

bool promptHolds(const Prompt& prompt, const std::string& part) {
    const auto holds = [&part](const std::string& text) { return text.find(part) != std::string::npos; };
    if (const auto* messages = std::get_if<std::vector<Message>>(&prompt)) {
        return std::ranges::any_of(*messages, holds, &Message::content);
    }
    const auto* text = std::get_if<std::string>(&prompt);
    return text == nullptr || holds(*text);
}

class RequestReader {
public:
    explicit RequestReader(RequestFields& fields) : fields_(fields), source_(fields.source()) {}

    RequestBody read(PromptDefaults defaults) {
        if (const auto url = fields_.take({"url"}); url && url->value.is_string()) {
            defaults.raw = defaults.raw || url->text().ends_with("/v1/completions");
            wantsEmbedding_ = url->text().ends_with("/embeddings");
        }
        if (const auto raw = fields_.peek("raw").is_boolean() ? fields_.take({"raw"}) : std::nullopt) {
            defaults.raw = raw->truth();
        }
        readMainKey();
        readInstruction();
        if (promptKey_.empty()) {
            throw Error("{} has none of prompt, messages and tokens. Give one of them{}.", source_,
                        fields_.peek("role").is_null() ? "" : R"(, and put a conversation in {"messages": […]})");
        }
        prompt_ = withDefaults(std::move(prompt_), {.raw = defaults.raw});
        readHistory();
        readSystemPrompt();
        readTools();
        readReasoning();
        readVariables();
        RequestBody request{withDefaults(std::move(prompt_), defaults), takeAnswerOptions(fields_), std::move(notes_)};
        request.options.toolChoice = toolChoice_;
        return request;
    }

private:
    void claim(const std::string& key, Prompt prompt) {
        if (!promptKey_.empty()) {
            fields_.refuseBoth(promptKey_, key);
        }
        promptKey_ = key;
        prompt_ = std::move(prompt);
    }

    void readMainKey() {
        if (const auto field = fields_.take({"prompt"})) {
            claim(field->key, promptIn(*field));
        }
        if (const auto field = fields_.take({"messages", "conversations"})) {
            claim(field->key, messageListOf(*field));
        }
        if (const auto field = fields_.take({"tokens"})) {
            claim(field->key, field->tokenIds());
        }
    }

    // Reads Alpaca's `instruction` and `input`, Dolly's `context`, or the `input` of OpenAI's Responses. If the request
    // also has a prompt, these keys are accepted only when the prompt already contains their text.
    void readInstruction() {
        if (wantsEmbedding_) {
            return;
        }
        const bool hasInstruction = !fields_.peek("instruction").is_null();
        std::string text;
        for (const char* key : {"instruction", "input", "context"}) {
            const auto field = hasInstruction || key == std::string_view("input") ? fields_.take({key}) : std::nullopt;
            if (!field || isEmptyString(field->value)) {
                continue;
            }
            if (!hasInstruction && promptKey_.empty()) {
                claim(key, promptIn(*field));
            } else if (promptKey_.empty()) {
                text += (text.empty() ? "" : "\n\n") + field->text();
            } else if (!field->value.is_string() || !promptHolds(prompt_, field->text())) {
                fields_.refuseBoth(promptKey_, key);
            }
        }
        if (hasInstruction && promptKey_.empty()) {
            claim("instruction", text);
        }
    }

    std::vector<Message>& conversationFor(const RequestField& field) {
        auto* messages = std::get_if<std::vector<Message>>(&prompt_);
        if (messages == nullptr) {
            throw Error("{}: {} needs a conversation, but {} is {}. Remove it, or give messages.", source_, field.key,
                        promptKey_, prompt_ == Prompt(std::string()) ? "empty" : "used as it is, with no template");
        }
        return *messages;
    }

    // Reads Alpaca's `history`: the earlier turns, as pairs of a question and its answer.
    void readHistory() {
        const auto field = fields_.peek("history").is_array() ? fields_.take({"history"}) : std::nullopt;
        if (!field || field->value.empty()) {
            return;
        }
        std::vector<Message> earlier;
        for (const OrderedJson& pair : field->value) {
            field->require(pair.is_array() && pair.size() == 2 && pair[0].is_string() && pair[1].is_string(),
                           "a list of pairs, each a question and its answer");
            earlier.push_back({"user", pair[0].get<std::string>()});
            earlier.push_back({"assistant", pair[1].get<std::string>()});
        }
        std::vector<Message>& messages = conversationFor(*field);
        messages.insert(messages.begin(), earlier.begin(), earlier.end());
    }

    void readSystemPrompt() {
        if (const auto field = fields_.take({"system", "system_prompt", "instructions"})) {
            const Message system{"system", textOfContent(field->value, source_ + ": " + field->key)};
            if (!system.content.empty() && conversationFor(*field).front() != system) {
                conversationFor(*field).insert(conversationFor(*field).begin(), system);
            }
        }
    }

    void setVariable(const RequestField& field, const std::string& name, const OrderedJson& value) {
        conversationFor(field);
        if (prompt_.variables.try_emplace(name, value.dump()).first->second != value.dump()) {
            throw Error("{} gives {:.60} twice, with different values. Keep one of them.", source_, name);
        }
    }

    void readTools() {
        const RequestedTools tools = takeTools(fields_);
        toolChoice_ = tools.choice;
        const bool isConversation = std::holds_alternative<std::vector<Message>>(prompt_);
        if (tools.list.value.is_null() ? isConversation : !tools.list.value.empty()) {
            setVariable(tools.list, "tools", tools.list.value);
        }
    }

    // A data set may keep its reasoning under `think`, `thinking` or `reasoning`, so their shapes are checked first.
    void readReasoning() {
        for (const char* key : {"enable_thinking", "think", "thinking"}) {
            if (key == std::string_view("enable_thinking") || fields_.peek(key).is_boolean()) {
                setThinking(fields_.take({key}));
            }
        }
        setEffort(fields_.take({"reasoning_effort"}));
        if (fields_.peek("reasoning").is_object()) {
            RequestField field = fields_.take({"reasoning"}).value();
            setEffort(field.takeMember("effort"));
            setThinking(field.takeMember("enabled"));
            noteBudget(field.takeMember("max_tokens"));
            field.takeMember("mode").requireNeutral(R"("standard")");
            field.takeMember("context").requireNeutral(R"("auto")");
        }
        if (fields_.peek("thinking").contains("type")) {
            RequestField field = fields_.take({"thinking"}).value();
            const RequestField type = field.takeMember("type");
            type.require(type.value == "enabled" || type.value == "adaptive" || type.value == "disabled",
                         R"("enabled", "adaptive" or "disabled")");
            setVariable(field, "enable_thinking", type.value != "disabled");
            noteBudget(field.takeMember("budget_tokens"));
        }
    }

    void setThinking(const std::optional<RequestField>& field) {
        if (field && !field->value.is_null()) {
            setVariable(*field, "enable_thinking", field->truth());
        }
    }

    // Most templates have no levels of effort, but can switch reasoning off.
    void setEffort(const std::optional<RequestField>& field) {
        if (field && !field->value.is_null()) {
            setVariable(*field, "reasoning_effort", field->text());
            if (field->value == "none") {
                setVariable(*field, "enable_thinking", false);
            }
        }
    }

    // The APIs that have such a budget call it a target, and cannot switch reasoning on without one.
    void noteBudget(const RequestField& field) {
        if (!field.value.is_null()) {
            notes_.push_back(field.key + " is not enforced. Only the limit on the whole answer bounds the reasoning.");
        }
    }

    void readVariables() {
        if (const auto field = fields_.take({"documents"}); field && !field->objects().empty()) {
            setVariable(*field, field->key, field->objects());
        }
        for (const char* name : {"add_generation_prompt", "continue_final_message"}) {
            if (const auto field = fields_.take({name})) {
                setVariable(*field, name, field->truth());
            }
        }
        if (const auto field = fields_.take({"chat_template_kwargs"})) {
            const OrderedJson variables = jsonWithin(field->value, source_);
            field->require(variables.is_object(), "an object");
            for (const auto& variable : variables.items()) {
                setVariable(*field, variable.key(), variable.value());
            }
        }
    }

    RequestFields& fields_;
    std::string source_;
    Prompt prompt_;
    ToolChoice toolChoice_;
    std::vector<std::string> notes_;
    std::string promptKey_;
    bool wantsEmbedding_ = false;  // the `input` of an embedding request is not a prompt
};

// A chat request has true there, and a completion request a number. A data set may have a column of that name.
std::optional<int> takeLogprobsOfFile(RequestFields& fields) {
    if (fields.peek("logprobs").is_number_integer()) {
        return fields.take({"logprobs"})->wholeNumber(0, mostAlternatives);
    }
    if (!fields.peek("logprobs").is_boolean() || !fields.take({"logprobs"})->truth()) {
        return std::nullopt;
    }
    const auto alternatives = fields.take({"top_logprobs"});
    return alternatives ? alternatives->wholeNumber(0, mostAlternatives) : 0;
}

}  // namespace

RequestBody readRequestBody(OrderedJson body, const std::string& source, const PromptDefaults& defaults) {
    if (body.is_array()) {
        return {withDefaults(readMessages(body, source), defaults)};
    }
    if (!body.is_object()) {
        throw Error("{} must hold a JSON list of messages, or an object with such a list under 'messages'.", source);
    }
    RequestFields fields(std::move(body), source);
    const std::optional<int> logprobs = takeLogprobsOfFile(fields);
    RequestBody request = takeRequestBody(fields, defaults);
    request.options.logprobs = logprobs;
    return request;
}

RequestBody takeRequestBody(RequestFields& fields, const PromptDefaults& defaults) {
    RequestBody request = RequestReader(fields).read(defaults);
    for (const std::string& key : fields.remainingKeys()) {
        if (std::ranges::count(keysWithoutEffect, key) == 0) {
            request.notes.push_back(
                fmt::format("The key \"{:.60}\" is ignored, since it is no part of a prompt and no setting.", key));
        }
    }
    return request;
}

RequestBody readRequestFile(const std::filesystem::path& path, const PromptDefaults& defaults) {
    const std::string name = toUtf8(path);
    return readRequestBody(parseOrderedJson(readTextFile(path, maxJsonFileBytes), name), name, defaults);
}

Prompt withDefaults(Prompt prompt, const PromptDefaults& defaults) {
    if (const auto* text = std::get_if<std::string>(&prompt); text != nullptr && !text->empty() && !defaults.raw) {
        prompt = std::vector<Message>{{"user", *text}};
    }
    if (auto* messages = std::get_if<std::vector<Message>>(&prompt); messages != nullptr && defaults.systemPrompt) {
        addDefaultSystemPrompt(*messages, *defaults.systemPrompt);
    }
    return prompt;
}

AnswerOptions overridden(AnswerOptions base, const AnswerOptions& preferred) {
    const auto prefer = [](auto& value, const auto& other) { value = other ? other : value; };
    prefer(base.sampling.temperature, preferred.sampling.temperature);
    prefer(base.sampling.topK, preferred.sampling.topK);
    prefer(base.sampling.topP, preferred.sampling.topP);
    prefer(base.sampling.minP, preferred.sampling.minP);
    prefer(base.sampling.repeatPenalty, preferred.sampling.repeatPenalty);
    prefer(base.sampling.seed, preferred.sampling.seed);
    prefer(base.maxTokens, preferred.maxTokens);
    prefer(base.constraint, preferred.constraint);
    prefer(base.adjustments.presencePenalty, preferred.adjustments.presencePenalty);
    prefer(base.adjustments.frequencyPenalty, preferred.adjustments.frequencyPenalty);
    prefer(base.logprobs, preferred.logprobs);
    prefer(base.onFull, preferred.onFull);
    for (const auto& [id, bias] : preferred.adjustments.bias) {
        base.adjustments.bias[id] = bias;
    }
    if (preferred.toolChoice != ToolChoice()) {
        base.toolChoice = preferred.toolChoice;
    }
    base.stopStrings.insert(base.stopStrings.end(), preferred.stopStrings.begin(), preferred.stopStrings.end());
    base.ignoreEos = base.ignoreEos || preferred.ignoreEos;
    return base;
}

}  // namespace kvscope
