// Anthropic's /v1/messages.
#include "server/wire/block_exchange.h"
#include "server/wire/http_errors.h"
#include "server/wire/translated_turns.h"
#include "server/wire/wire_routes.h"

namespace kvscope {
namespace {

class MessageExchange final : public BlockExchange {
public:
    explicit MessageExchange(WireRequest request) : BlockExchange(std::move(request)) {}

private:
    // Clients keep a thought only if it is signed. Nothing checks the signature when it comes back.
    static constexpr const char* signature = "kvscope";

    static OrderedJson blockJson(const Block& block) {
        if (block.kind == Block::Kind::Call) {
            return {
                {"type", "tool_use"}, {"id", block.callId}, {"name", block.toolName}, {"input", OrderedJson::object()}};
        }
        if (block.kind == Block::Kind::Reasoning) {
            return {{"type", "thinking"}, {"thinking", block.text}, {"signature", block.text.empty() ? "" : signature}};
        }
        return {{"type", "text"}, {"text", block.text}};
    }

    void onBegin() override { sendTyped({{"type", "message_start"}, {"message", body()}}); }

    void openBlock(const Block& block) override {
        sendTyped({{"type", "content_block_start"}, {"index", block.index}, {"content_block", blockJson(block)}});
    }

    void sendBlockDelta(const Block& block, const char* type, const char* key, const std::string& text) {
        if (streams()) {
            sendTyped(
                {{"type", "content_block_delta"}, {"index", block.index}, {"delta", {{"type", type}, {key, text}}}});
        }
    }

    void extendBlock(const Block& block, const std::string& addedText) override {
        if (block.kind == Block::Kind::Call) {
            sendBlockDelta(block, "input_json_delta", "partial_json", addedText);
        } else if (block.kind == Block::Kind::Reasoning) {
            sendBlockDelta(block, "thinking_delta", "thinking", addedText);
        } else {
            sendBlockDelta(block, "text_delta", "text", addedText);
        }
    }

    // The input of a call that was cut short is no JSON, so a whole message leaves it empty.
    void closeBlock(const Block& block, bool isCutShort) override {
        if (block.kind == Block::Kind::Reasoning) {
            sendBlockDelta(block, "signature_delta", "signature", signature);
        }
        sendTyped({{"type", "content_block_stop"}, {"index", block.index}});
        content_.push_back(blockJson(block));
        if (block.kind == Block::Kind::Call && !isCutShort && !streams()) {
            content_.back()["input"] = parseOrderedJson(block.text, "The model's tool call");
        }
    }

    OrderedJson stopJson() const {
        const char* reason = "end_turn";
        switch (answer().ending.value_or(AnswerEnding::EndOfTurn)) {
        case AnswerEnding::StopString:
            return {{"stop_reason", "stop_sequence"}, {"stop_sequence", answer().stopString}};
        case AnswerEnding::TokenLimit: reason = "max_tokens"; break;
        case AnswerEnding::FullContext: reason = "model_context_window_exceeded"; break;
        case AnswerEnding::ToolCalls: reason = "tool_use"; break;
        case AnswerEnding::EndOfTurn: break;
        }
        return {{"stop_reason", answer().ending ? OrderedJson(reason) : OrderedJson()}, {"stop_sequence", nullptr}};
    }

    // The three counts of input add up to the prompt.
    OrderedJson usageJson() const {
        const WireUsage sum = usage();
        return {{"input_tokens", sum.promptTokens - sum.cachedTokens},
                {"cache_creation_input_tokens", 0},
                {"cache_read_input_tokens", sum.cachedTokens},
                {"output_tokens", sum.outputTokens}};
    }

    OrderedJson body() override {
        OrderedJson message{{"id", "msg_" + id()},  {"type", "message"},   {"role", "assistant"},
                            {"model", modelName()}, {"content", content_}, {"usage", usageJson()}};
        message.update(stopJson());
        return message;
    }

    void closeStream() override {
        sendTyped(withNotes({{"type", "message_delta"}, {"delta", stopJson()}, {"usage", usageJson()}}));
        sendTyped({{"type", "message_stop"}});
    }

    void failStream(const HttpError& error) override { sendTyped(errorJson(Dialect::Anthropic, error)); }

    OrderedJson content_ = OrderedJson::array();  // the closed blocks
};

}  // namespace

std::unique_ptr<Exchange> openAnthropicMessage(std::string_view body, const ExchangeContext& context) {
    RequestFields fields = parseWireBody(body);
    translateAnthropicInput(fields);
    fields.add("max_tokens", takeRequired(fields, "max_tokens").value);
    return std::make_unique<MessageExchange>(takeWireRequest(fields, context));
}

}  // namespace kvscope
