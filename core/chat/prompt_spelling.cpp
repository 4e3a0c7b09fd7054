#include "chat/prompt_spelling.h"

#include "chat/context_window.h"
#include "utf8.h"

#include <limits>

namespace kvscope {

SpelledPrompt spell(const Model& model, const SpellPrompt& command) {
    if (!model.tokenizer) {
        throw Error("{} has no tokenizer, so it can take token ids only.", model.name);
    }
    const Tokenizer& tokenizer = *model.tokenizer;
    SpelledPrompt spelled;
    if (const auto* ids = std::get_if<std::vector<TokenId>>(&command.prompt)) {
        spelled = {tokenizer.decode(*ids), *ids};
    } else if (const auto* text = std::get_if<std::string>(&command.prompt)) {
        requireUtf8(*text, "The text");
        spelled = {*text, command.addsBos ? tokenizer.encodeCompletion(*text) : tokenizer.encode(*text)};
    } else {
        const ContextWindow context(model, command.prompt, std::numeric_limits<int>::max(), OnFull::Stop,
                                    [](const std::string&) {});
        spelled = {context.promptText(), {context.tokens().begin(), context.tokens().end()}};
    }
    spelled.pieces.reserve(spelled.ids.size());
    for (const TokenId id : spelled.ids) {
        spelled.pieces.emplace_back(tokenizer.bytesOf(id));
    }
    return spelled;
}

}  // namespace kvscope
