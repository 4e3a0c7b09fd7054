// A decoding fault, in the model's terms.
#pragma once

#include "fault_record.h"

#include <optional>
#include <string>
#include <string_view>

namespace kvscope {

struct Fault {
    FaultKind kind = FaultKind::None;
    std::optional<std::string> operation;
    std::string device;
    int sequence = 0;
    std::optional<int> layer;
    std::optional<int> position;
    std::optional<int> index;
    std::optional<int> limit;
    std::string message;
    std::string remedy;
    std::optional<std::string> tokenText;  // the token at `position`; it is private text, so `message` leaves it out
    std::optional<std::string> kernel;     // this field and those below are set only on CUDA
    std::optional<int> block;
    std::optional<int> thread;
    std::optional<int> hits;  // how often the kernel's threads failed a guard

    bool operator==(const Fault&) const = default;
};

// Whether both report the same mistake at the same place, on whichever device.
bool isSameFault(const Fault& left, const Fault& right);

// Returns the KV cache slot that the fault concerns, if it concerns one.
std::optional<int> slotOf(const Fault& fault);

// The message, with the token's text and the place in the kernel, and then the remedy.
std::string explain(const Fault& fault);

// "cache_overflow"
std::string_view nameOf(FaultKind kind);
std::optional<FaultKind> faultKindNamed(std::string_view name);

// The report for what a kernel's guard found.
Fault describeFault(const FaultSite& site, std::string device, int sequence);

// The report for a device that ran out of memory or was lost while it computed `position`.
Fault describeDeviceFailure(FaultKind kind, std::string_view cause, std::string device, int position);

}  // namespace kvscope
