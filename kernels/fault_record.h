// What a kernel's guard leaves behind when it refuses an access.
#pragma once

#include "portable.h"

#include <cstdint>

namespace kvscope {

enum class FaultKind : std::int32_t {
    None,
    CacheOverflow,     // index: the slot; limit: the slots that the sequence may have
    CacheNotFilled,    // index: the slot; limit: none
    StalePage,         // index: the page; limit: none, or the number of pages if it is past them
    PositionMismatch,  // index: the position found; limit: the position expected
    TokenOutOfRange,   // index: the id; limit: the table's rows
    MaskMismatch,      // index: the mask's size; limit: the number of logits
    GrammarDeadEnd,    // the mask allows no token
    NonFinite,         // index: the element of the row; limit: none
    OutOfMemory,
    DeviceLost,
    StaleState,        // index: the state slot; limit: none, or the number of slots if it is past them
    ExpertOutOfRange,  // index: the expert's id; limit: the number of experts
};

// In the order in which a layer runs them.
enum class Operation : std::int32_t {
    Embed,
    Recurrence,
    CacheWrite,
    Attention,
    AttentionOutput,  // any mixer's result joins the residual stream
    Experts,
    FeedForward,
    Logits,
    Sample,
};

inline constexpr std::int32_t noValue = -1;  // a layer or limit that does not apply

struct FaultSite {
    FaultKind kind = FaultKind::None;
    Operation operation = Operation::Embed;
    std::int32_t layer = noValue;
    std::int32_t position = 0;  // of the token being computed
    std::int32_t index = 0;
    std::int32_t limit = noValue;
};

// One per sequence and step. Of all the guards that fail, it keeps the one that comes first.
struct FaultRecord {
    FaultSite site;
    std::uint32_t hits = 0;         // failed guards in the winner's operation and layer
    std::int32_t kernel = noValue;  // CUDA: the winner's kernel, and its linear block and thread index
    std::int32_t block = noValue;
    std::int32_t thread = noValue;
    std::uint32_t lock = 0;  // CUDA: a version number, odd while the fields above change
};

// Orders the operations of a whole step: the embedding, then layer by layer, then the logits.
KVSCOPE_PORTABLE std::int64_t stageOf(const FaultSite& site) {
    const std::int64_t layer = site.operation >= Operation::Logits ? INT32_MAX : site.layer;
    return layer * 16 + static_cast<std::int64_t>(site.operation);
}

// Counts a failed guard in `record`, and returns whether it is now the first. The caller holds the record's lock.
KVSCOPE_PORTABLE bool mergeFault(FaultRecord& record, const FaultSite& site) {
    const FaultSite& best = record.site;
    if (best.kind == FaultKind::None || stageOf(site) < stageOf(best)) {
        record.hits = 1;
    } else if (stageOf(site) > stageOf(best)) {
        return false;
    } else {
        ++record.hits;
        if (site.position > best.position || (site.position == best.position && site.index >= best.index)) {
            return false;
        }
    }
    record.site = site;
    return true;
}

}  // namespace kvscope
