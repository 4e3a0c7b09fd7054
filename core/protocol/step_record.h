// What one step did: everything that the inspector shows and `--trace` writes. A record never changes once it is made.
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

// The half-open range of positions [begin, end).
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

// The names that files use, in the order of the enumerators.
inline constexpr std::array<std::string_view, 6> cutNames{"", "mask", "greedy", "top_k", "top_p", "min_p"};

// How the samplers treated a token.
struct SamplerVerdict {
    float chance = 0;   // the probability of being sampled, after all samplers
    float penalty = 0;  // what the repeat penalty took off its logit
    CutBy cutBy = CutBy::Nothing;

    bool operator==(const SamplerVerdict&) const = default;
};

struct ScoredToken {
    TokenId id = 0;
    std::string label;  // valid UTF-8
    float logit = 0;
    float probability = 0;                  // the model's own softmax, before any sampler
    bool blocked = false;                   // the answer's schema or regular expression forbids the token
    std::optional<SamplerVerdict> verdict;  // may be missing from a record that was read from a file
};

struct GeneratedToken {
    int step = 0;  // counts the answer's tokens from 0
    ScoredToken chosen;
    float entropy = 0;                        // nats
    std::vector<ScoredToken> top;             // the most likely first
    std::string text;                         // what this token adds to the answer; empty while text is held back
    std::optional<float> blockedProbability;  // the total probability that a constraint blocked; empty without one
    bool isForced = false;                    // the user put `chosen` in place of the sampled token
};

enum class PageUse : std::uint8_t {
    Free,
    Cached,  // no sequence uses the page; it stays in the prefix cache until it is evicted
    Own,     // one sequence uses the page
    Shared,  // several sequences use the page
};

// Who uses each page of the cache, at one moment.
struct PageMap {
    // Layers with the same window size form a group, and share their pages.
    struct Group {
        int windowTokens = 0;        // 0 where every position is kept
        std::vector<PageUse> pages;  // every page that has been allocated so far

        bool operator==(const Group&) const = default;
    };

    // A sequence that is under way. A paused one keeps its pages until it is preempted, and a waiting one has none.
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
    int fedTokens = 0;     // more than 1 for a prefill chunk
    int promptTokens = 0;  // positions below this are the prompt's
    int cachedTokens = 0;  // positions below this were reused from earlier turns
    double seconds = 0;
    std::vector<LayerRecord> layers;
    std::optional<GeneratedToken> generated;  // empty for a prefill chunk that is not the last
    int sequence = 0;
    std::shared_ptr<const PageMap> pages;  // only on an interactive engine; records share an unchanged map
};

using SharedStepRecord = std::shared_ptr<const StepRecord>;

}  // namespace kvscope
