#include "text/tokenizer/control_tokens.h"

#include "plain_text.h"
#include "text/tokenizer/vocabulary.h"

namespace kvscope {
namespace {

bool looksLikeChatMarker(std::string_view content) {
    return (content.starts_with("<|") && content.ends_with("|>")) ||
           (content.starts_with("<｜") && content.ends_with("｜>")) ||
           isOneOf(content, {"<start_of_turn>", "<end_of_turn>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]",
                             "[/SYSTEM_PROMPT]", "<<SYS>>", "<</SYS>>"});
}

}  // namespace

TokenSet findControlTokens(std::span<const AddedToken> addedTokens, const TokenizerSettings& settings,
                           std::span<const TokenId> stopTokens) {
    std::set<std::string> special = settings.specialTokens;
    for (const AddedToken& token : addedTokens) {
        if (token.special) {
            special.insert(token.content);
        }
    }
    // If <s> is a special token (Phi-3), </s> ends a text. If <s> is HTML (Gemma), so is </s>.
    if (special.contains("<s>")) {
        special.insert("</s>");
    }
    TokenSet control;
    for (const AddedToken& token : addedTokens) {
        if (special.contains(token.content) || looksLikeChatMarker(token.content)) {
            control.add(token.id);
        }
    }
    for (const TokenId id : stopTokens) {
        if (id >= 0 && id <= maxTokenId) {
            control.add(id);
        }
    }
    return control;
}

}  // namespace kvscope
