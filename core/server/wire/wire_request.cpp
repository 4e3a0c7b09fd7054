#include "server/wire/wire_request.h"

#include <algorithm>
#include <array>

namespace kvscope {
namespace {

// These would be likely names for a data set's columns, or mean something only to a server, so a file may have them.
constexpr auto missingServerSettings = std::to_array<MissingSetting>({
    {"background", "false"},
    {"conversation"},
    {"moderation"},
    {"context_management"},
    {"compaction"},
    {"container"},
    {"mcp_servers"},
    {"thread"},
    {"resumption"},
    {"lora"},
    {"lora_path"},
    {"cache_salt"},
    {"vllm_xargs"},
    {"multimodal_data"},
    {"image_data"},
    {"max_length"},
    {"min_length", "0"},
    {"length_penalty", "1"},
    {"n_indent", "0"},
    {"t_max_predict_ms", "0"},
    {"generation_prompt"},
    {"parse_tool_calls", "true"},
    {"reasoning_format", R"("auto")"},
    {"reasoning_budget", "-1"},
    {"post_sampling_probs", "false"},
    {"spaces_between_special_tokens", "true"},
});

// These say how a hosted service should route, bill, cache or report a request.
constexpr auto hostingKeys = std::to_array<const char*>(
    {"access_programs", "betas", "billing_policy", "cache_control", "client_metadata", "diagnostics", "fallbacks",
     "id_slot", "inference_geo", "max_tool_calls", "priority", "request_id", "speed", "storage_routing",
     "timings_per_token", "user_profile_id", "workspace_id"});

void requireWireLimits(const AnswerOptions& options) {
    const auto isTooLong = [](const std::string& stop) { return stop.size() > mostStopStringBytes; };
    if (options.stopStrings.size() > mostStopStrings || std::ranges::any_of(options.stopStrings, isTooLong)) {
        throw Error("The request may have at most {} stop strings, of at most {} bytes each.", mostStopStrings,
                    mostStopStringBytes);
    }
    if (options.constraint && options.constraint->text.size() > mostConstraintBytes) {
        throw Error("The request: {} has {} bytes, but may have at most {}.", options.constraint->source,
                    options.constraint->text.size(), mostConstraintBytes);
    }
}

OrderedJson checkedChatTool(RequestField tool, bool isWrapped) {
    RequestField function{tool.source, tool.key, tool.value};
    if (isWrapped) {
        const RequestField type = function.takeMember("type");
        type.require(type.value == "function", R"("function", since KVScope has no built-in or custom tools)");
        function = function.takeMember("function");
    }
    const RequestField name = function.takeMember("name");
    name.require(!name.text().empty(), "the function's name");
    tool.value.erase("cache_control");  // a template would print it, and it moves from one request to the next
    return std::move(tool.value);
}

}  // namespace

RequestFields parseWireBody(std::string_view body) {
    OrderedJson object = parseOrderedJson(body, "The request");
    if (!object.is_object()) {
        throw Error("The request must be a JSON object, but is of type {}.", object.type_name());
    }
    return {std::move(object), "The request"};
}

RequestField takeRequired(RequestFields& fields, const char* key) {
    std::optional<RequestField> field = fields.take({key});
    if (!field) {
        throw Error("{} has no {}, which this route needs.", fields.source(), key);
    }
    return std::move(*field);
}

bool takeSwitch(RequestFields& fields, const char* key) {
    const auto field = fields.take({key});
    return field && field->truth();
}

int takeAnswerCount(RequestFields& fields) {
    const auto field = fields.take({"n", "n_cmpl"});
    const int count = field ? field->wholeNumber(1, mostServedAnswers) : 1;
    if (fields.peek("best_of") == count) {
        fields.take({"best_of"});
    }
    return count;
}

bool takeIncludeUsage(RequestFields& fields) {
    auto options = fields.take({"stream_options"});
    const RequestField usage = options ? options->takeMember("include_usage") : RequestField();
    return !usage.value.is_null() && usage.truth();
}

WireRequest takeWireRequest(RequestFields& fields, const ExchangeContext& context) {
    fields.refuse(missingServerSettings);
    if (auto options = fields.take({"prompt_cache_options"})) {
        options->takeMember("prewarm").requireNeutral("false");
    }
    for (const char* key : hostingKeys) {
        fields.take({key});
    }
    // A text gets the tokenizer's BOS, and a conversation gets only what its template writes.
    const bool isConversation = !fields.peek("messages").is_null();
    if (const auto field = fields.take({"add_special_tokens"}); field && !fields.peek("prompt").is_array()) {
        field->requireNeutral(isConversation ? "false" : "true");
    }
    if (!isConversation) {
        fields.add("raw", true);
    }
    const bool streams = takeSwitch(fields, "stream");
    RequestBody body = takeRequestBody(fields, context.promptDefaults);
    requireWireLimits(body.options);
    if (body.prompt.variables.contains("reasoning_effort")) {  // some templates reason only if they are told to
        body.prompt.variables.try_emplace("enable_thinking", "true");
    }
    WireRequest request{
        .streams = streams, .notes = std::move(body.notes), .id = context.id, .model = context.model.name};
    request.commands.push_back(
        {.prompt = std::move(body.prompt), .options = overridden(context.defaults, body.options), .givesDeltas = true});
    return request;
}

void checkChatInput(RequestFields& fields) {
    OrderedJson messages = OrderedJson::array();
    for (RequestField& message : takeRequired(fields, "messages").takeEntries(mostWireMessages)) {
        // vLLM and OpenRouter give reasoning under this name, and their clients send it back so.
        if (member(message.value, "reasoning").is_string() && member(message.value, "reasoning_content").is_null()) {
            message.value["reasoning_content"] = message.value.at("reasoning").get<std::string>();
        }
        messages.push_back(std::move(message.value));
    }
    fields.add("messages", std::move(messages));
    if (auto field = fields.take({"tools", "functions"})) {
        OrderedJson tools = OrderedJson::array();
        for (RequestField& tool : field->takeEntries(mostWireTools)) {
            tools.push_back(checkedChatTool(std::move(tool), field->key == "tools"));
        }
        fields.add(field->key, std::move(tools));
    }
}

}  // namespace kvscope
