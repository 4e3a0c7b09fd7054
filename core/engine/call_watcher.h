// Notices when free text turns into a tool call, so that a grammar is needed only from then on.
#pragma once

#include "chat/answer_text.h"
#include "grammar/grammar.h"

#include <memory>
#include <utility>

namespace kvscope {

// It reads the answer a second time, because the answer's own text may be held back for a stop string.
class CallWatcher {
public:
    CallWatcher(const Model& model, const AnswerText::Beginning& beginning, CallGrammar grammar)
        : text_(model, beginning, {}), grammar_(std::move(grammar)),
          freesText_(beginning.calls->offered.allowsSeveral &&
                     beginning.calls->offered.format.rules->endToken.empty()) {}

    // Whether the text after a block of calls is free again. If not, the answer must end there.
    bool freesText() const { return freesText_; }

    // These return a matcher for the rest of a block of calls if they began one, and otherwise null.
    std::unique_ptr<TokenMatcher> open(const std::string& text) {
        text_.open(text);
        return matcherOfNewBlock();
    }

    std::unique_ptr<TokenMatcher> push(TokenId id) {
        text_.push(id);
        return matcherOfNewBlock();
    }

private:
    std::unique_ptr<TokenMatcher> matcherOfNewBlock() {
        text_.takePieces();
        std::optional<std::string> written = text_.takeNewBlock();
        return written ? grammar_.takeOver(std::move(*written)) : nullptr;
    }

    AnswerText text_;
    CallGrammar grammar_;
    bool freesText_;
};

}  // namespace kvscope
