#include "engine/prompt_history.h"

#include "engine/sequence.h"
#include "engine/text_change.h"
#include "plain_text.h"
#include "text/chat/roles.h"
#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <string>
#include <utility>

namespace kvscope {
namespace {

// Two texts share content where they have the same run of this many tokens, at any positions.
constexpr int gramTokens = 8;

// Finds the runs of `gramTokens` tokens of one text by their hashes.
class GramTable {
public:
    explicit GramTable(std::span<const TokenId> tokens)
        : slots_(std::bit_ceil(2 * tokens.size() + 2)), filter_(slots_.size()) {
        for (int position = 0; position + gramTokens <= std::ssize(tokens); ++position) {
            const std::uint64_t hash = hashOf(&tokens[position]);
            slots_[slotOf(hash)] = {static_cast<std::uint32_t>(hash), position};
            filter_[homeOf(hash)] |= filterBitsOf(hash);
        }
    }

    // Returns the last position of the run that starts at `gram`, or noValue.
    int find(const TokenId* gram) const {
        const std::uint64_t hash = hashOf(gram);
        if ((filter_[homeOf(hash)] & filterBitsOf(hash)) != filterBitsOf(hash)) {
            return noValue;
        }
        const Slot& slot = slots_[slotOf(hash)];
        return slot.check == static_cast<std::uint32_t>(hash) ? slot.position : noValue;
    }

private:
    struct Slot {
        std::uint32_t check = 0;
        int position = noValue;
    };

    static std::uint64_t hashOf(const TokenId* gram) {
        std::array<std::uint64_t, gramTokens * sizeof(TokenId) / sizeof(std::uint64_t)> words{};
        std::memcpy(words.data(), gram, sizeof words);
        std::uint64_t hash = 0;
        for (const std::uint64_t word : words) {
            hash = (hash ^ word) * 0x9E3779B97F4A7C15;
            hash ^= hash >> 32;
        }
        return hash;
    }

    static std::uint8_t filterBitsOf(std::uint64_t hash) {
        return static_cast<std::uint8_t>(1U << hash % 8 | 1U << hash / 8 % 8);
    }

    std::size_t homeOf(std::uint64_t hash) const { return hash >> (64 - std::countr_zero(slots_.size())); }

    // The search is bounded, so that no text can make it slow. At worst a run displaces another and goes unnoticed.
    std::size_t slotOf(std::uint64_t hash) const {
        constexpr int mostProbes = 32;
        std::size_t index = homeOf(hash);
        for (int probes = 1; probes < mostProbes && slots_[index].position != noValue &&
                             slots_[index].check != static_cast<std::uint32_t>(hash);
             ++probes) {
            index = (index + 1) & (slots_.size() - 1);
        }
        return index;
    }

    std::vector<Slot> slots_;
    std::vector<std::uint8_t> filter_;  // a Bloom filter, which rules out most absent runs without a search
};

// Counts the tokens of `later`, from `first` on, that lie in a run which `earlier` has too.
int countSharedTokens(std::span<const TokenId> earlier, std::span<const TokenId> later, int first) {
    const GramTable grams(earlier);
    int count = 0;
    int countedEnd = first;
    for (int position = 0; position + gramTokens <= std::ssize(later); ++position) {
        if (const int end = position + gramTokens; end > countedEnd && grams.find(&later[position]) != noValue) {
            count += end - std::max(position, countedEnd);
            countedEnd = end;
        }
    }
    return std::min(count, static_cast<int>(earlier.size()));
}

// Returns the text from about `bytesBefore` bytes before the token at `position` to about `bytesAfter` after its start.
std::string spellAround(const Tokenizer* tokenizer, std::span<const TokenId> tokens, int position,
                        std::size_t bytesBefore, std::size_t bytesAfter) {
    std::string number;
    const auto spell = [&](TokenId id) -> std::string_view {
        if (tokenizer != nullptr && tokenizer->hasToken(id)) {
            return tokenizer->bytesOf(id);
        }
        number = std::to_string(id) + ' ';
        return number;
    };
    int next = position;
    std::size_t spelledBefore = 0;
    while (next > 0 && spelledBefore < bytesBefore) {
        spelledBefore += spell(tokens[--next]).size();
    }
    std::string text;
    while (next < std::ssize(tokens) && text.size() < spelledBefore + bytesAfter) {
        text += spell(tokens[next++]);
    }
    return text;
}

// Whether the token at `position` lies in the rendering of `content`, or at its very edge.
bool liesInContent(const Tokenizer* tokenizer, std::span<const TokenId> tokens, int position,
                   std::string_view content) {
    constexpr std::size_t openingBytes = 32;
    constexpr std::size_t slackBytes = 16;
    const std::string_view opening = trimmed(content).substr(0, openingBytes);
    return !opening.empty() &&
           spellAround(tokenizer, tokens, position, content.size() + slackBytes, opening.size() + slackBytes)
                   .find(opening) != std::string::npos;
}

std::uint64_t exactHashOf(std::string_view text) {
    return std::hash<std::string_view>()(text);
}

// Any two prompts have a few runs in common, such as the template's own text, and those are not worth a report.
bool isCostly(const CacheMiss& miss, int sharedTokens, int shorterRestTokens) {
    if (miss.change != CacheMiss::Change::Other) {
        return sharedTokens >= pageTokens;
    }
    const bool isSameConversation =
        miss.cause == CacheMiss::Cause::TemplateRewrite || miss.cause == CacheMiss::Cause::DroppedTurns;
    return sharedTokens >= 2 * pageTokens && (isSameConversation || 4 * sharedTokens >= shorterRestTokens);
}

}  // namespace

std::optional<CacheMiss> PromptHistory::start(const PromptInUse& text, int cachedTokens) {
    Entry entry = entryOf(text);
    std::optional<CacheMiss> miss = explain(entry, text.prompt, cachedTokens);
    add(std::move(entry));
    return miss;
}

void PromptHistory::end(const PromptInUse& text, const Answer& answer) {
    Entry entry = entryOf(text);
    entry.promptTokens = std::min(entry.promptTokens, answer.promptTokens);
    if (answer.toolCalls.empty()) {  // a call comes back in other fields, and its text is written anew
        const std::string_view reply = answer.thought ? answer.thought->replyIn(answer.text) : answer.text;
        entry.answerHashes = {exactHashOf(trimmed(answer.text)), exactHashOf(trimmed(reply))};
    }
    add(std::move(entry));
}

PromptHistory::Entry PromptHistory::entryOf(const PromptInUse& text) {
    const auto partOf = [](std::initializer_list<std::string_view> fields) {
        Part part;
        for (const std::string_view field : fields) {
            part = {part.hash * 31 + exactHashOf(field), part.unorderedHash * 31 + unorderedHashOf(field)};
        }
        return part;
    };
    Entry entry{.request = text.request,
                .tokens = {text.tokens.begin(), text.tokens.end()},
                .promptTokens = static_cast<int>(text.tokens.size()),
                .droppedTurns = text.droppedTurns};
    if (const auto* plain = std::get_if<std::string>(&text.prompt)) {
        entry.parts = {partOf({*plain})};
    } else if (const auto* messages = std::get_if<std::vector<Message>>(&text.prompt)) {
        entry.hasMessages = true;
        for (const Message& message : *messages) {
            if (entry.systemMessages == entry.parts.size() && standardRole(message.role) == "system") {
                ++entry.systemMessages;
            }
            entry.parts.push_back(partOf({message.role, message.content, message.otherFields}));
        }
    }
    if (const auto tools = text.prompt.variables.find("tools"); tools != text.prompt.variables.end()) {
        entry.tools = partOf({tools->second});
    }
    return entry;
}

// A text takes the place of those that it continues, so a long conversation is remembered only once.
void PromptHistory::add(Entry entry) {
    entries_.remove_if([&entry](const Entry& earlier) {
        return earlier.tokens.size() <= entry.tokens.size() &&
               std::equal(earlier.tokens.begin(), earlier.tokens.end() - 1, entry.tokens.begin());
    });
    auto kept = entries_.begin();
    for (std::size_t count = 1, tokens = 0;
         kept != entries_.end() && count < mostPrompts && tokens + kept->tokens.size() <= mostTokens; ++count) {
        tokens += kept->tokens.size();
        ++kept;
    }
    entries_.erase(kept, entries_.end());
    entries_.push_front(std::move(entry));
}

// The match has no entry if there is nothing to report, as when the text whose start agrees for longest does not part
// from `tokens` at all.
PromptHistory::Match PromptHistory::findClosest(std::span<const TokenId> tokens) const {
    std::vector<Match> matches;
    std::pair<int, bool> longest(0, true);  // the common tokens, and whether one text holds the other
    for (const Entry& entry : entries_) {
        const int common = commonLength(entry.tokens, tokens);
        // A difference in the last token is no miss: an answer's was never fed in, and a prompt's must be fed in again.
        const std::pair agreement(common, common + 1 >= std::min(std::ssize(entry.tokens), std::ssize(tokens)));
        longest = matches.empty() ? agreement : std::max(longest, agreement);
        matches.push_back({&entry, common});
    }
    if (longest.second) {
        return {};
    }

    // An earlier text is read in runs that do not overlap, since the table has a run for every position.
    const GramTable grams(tokens);
    std::vector<const Entry*> countedFor(tokens.size());  // so that a run which is often repeated counts once
    Match closest;
    int mostShared = -1;
    for (const Match& match : matches) {
        const std::span<const TokenId> earlier = match.entry->tokens;
        const auto size = static_cast<int>(earlier.size());
        int shared = match.commonTokens;
        for (int next = shared; next + gramTokens <= size && shared + size - next > mostShared; next += gramTokens) {
            const int position = grams.find(&earlier[next]);
            if (position >= match.commonTokens && std::exchange(countedFor[position], match.entry) != match.entry) {
                shared += gramTokens;
            }
        }
        if (shared > mostShared && match.commonTokens + 1 < size) {
            mostShared = shared;
            closest = match;
        }
    }
    const bool sharesOnlyItsStart = mostShared == closest.commonTokens;
    return reports_ == Reports::CostlyChanges && sharesOnlyItsStart ? Match() : closest;
}

std::optional<CacheMiss> PromptHistory::explain(const Entry& later, const Prompt& prompt, int cachedTokens) const {
    const auto [earlier, common] = findClosest(later.tokens);
    if (earlier == nullptr) {
        return std::nullopt;
    }
    const auto earlierRest = std::span(earlier->tokens).subspan(common);
    const auto laterRest = std::span(later.tokens).subspan(common);
    const int shared = countSharedTokens(earlierRest, laterRest, std::max(0, cachedTokens - common));

    // Where two prompts differ near their ends, the earlier one's answer is no part of the difference.
    const auto compared = std::span(earlier->tokens)
                              .first(common < earlier->promptTokens ? earlier->promptTokens : earlier->tokens.size());
    const TextChange change = compareTexts(spellAround(tokenizer_, compared, common, comparedBytes, comparedBytes),
                                           spellAround(tokenizer_, later.tokens, common, comparedBytes, comparedBytes));
    CacheMiss miss{.token = common,
                   .change = tokenizer_ != nullptr ? change.kind : CacheMiss::Change::Other,
                   .recomputedTokens = std::max(0, common - cachedTokens) + shared,
                   .diff = change.diff,
                   .hasMessages = later.hasMessages};
    if (miss.diff) {
        miss.diff->earlierRequest = earlier->request;
    }
    if (earlier->hasMessages && later.hasMessages) {
        locate(*earlier, later, std::get<std::vector<Message>>(prompt), miss);
    } else if (!earlier->parts.empty() && !later.parts.empty()) {
        noteOrder(earlier->parts.front(), later.parts.front(), miss);
    }
    const auto shorterRest = static_cast<int>(std::min(earlierRest.size(), laterRest.size()));
    return reports_ == Reports::EveryChange || isCostly(miss, shared, shorterRest) ? std::optional(miss) : std::nullopt;
}

// Things that change places may lie too far apart for the diff to show it.
void PromptHistory::noteOrder(const Part& earlier, const Part& later, CacheMiss& miss) {
    using Change = CacheMiss::Change;
    if (earlier.hash != later.hash && earlier.unorderedHash == later.unorderedHash &&
        miss.change != Change::WhiteSpace && miss.change != Change::Timestamp) {
        miss.change = Change::Order;
    }
}

// Sets the cause of a miss between two conversations. Several things may differ, and the one at the token counts.
void PromptHistory::locate(const Entry& earlier, const Entry& later, const std::vector<Message>& messages,
                           CacheMiss& miss) const {
    using Cause = CacheMiss::Cause;
    const auto [earlierPart, laterPart] = std::ranges::mismatch(earlier.parts, later.parts);
    const std::size_t index = laterPart - later.parts.begin();
    const bool bothHaveIt = earlierPart != earlier.parts.end() && index < messages.size();
    const bool isAnswerEdited =
        !bothHaveIt && index < messages.size() && !earlier.answerHashes.empty() &&
        std::ranges::count(earlier.answerHashes, exactHashOf(trimmed(messages[index].content))) == 0;
    const bool isEdited = bothHaveIt || isAnswerEdited;
    const bool isInMessage = isEdited && liesInContent(tokenizer_, later.tokens, miss.token, messages[index].content);

    // A client that drops turns goes on with a later message of the same conversation, and with the one after that.
    const auto resumed = std::span(later.parts).subspan(index, std::min<std::size_t>(2, messages.size() - index));
    const bool skipsMessages = reports_ == Reports::CostlyChanges && bothHaveIt && index >= earlier.systemMessages &&
                               !std::ranges::search(std::span(earlier.parts).subspan(index + 1), resumed).empty();

    if (!isInMessage && earlier.tools != later.tools) {
        miss.cause = Cause::Tools;
        noteOrder(earlier.tools, later.tools, miss);
    } else if (skipsMessages) {
        miss.cause = Cause::DroppedTurns;
    } else if (isInMessage || (isEdited && miss.change != CacheMiss::Change::Timestamp)) {
        miss.cause = index < std::max(earlier.systemMessages, later.systemMessages) ? Cause::SystemPrompt : Cause::Edit;
        if (bothHaveIt) {
            noteOrder(*earlierPart, *laterPart, miss);
        }
    } else {
        miss.cause = earlier.droppedTurns != later.droppedTurns ? Cause::DroppedTurns : Cause::TemplateRewrite;
    }
    if (miss.cause == Cause::DroppedTurns) {
        miss.change = CacheMiss::Change::Other;  // two different turns face each other there
    }
}

}  // namespace kvscope
