// What one step did: all that the inspector draws and `--trace` writes. A record never changes once it is made.
#pragma once

#include "protocol/token_id.h"

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

// The positions from `begin` up to, but without, `end`.
struct PositionRange {
    int begin = 0;
    int end = 0;

    bool operator==(const PositionRange&) const = default;
};

struct LayerRecord {
    int windowTokens = 0;  // 0 for a full layer
    int first = 0;         // the positions that the last token attended to, as the device saw them
    int last = 0;
    int slots = 0;  // in the pages that the layer holds after the step
    std::uint64_t bytes = 0;
    std::vector<PositionRange> held;  // the positions in those pages; before the window, they are checkpoints

    const char* kind() const { return windowTokens > 0 ? "sliding" : "full"; }
    bool operator==(const LayerRecord&) const = default;
};

// The first sampler, in their order, that ruled a token out. `Mask` is a constraint, or an id that has no token.
enum class CutBy : std::uint8_t { Nothing, Mask, Greedy, TopK, TopP, MinP };

// As files write them, by the enumerator's number.
inline constexpr std::array<std::string_view, 6> cutNames{"", "mask", "greedy", "top_k", "top_p", "min_p"};

// What the samplers made of a token.
struct SamplerVerdict {
    float chance = 0;   // of being drawn, after all of them
    float penalty = 0;  // what the repeat penalty took off its logit
    CutBy cutBy = CutBy::Nothing;

    bool operator==(const SamplerVerdict&) const = default;
};

struct ScoredToken {
    TokenId id = 0;
    std::string label;  // valid UTF-8
    float logit = 0;
    float probability = 0;                  // the model's own softmax, before any sampler
    bool blocked = false;                   // by the answer's schema or regular expression
    std::optional<SamplerVerdict> verdict;  // a file may lack it
};

struct GeneratedToken {
    int step = 0;  // counts the answer's tokens from 0
    ScoredToken chosen;
    float entropy = 0;                        // nats
    std::vector<ScoredToken> top;             // likeliest first
    std::string text;                         // what this token adds to the answer; empty while text is held back
    std::optional<float> blockedProbability;  // of all that a schema or regular expression blocked; empty with none
    bool isForced = false;                    // the user put `chosen` in place of the token that was drawn
};

enum class PageUse : std::uint8_t {
    Free,
    Cached,  // by no sequence: it waits in the prefix cache, and can be evicted
    Own,     // by one sequence
    Shared,  // by several
};

// Who uses each page of the cache, at one moment.
struct PageMap {
    // The layers with one window share their pages.
    struct Group {
        int windowTokens = 0;        // 0 where every position is kept
        std::vector<PageUse> pages;  // all that have been in use

        bool operator==(const Group&) const = default;
    };

    // One that is under way. A paused or waiting one holds no page.
    struct Holder {
        int sequence = 0;
        std::vector<std::vector<int>> pages;  // [groups, positions / 16]: an index into Group::pages, or -1

        bool operator==(const Holder&) const = default;
    };

    std::vector<Group> groups;
    std::vector<Holder> holders;

    bool operator==(const PageMap&) const = default;
};

struct StepRecord {
    int position = 0;      // of the last token fed in
    int fedTokens = 0;     // more than 1 for a prompt chunk
    int promptTokens = 0;  // positions below this are the prompt's
    int cachedTokens = 0;  // positions below this were reused from earlier turns
    double seconds = 0;
    std::vector<LayerRecord> layers;
    std::optional<GeneratedToken> generated;  // empty for a prompt chunk before the last
    int sequence = 0;
    std::shared_ptr<const PageMap> pages;  // for an interactive engine only; records share it while it stays the same
};

using SharedStepRecord = std::shared_ptr<const StepRecord>;

}  // namespace kvscope
