// What one step did: everything that the inspector shows and `--trace` writes. A record never changes once it is made.
#pragma once

#include "protocol/layer_summary.h"
#include "protocol/request_id.h"
#include "protocol/token_id.h"

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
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

// What one layer holds for a sequence after a step. A layer that does not attend has the range from 0 to the step's
// position, and only one that owns pages has slots.
struct LayerRecord {
    int windowTokens = 0;  // 0 unless it attends to a window
    int first = 0;         // the positions that the last token attended to, as the device saw them
    int last = 0;
    int slots = 0;                    // in the pages that the layer holds after the step
    std::uint64_t bytes = 0;          // of those pages and of the current state, without the state's checkpoints
    std::vector<PositionRange> held;  // the positions in those pages; before the window, they are checkpoints

    // These are as in LayerSummary. A record repeats them because it may outlive its model.
    std::uint64_t stateBytes = 0;
    int source = noValue;
    bool attends = true;

    CacheKind kind() const { return cacheKindOf(*this); }
    bool operator==(const LayerRecord&) const = default;
};

// The layer before its first token.
LayerRecord emptyRecordOf(const LayerSummary& layer);

// The experts that a step's tokens were routed to. It is empty for a model without experts.
struct ExpertRoutes {
    int experts = 0;  // in a layer that has any
    int chosen = 0;   // for each token

    // [layers, chosen], for the last token, in the router's order. The ids are noValue in a layer without experts.
    std::vector<RoutedExpert> routes;

    // [layers, experts]: how many of the step's other tokens went to each. It is empty if there were no others.
    std::vector<int> earlierCounts;

    int layerCount() const { return chosen > 0 ? static_cast<int>(routes.size()) / chosen : 0; }
    std::span<const RoutedExpert> of(int layer) const;  // empty for a layer without experts
    bool operator==(const ExpertRoutes&) const = default;
};

// The first sampler, in their order, that ruled a token out. `Mask` is a constraint, or an id that has no token.
enum class CutBy : std::uint8_t { Nothing, Mask, Greedy, TopK, TopP, MinP };

// The names that files use, in the order of the enumerators.
inline constexpr std::array<std::string_view, 6> cutNames{"", "mask", "greedy", "top_k", "top_p", "min_p"};

// How the samplers treated a token.
struct SamplerVerdict {
    float chance = 0;   // the probability of being sampled, after all samplers
    float penalty = 0;  // what the penalties and the bias took off its logit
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
        bool isRecurrent = false;    // each page is a slot with the state of every recurrent layer

        bool operator==(const Group&) const = default;
    };

    // A sequence that is under way. A paused one keeps its pages until it is preempted, and a waiting one has none.
    struct Holder {
        int sequence = 0;
        std::vector<std::vector<int>> pages;  // [groups, positions / 16]: an index into Group::pages, or -1
        RequestId request = 0;                // each request numbers its own sequences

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

    // The lengths, in rising order, after which the recurrent state is kept for a rewind. The current state is not one.
    std::vector<int> checkpoints;
    ExpertRoutes experts;
    RequestId request = 0;  // with `sequence`, it names this record's holder in `pages`
};

// The memory of the recurrent state's checkpoints, in all layers.
std::uint64_t checkpointBytesOf(const StepRecord& record);

using SharedStepRecord = std::shared_ptr<const StepRecord>;

}  // namespace kvscope
