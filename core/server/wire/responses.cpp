// OpenAI's /v1/responses, without stored responses: the client sends the whole conversation each time.
#include "server/wire/block_exchange.h"
#include "server/wire/http_errors.h"
#include "server/wire/openai_values.h"
#include "server/wire/translated_turns.h"
#include "server/wire/wire_routes.h"

#include <algorithm>

namespace kvscope {
namespace {

class ResponseExchange final : public BlockExchange {
public:
    // `settings` are the request's keys that a response repeats.
    ResponseExchange(WireRequest request, OrderedJson settings, NamespacedTools namespaced)
        : BlockExchange(std::move(request)), settings_(std::move(settings)), namespaced_(std::move(namespaced)) {}

private:
    void sendEvent(const std::string& type, const OrderedJson& members) {
        if (streams()) {
            OrderedJson event{{"type", type}, {"sequence_number", sentEvents_++}};
            event.update(members);
            sendTyped(event);
        }
    }

    void sendItemEvent(const std::string& type, const Block& block, OrderedJson members) {
        members["item_id"] = itemIdOf(block);
        members["output_index"] = block.index;
        if (block.kind != Block::Kind::Call) {
            members["content_index"] = 0;
        }
        sendEvent(type, members);
    }

    std::string itemIdOf(const Block& block) const {
        const char* prefix = block.kind == Block::Kind::Call ? "fc" : block.kind == Block::Kind::Text ? "msg" : "rs";
        return fmt::format("{}_{}_{}", prefix, id(), block.index);
    }

    static std::string eventStemOf(const Block& block) {
        return block.kind == Block::Kind::Call   ? "response.function_call_arguments"
               : block.kind == Block::Kind::Text ? "response.output_text"
                                                 : "response.reasoning_text";
    }

    OrderedJson partJson(const Block& block) const {
        if (block.kind == Block::Kind::Reasoning) {
            return {{"type", "reasoning_text"}, {"text", block.text}};
        }
        return {{"type", "output_text"},
                {"text", block.text},
                {"annotations", OrderedJson::array()},
                {"logprobs", textLogprobs_}};
    }

    OrderedJson itemJson(const Block& block, std::string_view status) const {
        OrderedJson item{{"id", itemIdOf(block)}, {"status", status}};
        if (block.kind == Block::Kind::Call) {
            item.update({{"type", "function_call"},
                         {"call_id", block.callId},
                         {"name", block.toolName},
                         {"arguments", block.text}});
            if (const auto found = namespaced_.find(block.toolName); found != namespaced_.end()) {
                item.update({{"namespace", found->second.first}, {"name", found->second.second}});
            }
            return item;
        }
        if (block.kind == Block::Kind::Text) {
            item.update({{"type", "message"}, {"role", "assistant"}});
        } else {
            item.update({{"type", "reasoning"}, {"summary", OrderedJson::array()}});
        }
        item["content"] = status == "in_progress" ? OrderedJson::array() : OrderedJson::array({partJson(block)});
        return item;
    }

    OrderedJson responseJson(const char* status) const {
        OrderedJson response{{"id", "resp_" + id()},
                             {"object", "response"},
                             {"created_at", createdSeconds()},
                             {"model", modelName()},
                             {"status", status},
                             {"output", output_},
                             {"error", nullptr},
                             {"incomplete_details", nullptr},
                             {"usage", nullptr}};
        response.update(settings_);
        return response;
    }

    void onBegin() override {
        if (streams()) {
            const OrderedJson members{{"response", responseJson("in_progress")}};
            sendEvent("response.created", members);
            sendEvent("response.in_progress", members);
        }
    }

    void openBlock(const Block& block) override {
        sendEvent("response.output_item.added",
                  {{"output_index", block.index}, {"item", itemJson(block, "in_progress")}});
        if (block.kind != Block::Kind::Call) {
            sendItemEvent("response.content_part.added", block, {{"part", partJson(block)}});
        }
    }

    // The tokens since the previous piece belong to this one. Only a text has a place for their logprobs.
    void extendBlock(const Block& block, const std::string& addedText) override {
        const std::span<const PositionLogprobs> sampled = answer().logprobs;
        const auto added = sampled.subspan(std::exchange(placedLogprobs_, sampled.size()));
        OrderedJson members{{"delta", addedText}};
        if (block.kind == Block::Kind::Text) {
            const OrderedJson& logprobs = members["logprobs"] = logprobListJson(added);
            textLogprobs_.insert(textLogprobs_.end(), logprobs.begin(), logprobs.end());
        }
        if (streams()) {
            sendItemEvent(eventStemOf(block) + ".delta", block, std::move(members));
        }
    }

    void closeBlock(const Block& block, bool isCutShort) override {
        output_.push_back(itemJson(block, isCutShort ? "incomplete" : "completed"));
        const std::string done = eventStemOf(block) + ".done";
        if (block.kind == Block::Kind::Call) {
            sendItemEvent(done, block, {{"name", output_.back()["name"]}, {"arguments", block.text}});
        } else {
            OrderedJson members{{"text", block.text}};
            if (block.kind == Block::Kind::Text) {
                members["logprobs"] = textLogprobs_;
            }
            sendItemEvent(done, block, std::move(members));
            sendItemEvent("response.content_part.done", block, {{"part", partJson(block)}});
        }
        sendEvent("response.output_item.done", {{"output_index", block.index}, {"item", output_.back()}});
        textLogprobs_.clear();
    }

    OrderedJson body() override {
        OrderedJson response = responseJson(reachedLimit() ? "incomplete" : "completed");
        if (reachedLimit()) {
            response["incomplete_details"] = {{"reason", "max_output_tokens"}};
        }
        const WireUsage sum = usage();
        response["usage"] = {{"input_tokens", sum.promptTokens},
                             {"input_tokens_details", {{"cached_tokens", sum.cachedTokens}, {"cache_write_tokens", 0}}},
                             {"output_tokens", sum.outputTokens},
                             {"output_tokens_details", {{"reasoning_tokens", sum.reasoningTokens}}},
                             {"total_tokens", sum.promptTokens + sum.outputTokens}};
        return response;
    }

    void closeStream() override {
        sendEvent(reachedLimit() ? "response.incomplete" : "response.completed", {{"response", withNotes(body())}});
    }

    // The official client raises an error for an event with an `error` object, and others wait for response.failed,
    // whose codes are a closed list.
    void failStream(const HttpError& error) override {
        OrderedJson members = errorJson(Dialect::OpenAi, error);
        members.update({{"code", error.code}, {"message", error.message}, {"param", nullptr}});
        sendEvent("error", members);
        OrderedJson response = responseJson("failed");
        response["error"] = {{"code", "server_error"}, {"message", error.message}};
        sendEvent("response.failed", {{"response", std::move(response)}});
    }

    OrderedJson settings_;
    NamespacedTools namespaced_;
    OrderedJson output_ = OrderedJson::array();        // the closed items
    OrderedJson textLogprobs_ = OrderedJson::array();  // of the open item
    std::size_t placedLogprobs_ = 0;
    int sentEvents_ = 0;
};

OrderedJson repeatedSettingsOf(const RequestFields& fields) {
    OrderedJson settings{{"instructions", nullptr},
                         {"max_output_tokens", nullptr},
                         {"metadata", OrderedJson::object()},
                         {"parallel_tool_calls", true},
                         {"reasoning", nullptr},
                         {"temperature", nullptr},
                         {"text", {{"format", {{"type", "text"}}}}},
                         {"tool_choice", "auto"},
                         {"tools", OrderedJson::array()},
                         {"top_p", nullptr},
                         {"truncation", "disabled"}};
    for (const auto& [key, value] : settings.items()) {
        if (const OrderedJson& given = fields.peek(key.c_str()); !given.is_null()) {
            value = given;
        }
    }
    settings["store"] = false;
    return settings;
}

// Whatever else `include` can name belongs to stored responses, images or built-in tools.
std::optional<int> takeResponseLogprobs(RequestFields& fields) {
    const auto include = fields.take({"include"});
    if (include) {
        include->require(include->value.is_array(), "a list");
    }
    const bool isIncluded =
        include && std::count(include->value.begin(), include->value.end(), "message.output_text.logprobs") > 0;
    const auto top = fields.take({"top_logprobs"});
    const int alternatives = top ? top->wholeNumber(0, mostAlternatives) : 0;
    return isIncluded || alternatives > 0 ? std::optional(alternatives) : std::nullopt;
}

}  // namespace

std::unique_ptr<Exchange> openResponse(std::string_view body, const ExchangeContext& context) {
    RequestFields fields = parseWireBody(body);
    OrderedJson settings = repeatedSettingsOf(fields);
    NamespacedTools namespaced = translateResponsesInput(fields);
    const std::optional<int> logprobs = takeResponseLogprobs(fields);
    const auto truncation = fields.take({"truncation"});
    WireRequest request = takeWireRequest(fields, context);
    AnswerOptions& options = request.commands.front().options;
    options.logprobs = logprobs;
    if (truncation) {
        truncation->require(truncation->value == "auto" || truncation->value == "disabled", R"("auto" or "disabled")");
        options.onFull = truncation->value == "auto" ? OnFull::Shift : OnFull::Stop;
    }
    return std::make_unique<ResponseExchange>(std::move(request), std::move(settings), std::move(namespaced));
}

}  // namespace kvscope
