#include "protocol/fault.h"

#include "plain_text.h"

#include <fmt/format.h>

#include <array>
#include <tuple>

namespace kvscope {
namespace {

constexpr const char* engineBugRemedy =
    "Send the message again. If it happens again, it is a bug in KVScope: please report it with this text.";

// Both lists are in the order of the enumerators.
constexpr auto faultKindNames =
    std::to_array<std::string_view>({"none", "cache_overflow", "cache_not_filled", "stale_page", "position_mismatch",
                                     "token_out_of_range", "mask_mismatch", "grammar_dead_end", "non_finite",
                                     "out_of_memory", "device_lost", "stale_state", "expert_out_of_range"});
constexpr std::array operationNames{"embedding", "recurrence",   "cache_write", "attention", "attention_output",
                                    "experts",   "feed_forward", "logits",      "sample"};

const char* whatIsNotFinite(Operation operation) {
    switch (operation) {
    case Operation::CacheWrite: return "the new queries, keys and values is NaN or too large for the cache's fp16";
    case Operation::Recurrence: return "a recurrent layer's result is NaN or infinite";
    case Operation::AttentionOutput: return "the residual stream is NaN or infinite after attention or recurrence";
    case Operation::Experts: return "the experts' result is NaN or infinite";
    case Operation::FeedForward: return "the residual stream is NaN or infinite after the feed-forward part";
    default: return "the logits is NaN or infinite";
    }
}

std::string messageFor(const FaultSite& site) {
    const std::string where = site.layer == noValue
                                  ? fmt::format("At position {}", site.position)
                                  : fmt::format("In layer {} at position {}", site.layer, site.position);
    const bool isOfState = site.operation == Operation::Recurrence;
    switch (site.kind) {
    case FaultKind::CacheOverflow:
        if (isOfState) {
            return fmt::format("{}, the recurrent state has nowhere to go, since the cache ends after {} tokens.",
                               where, site.limit);
        }
        return fmt::format("{}, slot {} lies past a cache of {} slots.", where, site.index, site.limit);
    case FaultKind::CacheNotFilled:
        if (isOfState) {
            return fmt::format("{}, the recurrent state after position {} is needed, but was never written.", where,
                               site.index);
        }
        return fmt::format("{}, attention needs slot {}, which was never written.", where, site.index);
    case FaultKind::StalePage:
        return fmt::format("{}, the page table points at page {}, which is no longer its own.", where, site.index);
    case FaultKind::StaleState:
        return fmt::format("{}, the sequence's recurrent state is in slot {}, which is no longer its own.", where,
                           site.index);
    case FaultKind::ExpertOutOfRange:
        return fmt::format("{}, the token is routed to expert {}, but the layer has only {} experts.", where,
                           site.index, site.limit);
    case FaultKind::PositionMismatch:
        if (isOfState) {
            return fmt::format("{}, the recurrent state is that after position {}, not {}.", where, site.index,
                               site.limit);
        }
        if (site.operation == Operation::Embed) {
            return fmt::format("{}, the model's table of {} learned positions has ended.", where, site.limit);
        }
        return fmt::format("{}, slot {} holds the key of position {}.", where, site.limit, site.index);
    case FaultKind::TokenOutOfRange:
        return fmt::format("{}, token id {} lies outside the embedding table, which has {} rows.", where, site.index,
                           site.limit);
    case FaultKind::MaskMismatch:
        return fmt::format("{}, the token mask has size {}, but there are {} logits.", where, site.index, site.limit);
    case FaultKind::GrammarDeadEnd: return fmt::format("{}, the mask allows no token.", where);
    default: return fmt::format("{}, element {} of {}.", where, site.index, whatIsNotFinite(site.operation));
    }
}

const char* remedyFor(FaultKind kind) {
    switch (kind) {
    case FaultKind::CacheOverflow: return "Raise the context (--ctx), or shorten the conversation.";
    case FaultKind::TokenOutOfRange:
        return "Take that token out of the prompt, or check that the tokenizer belongs to this model.";
    case FaultKind::GrammarDeadEnd: return "Check that the tokenizer belongs to this model.";
    case FaultKind::NonFinite: return "The weights are probably damaged: download or export them again.";
    case FaultKind::OutOfMemory: return "Close other programs, lower the context (--ctx), or use a smaller model.";
    case FaultKind::DeviceLost: return "Restart KVScope, as the driver needs a new process, or use --device cpu.";
    case FaultKind::ExpertOutOfRange:
        return "A sound router never chooses such an id. Test the device with kvscope-cli selftest. If it passes, this "
               "is a bug in KVScope: please report it with this text.";
    default: return engineBugRemedy;
    }
}

std::optional<int> ifItApplies(std::int32_t value) {
    return value == noValue ? std::nullopt : std::optional(value);
}

}  // namespace

std::string_view nameOf(FaultKind kind) {
    const auto index = static_cast<std::size_t>(kind);
    return index < faultKindNames.size() ? faultKindNames[index] : "unknown";
}

std::optional<FaultKind> faultKindNamed(std::string_view name) {
    return name != "none" ? enumNamed<FaultKind>(faultKindNames, name) : std::nullopt;
}

bool isSameFault(const Fault& left, const Fault& right) {
    const auto placeOf = [](const Fault& fault) {
        // Which page or state slot a sequence got depends on all that ran before it.
        const bool isStale = fault.kind == FaultKind::StalePage || fault.kind == FaultKind::StaleState;
        const auto index = isStale ? std::nullopt : fault.index;
        return std::tuple(fault.kind, fault.operation, fault.sequence, fault.layer, fault.position, index, fault.limit);
    };
    return placeOf(left) == placeOf(right);
}

std::optional<int> slotOf(const Fault& fault) {
    if (fault.operation == operationNames[static_cast<std::size_t>(Operation::Recurrence)]) {
        return std::nullopt;
    }
    switch (fault.kind) {
    case FaultKind::CacheOverflow:
    case FaultKind::CacheNotFilled: return fault.index;
    case FaultKind::PositionMismatch: return fault.limit;
    default: return std::nullopt;
    }
}

std::string explain(const Fault& fault) {
    std::string text = fault.message;
    if (fault.tokenText) {
        text += fmt::format(" The token there is {:?}.", *fault.tokenText);
    }
    if (fault.kernel) {
        text += fmt::format(" It was caught in {}, by thread {} of block {} (guards failed: {}).", *fault.kernel,
                            fault.thread.value_or(0), fault.block.value_or(0), fault.hits.value_or(1));
    }
    return text + " " + fault.remedy;
}

Fault describeFault(const FaultSite& site, std::string device, int sequence) {
    const auto operation = static_cast<std::size_t>(site.operation);
    return {.kind = site.kind,
            .operation = operation < operationNames.size() ? operationNames[operation] : "unknown",
            .device = std::move(device),
            .sequence = sequence,
            .layer = ifItApplies(site.layer),
            .position = site.position,
            .index = site.kind == FaultKind::GrammarDeadEnd ? std::nullopt : std::optional(site.index),
            .limit = ifItApplies(site.limit),
            .message = messageFor(site),
            .remedy = remedyFor(site.kind)};
}

Fault describeDeviceFailure(FaultKind kind, std::string_view cause, std::string device, int position) {
    const bool outOfMemory = kind == FaultKind::OutOfMemory;
    std::string message = outOfMemory ? fmt::format("At position {}, {} ran out of memory. {}", position, device, cause)
                                      : fmt::format("At position {}, {}", position, cause);
    if (outOfMemory && position > 0) {
        message += fmt::format(" A context of {} tokens would fit.", position);
    }
    return {.kind = kind,
            .device = std::move(device),
            .position = position,
            .message = std::move(message),
            .remedy = remedyFor(kind)};
}

}  // namespace kvscope
