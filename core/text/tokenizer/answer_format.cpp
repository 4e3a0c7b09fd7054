#include "text/tokenizer/answer_format.h"

#include "plain_text.h"
#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <iterator>

namespace kvscope {
namespace {

constexpr char32_t firstTokenSymbol = 256;

char32_t symbolOfToken(TokenId id) {
    return firstTokenSymbol + static_cast<char32_t>(id);
}

AnswerRules harmonyRules() {
    using enum AnswerPart;
    return {.tokens = {"<|start|>", "<|channel|>", "<|message|>", "<|end|>"},
            .optionalTokens = {"<|constrain|>"},
            .inTemplate = "<|channel|>",
            .thoughtOpening = "<|channel|>analysis<|message|>",
            .thoughtClosing = "<|end|><|start|>assistant",
            .replyOpening = "<|channel|>final<|message|>",
            .endTokens = {"<|return|>", "<|call|>"},
            .moves = {{{}, "<|start|>assistant", Start},
                      {{}, "<|start|>", Header},
                      {{}, "<|end|>", Start},
                      {{Start, Thought, Reply, Call}, "<|channel|>", Header},
                      {{Header}, "analysis", ThoughtHeader},
                      {{Header, ThoughtHeader}, "to=assistant", Header},
                      {{Header, ThoughtHeader}, "to=", Recipient},
                      {{Start}, " to=", Recipient},
                      {{Recipient}, " ", CallHeader},
                      {{Recipient}, "<|channel|>", CallHeader},
                      {{Recipient}, "<|constrain|>", CallHeader},
                      {{ThoughtHeader}, "<|message|>", Thought},
                      {{Recipient, CallHeader}, "<|message|>", Call},
                      {{Start, Header}, "<|message|>", Reply}}};
}

// A call's header names its tool, but so does the call's JSON.
AnswerRules inklingRules() {
    using enum AnswerPart;
    return {.tokens = {"<|message_model|>", "<|content_thinking|>", "<|content_text|>", "<|end_message|>"},
            .optionalTokens = {"<|content_invoke_tool_json|>"},
            .inTemplate = "<|content_thinking|>",
            .thoughtOpening = "<|message_model|><|content_thinking|>",
            .thoughtClosing = "<|end_message|>",
            .replyOpening = "<|message_model|><|content_text|>",
            .replyClosing = "<|end_message|>",
            .endTokens = {"<|content_model_end_sampling|>"},
            .moves = {{{}, "<|message_model|>", Header},
                      {{}, "<|end_message|>", Start},
                      {{}, "<|content_thinking|>", Thought},
                      {{}, "<|content_text|>", Reply},
                      {{}, "<|content_invoke_tool_json|>", Call}}};
}

AnswerRules gemma4Rules() {
    using enum AnswerPart;
    return {.tokens = {"<|channel>", "<channel|>"},
            .inTemplate = "<|channel>",
            .thoughtOpening = "<|channel>thought\n",
            .thoughtClosing = "<channel|>",
            .endTokens = {"<turn|>", "<|tool_response>"},
            .moves = {{{}, "<|channel>", ThoughtHeader}, {{ThoughtHeader}, "\n", Thought}, {{}, "<channel|>", Reply}}};
}

AnswerRules graniteRules() {
    using enum AnswerPart;
    const ThinkingTags tags = knownThinkingTags.front();
    return {.optionalTokens = {tags.opening, tags.closing, responseTags.opening, responseTags.closing},
            .inTemplate = responseInvitation,
            .invitation = responseInvitation,
            .thoughtOpening = tags.opening,
            .thoughtClosing = tags.closing,
            .replyOpening = responseTags.opening,
            .replyClosing = responseTags.closing,
            .moves = {{{Start}, tags.opening, Thought},
                      {{Thought}, tags.closing, AfterThought},
                      {{Start, AfterThought}, responseTags.opening, WrappedReply},
                      {{WrappedReply}, responseTags.closing, Reply}}};
}

AnswerRules tagRules(const ThinkingTags& tags, bool areTokens) {
    using enum AnswerPart;
    return {.tokens = areTokens ? std::vector{tags.opening, tags.closing} : std::vector<std::string_view>(),
            .thoughtOpening = tags.opening,
            .thoughtClosing = tags.closing,
            .tags = tags,
            .moves = {{{Start}, tags.opening, Thought}, {{Thought}, tags.closing, Reply}}};
}

// The first that fits a model is its format. The last fits every model.
const std::vector<AnswerRules>& knownAnswerRules() {
    static const std::vector<AnswerRules> all{harmonyRules(),
                                              inklingRules(),
                                              gemma4Rules(),
                                              graniteRules(),
                                              tagRules(knownThinkingTags[0], true),
                                              tagRules(knownThinkingTags[1], true),
                                              tagRules(knownThinkingTags[0], false)};
    return all;
}

// The tokens without which a tool call could not be told from the reply, or read. A row counts if a model has all of
// it.
const std::vector<std::vector<std::string_view>>& knownCallTokens() {
    static const std::vector<std::vector<std::string_view>> all{{"<tool_call>", "</tool_call>"},
                                                                {"<|tool_call|>"},
                                                                {"<|tool_call>", "<tool_call|>", "<|\"|>"},
                                                                {"<|tool_call_start|>", "<|tool_call_end|>"},
                                                                {"[TOOL_CALLS]", "[ARGS]"}};
    return all;
}

std::vector<TokenId> tokensNamed(const Tokenizer& tokenizer, std::span<const std::string_view> names) {
    std::vector<TokenId> ids;
    for (const std::string_view name : names) {
        if (const std::optional<TokenId> id = tokenNamed(tokenizer, name)) {
            ids.push_back(*id);
        }
    }
    return ids;
}

}  // namespace

// A tokenizer may write a space before the token.
std::optional<TokenId> tokenNamed(const Tokenizer& tokenizer, std::string_view name) {
    const std::vector<TokenId> ids = tokenizer.encode(name);
    return !ids.empty() && tokenizer.bytesOf(ids.back()) == name ? std::optional(ids.back()) : std::nullopt;
}

AnswerFormat::AnswerFormat(const Tokenizer& tokenizer, std::string_view chatTemplate) : tokenizer_(&tokenizer) {
    rules_ = &*std::ranges::find_if(knownAnswerRules(), [&](const AnswerRules& rules) {
        const bool fitsTemplate = chatTemplate.find(rules.inTemplate) != std::string_view::npos ||
                                  (chatTemplate.empty() && !rules.tokens.empty());
        return fitsTemplate && tokensNamed(tokenizer, rules.tokens).size() == rules.tokens.size();
    });
    markerTokens_ = tokensNamed(tokenizer, rules_->tokens);
    std::ranges::copy(tokensNamed(tokenizer, rules_->optionalTokens), std::back_inserter(markerTokens_));
    for (const std::vector<std::string_view>& names : knownCallTokens()) {
        if (const std::vector<TokenId> ids = tokensNamed(tokenizer, names); ids.size() == names.size()) {
            callTokens_.insert(callTokens_.end(), ids.begin(), ids.end());
        }
    }
    for (const AnswerMove& move : rules_->moves) {
        markers_.push_back(symbolsOfMarker(move.marker));
    }
}

bool AnswerFormat::isMarkerToken(TokenId id) const {
    return std::ranges::count(markerTokens_, id) > 0;
}

bool AnswerFormat::isShown(TokenId id) const {
    return std::ranges::count(callTokens_, id) > 0 || isThinkingTag(tokenizer_->bytesOf(id));
}

std::vector<TokenId> AnswerFormat::endTokens() const {
    return tokensNamed(*tokenizer_, rules_->endTokens);
}

AnswerFormat::Symbols AnswerFormat::symbolsOfMarker(std::string_view marker) const {
    Symbols symbols;
    while (!marker.empty()) {
        const auto token = std::ranges::find_if(
            markerTokens_, [&](TokenId id) { return marker.starts_with(tokenizer_->bytesOf(id)); });
        const bool isToken = token != markerTokens_.end();
        symbols += isToken ? symbolOfToken(*token) : char32_t{static_cast<unsigned char>(marker.front())};
        marker.remove_prefix(isToken ? tokenizer_->bytesOf(*token).size() : 1);
    }
    return symbols;
}

std::vector<TokenId> AnswerFormat::tokensOf(std::string_view marker) const {
    std::vector<TokenId> ids = tokenizer_->encode(marker);
    if (ids.size() > 1 && tokenizer_->bytesOf(ids.front()) == " ") {
        ids.erase(ids.begin());
    }
    return ids;
}

AnswerFormat::Symbols AnswerFormat::symbolsOf(TokenId id) const {
    if (isMarkerToken(id) || tokenizer_->isControl(id)) {
        return {symbolOfToken(id)};
    }
    Symbols symbols;
    for (const unsigned char byte : tokenizer_->bytesOf(id)) {
        symbols += char32_t{byte};
    }
    return symbols;
}

std::optional<TokenId> AnswerFormat::tokenOf(char32_t symbol) {
    return symbol >= firstTokenSymbol ? std::optional(static_cast<TokenId>(symbol - firstTokenSymbol)) : std::nullopt;
}

AnswerFormat::Match AnswerFormat::match(AnswerPart part, std::u32string_view symbols, bool mayGrow) const {
    for (std::size_t index = 0; index < markers_.size(); ++index) {
        const AnswerMove& move = rules_->moves[index];
        if (!move.from.empty() && std::ranges::count(move.from, part) == 0) {
            continue;
        }
        if (symbols.starts_with(markers_[index])) {
            return {markers_[index].size(), move.to};
        }
        if (mayGrow && markers_[index].starts_with(symbols)) {
            return {};
        }
    }
    return {.symbols = 1};
}

AnswerPart AnswerFormat::partAfter(std::span<const TokenId> prompt) const {
    if (rules_->tokens.empty()) {
        // Some templates have no control tokens, so without a token for the tag only one at the very end counts.
        std::string text;
        std::ranges::for_each(prompt, [&](TokenId id) { text += tokenizer_->bytesOf(id); });
        if (trimmed(text).ends_with(rules_->thoughtOpening)) {
            return AnswerPart::Thought;
        }
        return text.find(rules_->invitation) != std::string::npos ? AnswerPart::Start : AnswerPart::Reply;
    }
    // The model's own turn starts after the last control token that is no marker. A tag before that is somebody's text.
    const auto turn = std::find_if(prompt.rbegin(), prompt.rend(),
                                   [&](TokenId id) { return tokenizer_->isControl(id) && !isMarkerToken(id); });
    Symbols symbols;
    std::for_each(std::find_if(turn.base(), prompt.end(), [&](TokenId id) { return isMarkerToken(id); }), prompt.end(),
                  [&](TokenId id) { symbols += symbolsOf(id); });
    // Where every message has markers, a prompt without any is plain text to be continued.
    AnswerPart part = symbols.empty() && hasReplyMarkers() ? AnswerPart::Reply : AnswerPart::Start;
    for (std::u32string_view rest = symbols; !rest.empty();) {
        Match found = match(part, rest, false);
        if (!found.to && part == AnswerPart::Reply && tokenOf(rest.front())) {
            found = match(AnswerPart::Start, rest, false);  // a template without control tokens has begun a new turn
        }
        part = found.to.value_or(part);
        rest.remove_prefix(found.symbols);
    }
    return part;
}

}  // namespace kvscope
