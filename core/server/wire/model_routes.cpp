// The routes that ask about the model and generate nothing: its name, its tokenizer and its chat template.
#include "protocol/json_values.h"
#include "server/wire/translated_turns.h"
#include "server/wire/wire_request.h"
#include "server/wire/wire_routes.h"
#include "utf8.h"

#include <array>
#include <functional>

namespace kvscope {
namespace {

class LookupExchange final : public Exchange {
public:
    using Reply = std::function<OrderedJson(const SpelledPrompt&)>;

    explicit LookupExchange(const OrderedJson& body) : body_(toLine(body)) {}
    LookupExchange(SpellPrompt command, Reply reply) : reply_(std::move(reply)) {
        commands_.emplace_back(std::move(command));
    }

    std::vector<Command> takeCommands() override { return std::move(commands_); }
    bool streams() const override { return false; }

    std::string take(int /*command*/, const Event::Content& event) override {
        if (const auto* spelled = std::get_if<SpelledPrompt>(&event)) {
            body_ = toLine(reply_(*spelled));
        }
        return "";
    }

    std::string finish() override { return std::move(body_); }
    std::string abort(const HttpError& /*error*/) override { return ""; }

private:
    std::vector<Command> commands_;
    Reply reply_;
    std::string body_;
};

// Both clients ask the same route, so this has the keys of both, and vLLM's for the context. The epoch stands for an
// unknown date.
OrderedJson modelEntryJson(const ModelSummary& model) {
    return {{"id", model.name},
            {"object", "model"},
            {"created", 0},
            {"owned_by", "kvscope"},
            {"max_model_len", model.contextTokens},
            {"type", "model"},
            {"display_name", model.name},
            {"created_at", "1970-01-01T00:00:00Z"},
            {"lifecycle", "active"},
            {"max_input_tokens", model.contextTokens}};
}

SpellPrompt takeConversation(RequestFields& fields, const ExchangeContext& context) {
    return {std::move(takeWireRequest(fields, context).commands.front().prompt)};
}

// A piece that holds part of a character is a list of its bytes.
OrderedJson tokenPiecesJson(const SpelledPrompt& spelled) {
    OrderedJson tokens = OrderedJson::array();
    for (std::size_t index = 0; index < spelled.ids.size(); ++index) {
        const std::string& piece = spelled.pieces.at(index);
        tokens.push_back(
            {{"id", spelled.ids[index]},
             {"piece", findInvalidUtf8(piece) ? OrderedJson(std::vector<unsigned char>(piece.begin(), piece.end()))
                                              : OrderedJson(piece)}});
    }
    return tokens;
}

}  // namespace

std::unique_ptr<Exchange> openModelList(std::string_view /*body*/, const ExchangeContext& context) {
    return std::make_unique<LookupExchange>(OrderedJson{{"object", "list"},
                                                        {"data", OrderedJson::array({modelEntryJson(context.model)})},
                                                        {"has_more", false},
                                                        {"first_id", context.model.name},
                                                        {"last_id", context.model.name}});
}

// Any name stands for the loaded model, here as in a request for an answer.
std::unique_ptr<Exchange> openModelEntry(std::string_view /*body*/, const ExchangeContext& context) {
    return std::make_unique<LookupExchange>(modelEntryJson(context.model));
}

std::unique_ptr<Exchange> openTokenCount(std::string_view body, const ExchangeContext& context) {
    RequestFields fields = parseWireBody(body);
    translateAnthropicInput(fields);
    return std::make_unique<LookupExchange>(takeConversation(fields, context), [](const SpelledPrompt& spelled) {
        return OrderedJson{{"input_tokens", spelled.ids.size()}};
    });
}

std::unique_ptr<Exchange> openApplyTemplate(std::string_view body, const ExchangeContext& context) {
    RequestFields fields = parseWireBody(body);
    checkChatInput(fields);
    takeAnswerCount(fields);  // the body may be a whole request for a chat completion
    return std::make_unique<LookupExchange>(takeConversation(fields, context), [](const SpelledPrompt& spelled) {
        return OrderedJson{{"prompt", spelled.text}};
    });
}

std::unique_ptr<Exchange> openTokenize(std::string_view body, const ExchangeContext& /*context*/) {
    constexpr std::size_t mostBytesWithPieces = 1 << 20;  // each piece takes some two hundred bytes as JSON in memory
    RequestFields fields = parseWireBody(body);
    fields.refuse(std::to_array<MissingSetting>({{"parse_special", "true"}}));
    const RequestField content = takeRequired(fields, "content");
    std::string text = content.text();
    const bool withPieces = takeSwitch(fields, "with_pieces");
    content.require(!withPieces || text.size() <= mostBytesWithPieces, "at most 1 MiB if with_pieces is true");
    return std::make_unique<LookupExchange>(
        SpellPrompt{std::move(text), takeSwitch(fields, "add_special")}, [withPieces](const SpelledPrompt& spelled) {
            return OrderedJson{{"tokens", withPieces ? tokenPiecesJson(spelled) : OrderedJson(spelled.ids)}};
        });
}

std::unique_ptr<Exchange> openDetokenize(std::string_view body, const ExchangeContext& /*context*/) {
    RequestFields fields = parseWireBody(body);
    constexpr std::size_t mostIds = std::size_t{1} << 18;  // a token's text can be fifty times as long as its id
    std::vector<TokenId> ids = takeRequired(fields, "tokens").tokenIds();
    if (ids.size() > mostIds) {
        throw Error("The request: tokens has {} ids, but may have at most {}.", ids.size(), mostIds);
    }
    return std::make_unique<LookupExchange>(SpellPrompt{std::move(ids)}, [](const SpelledPrompt& spelled) {
        return OrderedJson{{"content", spelled.text}};
    });
}

}  // namespace kvscope
