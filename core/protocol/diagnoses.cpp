#include "protocol/diagnoses.h"

#include "error.h"

#include <algorithm>
#include <array>

namespace kvscope {
namespace {

constexpr std::array scenarios{
    LabScenario{"cache-overflow", "A cache sized to the prompt", FaultKind::CacheOverflow},
    LabScenario{"bad-token", "An id past the embedding table", FaultKind::TokenOutOfRange},
    LabScenario{"mask-mismatch", "A token mask of another shape than the logits", FaultKind::MaskMismatch},
    LabScenario{"stale-page", "One of four sequences that share a prefix points at a freed page", FaultKind::StalePage},
    LabScenario{"empty-cache", "A decode step on a cache that was never filled", FaultKind::CacheNotFilled},
    LabScenario{"wrong-position", "Two rows share one position, as under left padding", FaultKind::PositionMismatch},
    LabScenario{"nan", "A NaN in a middle layer", FaultKind::NonFinite},
};

}  // namespace

std::span<const LabScenario> labScenarios() {
    return scenarios;
}

const LabScenario& labScenarioNamed(std::string_view name) {
    std::string names;
    for (const LabScenario& scenario : scenarios) {
        if (scenario.name == name) {
            return scenario;
        }
        names.append(names.empty() ? "" : ", ").append(scenario.name);
    }
    throw Error("There is no lab scenario \"{}\". Choose one of {}.", name.substr(0, 80), names);
}

std::string_view nameOf(DoctorCheck::Status status) {
    constexpr std::array names{"ok", "warning", "failed", "skipped"};
    return names.at(static_cast<std::size_t>(status));
}

bool DoctorReport::passed() const {
    return std::ranges::count(checks, DoctorCheck::Status::Failed, &DoctorCheck::status) == 0;
}

}  // namespace kvscope
