#include "diagnose/padding.h"

#include "error.h"
#include "model/model.h"

#include <algorithm>

namespace kvscope {
namespace {

// The first token of a plain text and of a chat, where that is a special token.
std::vector<TokenId> openingTokensOf(const Model& model) {
    std::vector<TokenId> tokens = model.tokenizer->encodeCompletion("");
    if (!model.chatTemplate) {
        return tokens;
    }
    try {
        const std::vector<Message> chat{{"user", "Hello"}};
        const std::vector<TokenId> prompt = model.tokenizer->encodePrompt(model.chatTemplate->render(chat).prompt);
        if (!prompt.empty() && model.tokenizer->isControl(prompt.front())) {
            tokens.push_back(prompt.front());
        }
    } catch (const Error&) {
        return tokens;  // the doctor's own check of the template reports this
    }
    return tokens;
}

}  // namespace

bool SpecialIds::pads(TokenId id) const {
    return std::ranges::count(pad, id) > 0 || std::ranges::count(eos, id) > 0;
}

bool SpecialIds::begins(TokenId id) const {
    return std::ranges::count(bos, id) > 0;
}

SpecialIds specialIdsOf(const Model& model, std::span<const TokenId> row) {
    SpecialIds special{model.generation.padTokens, model.generation.beginTokens, model.generation.endTokens};
    if (!model.tokenizer) {
        return special;
    }
    // The configs of GPT-2 and Qwen name their EOS as the BOS too, but no text of theirs begins with it.
    std::erase_if(special.bos, [&special](TokenId id) { return special.pads(id); });
    std::ranges::copy(openingTokensOf(model), std::back_inserter(special.bos));
    if (leadingRunOf(row) > 1 && model.tokenizer->isControl(row.front()) && !special.begins(row.front())) {
        special.pad.push_back(row.front());
    }
    return special;
}

int leadingRunOf(std::span<const TokenId> row) {
    return static_cast<int>(std::ranges::find_if(row, [row](TokenId id) { return id != row.front(); }) - row.begin());
}

int leadingPaddingOf(std::span<const TokenId> row, const SpecialIds& special) {
    if (row.empty()) {
        return 0;
    }
    const int run = leadingRunOf(row);
    if (special.begins(row.front())) {
        return special.pads(row.front()) || run > 2 ? run - 1 : 0;
    }
    return special.pads(row.front()) ? std::min(run, static_cast<int>(row.size()) - 1) : 0;
}

}  // namespace kvscope
