// Remembers recent prompts with their answers, to say where a new prompt parts from the closest one and at what cost.
#pragma once

#include "protocol/answer.h"
#include "protocol/prompt.h"

#include <list>
#include <optional>
#include <span>
#include <vector>

namespace kvscope {

class Tokenizer;

// An answer's text as it stands.
struct PromptInUse {
    const Prompt& prompt;
    std::span<const TokenId> tokens;  // the prompt's, and then the answer's so far
    std::size_t droppedTurns = 0;
    RequestId request = 0;
};

// Of the messages and the tools it keeps only hashes. Its time is linear in the new prompt and in `mostTokens`.
class PromptHistory {
public:
    static constexpr std::size_t mostPrompts = 256;
    static constexpr std::size_t mostTokens = 1 << 19;  // in all prompts but the newest

    enum class Reports {
        EveryChange,    // for the chat, where each prompt follows from an earlier one
        CostlyChanges,  // for clients, whose prompts are often unrelated: the two must have much in common afterwards
    };

    // `tokenizer` may be null, and must outlive the history.
    PromptHistory(const Tokenizer* tokenizer, Reports reports) : tokenizer_(tokenizer), reports_(reports) {}

    // Remembers a prompt whose answer starts, and returns where it parts from the earlier one with which it shares the
    // most content. There is no miss if it continues or repeats an earlier text.
    std::optional<CacheMiss> start(const PromptInUse& text, int cachedTokens);

    // Remembers the prompt with its answer.
    void end(const PromptInUse& text, const Answer& answer);

private:
    // A message, the tool list, or a whole plain text.
    struct Part {
        std::uint64_t hash = 0;
        std::uint64_t unorderedHash = 0;

        bool operator==(const Part&) const = default;
    };

    struct Entry {
        RequestId request = 0;
        std::vector<TokenId> tokens;
        int promptTokens = 0;
        std::size_t droppedTurns = 0;
        std::vector<Part> parts;  // the messages, or the plain text; empty for token ids
        std::size_t systemMessages = 0;
        bool hasMessages = false;
        Part tools;
        std::vector<std::uint64_t> answerHashes;  // of the contents in which the answer may come back; empty for any
    };

    struct Match {
        const Entry* entry = nullptr;
        int commonTokens = 0;
    };

    static Entry entryOf(const PromptInUse& text);
    void add(Entry entry);
    Match findClosest(std::span<const TokenId> tokens) const;
    std::optional<CacheMiss> explain(const Entry& later, const Prompt& prompt, int cachedTokens) const;
    void locate(const Entry& earlier, const Entry& later, const std::vector<Message>& messages, CacheMiss& miss) const;
    static void noteOrder(const Part& earlier, const Part& later, CacheMiss& miss);

    const Tokenizer* tokenizer_;
    Reports reports_;
    std::list<Entry> entries_;  // the newest first
};

}  // namespace kvscope
