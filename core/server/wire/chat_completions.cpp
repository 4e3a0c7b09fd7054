// OpenAI's /v1/chat/completions.
#include "protocol/answer_parts.h"
#include "protocol/json_values.h"
#include "server/wire/openai_values.h"
#include "server/wire/wire_routes.h"

namespace kvscope {
namespace {

class ChatExchange final : public CompletionExchange {
public:
    // A request with the older `functions` gets its one call as `function_call`.
    ChatExchange(WireRequest request, CompletionNames names, bool includesUsage, bool hasFunctions)
        : CompletionExchange(std::move(request), names, includesUsage), hasFunctions_(hasFunctions),
          replies_(choices().size()) {}

private:
    struct Reply {
        std::string reasoning;
        std::string content;
        std::vector<ToolCall> calls;
        std::size_t writtenLogprobs = 0;
    };

    // The official client needs to meet the choices in the order of their indices.
    void onBegin() override {
        for (int choice = 0; streams() && choice < std::ssize(replies_); ++choice) {
            sendDelta(choice, {{"role", "assistant"}, {"content", nullptr}}, false);
        }
    }

    void onDelta(int choice, const AnswerDelta& delta) override {
        Reply& reply = replies_[choice];
        for (const AnswerPiece& piece : delta.pieces) {
            if (piece.kind == AnswerPiece::Kind::CallStart) {
                reply.calls.push_back({.id = piece.callId, .name = piece.text});
            } else if (piece.kind == AnswerPiece::Kind::Arguments) {
                reply.calls.at(reply.calls.size() - 1).arguments += piece.text;
            } else {
                (piece.kind == AnswerPiece::Kind::Reply ? reply.content : reply.reasoning) += piece.text;
            }
            if (streams()) {
                sendDelta(choice, deltaOf(piece, reply), delta.logprobs.has_value());
            }
        }
    }

    void onEnd(int choice) override {
        if (streams()) {
            const bool isEmpty = replies_[choice].content.empty() && replies_[choice].calls.empty();
            sendDelta(choice, isEmpty ? OrderedJson{{"content", ""}} : OrderedJson::object(), true);
        }
    }

    OrderedJson deltaOf(const AnswerPiece& piece, const Reply& reply) const {
        if (piece.kind == AnswerPiece::Kind::Reply || piece.kind == AnswerPiece::Kind::Reasoning) {
            return {{piece.kind == AnswerPiece::Kind::Reply ? "content" : "reasoning_content", piece.text}};
        }
        OrderedJson call = piece.kind == AnswerPiece::Kind::CallStart
                               ? callJson(reply.calls.back())
                               : OrderedJson{{"function", {{"arguments", piece.text}}}};
        if (hasFunctions_) {
            return {{"function_call", call["function"]}};
        }
        call["index"] = reply.calls.size() - 1;
        return {{"tool_calls", OrderedJson::array({call})}};
    }

    static OrderedJson callJson(const ToolCall& call) { return toolCallsJson({&call, 1}).front(); }

    void sendDelta(int choice, OrderedJson delta, bool withLogprobs) {
        const bool hasLogprobs = withLogprobs && replies_[choice].writtenLogprobs < choices()[choice].logprobs.size();
        sendChoice({{"index", choice},
                    {"delta", std::move(delta)},
                    {"logprobs", hasLogprobs ? takeLogprobs(choice) : OrderedJson()},
                    {"finish_reason", finishReason(choice)}});
    }

    // Returns the logprobs that have not been written yet. The EOS is among them, as it counts in the usage, but with
    // no text, as it adds none to the message.
    OrderedJson takeLogprobs(int choice) {
        const Choice& state = choices()[choice];
        const std::size_t written = std::exchange(replies_[choice].writtenLogprobs, state.logprobs.size());
        std::vector<PositionLogprobs> positions(state.logprobs.begin() + static_cast<std::ptrdiff_t>(written),
                                                state.logprobs.end());
        if (state.endsInEos && !positions.empty()) {
            PositionLogprobs& last = positions.back();
            last.token.bytes.clear();
            for (TokenLogprob& alternative : last.alternatives) {
                alternative.bytes.resize(alternative.id == last.token.id ? 0 : alternative.bytes.size());
            }
        }
        return {{"content", logprobListJson(positions)}, {"refusal", nullptr}};
    }

    OrderedJson finishReason(int choice) const {
        return finishReasonOf(choice, hasFunctions_ ? "function_call" : "tool_calls");
    }

    OrderedJson messageOf(const Reply& reply) const {
        const bool onlyCalls = reply.content.empty() && !reply.calls.empty();
        OrderedJson message{{"role", "assistant"},
                            {"content", onlyCalls ? OrderedJson() : OrderedJson(reply.content)},
                            {"refusal", nullptr}};
        if (!reply.reasoning.empty()) {
            message["reasoning_content"] = reply.reasoning;
        }
        if (!reply.calls.empty() && hasFunctions_) {
            message["function_call"] = callJson(reply.calls.front())["function"];
        } else if (!reply.calls.empty()) {
            message["tool_calls"] = toolCallsJson(reply.calls);
        }
        return message;
    }

    OrderedJson body() override {
        OrderedJson list = OrderedJson::array();
        for (int choice = 0; choice < std::ssize(replies_); ++choice) {
            list.push_back({{"index", choice},
                            {"message", messageOf(replies_[choice])},
                            {"logprobs", givesLogprobs() ? takeLogprobs(choice) : OrderedJson()},
                            {"finish_reason", finishReason(choice)}});
        }
        OrderedJson reply = completionOf(std::move(list));
        reply["kvscope"]["cache_miss"] = cacheMissJson(choices().front().cacheMiss);
        return reply;
    }

    bool hasFunctions_;
    std::vector<Reply> replies_;
};

std::optional<int> takeChatLogprobs(RequestFields& fields) {
    const bool isAsked = takeSwitch(fields, "logprobs");
    const auto top = fields.take({"top_logprobs"});
    const int alternatives = top ? top->wholeNumber(0, mostAlternatives) : 0;
    if (top) {
        top->require(isAsked || alternatives == 0, "left out unless logprobs is true");
    }
    return isAsked ? std::optional(alternatives) : std::nullopt;
}

}  // namespace

std::unique_ptr<Exchange> openChatCompletion(std::string_view body, const ExchangeContext& context) {
    RequestFields fields = parseWireBody(body);
    checkChatInput(fields);
    const bool hasFunctions = !fields.peek("functions").is_null();
    const int count = takeAnswerCount(fields);
    const std::optional<int> logprobs = takeChatLogprobs(fields);
    const bool includesUsage = takeIncludeUsage(fields);
    WireRequest request = takeWireRequest(fields, context);
    Generate& command = request.commands.front();
    command.count = count;
    command.options.logprobs = logprobs;
    command.options.toolChoice.allowsSeveral = command.options.toolChoice.allowsSeveral && !hasFunctions;
    const CompletionNames names{"chatcmpl-", request.streams ? "chat.completion.chunk" : "chat.completion"};
    return std::make_unique<ChatExchange>(std::move(request), names, includesUsage, hasFunctions);
}

}  // namespace kvscope
