#include "protocol/diagnoses.h"

#include "error.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

namespace kvscope {
namespace {

constexpr std::array scenarios{
    LabScenario{"cache-overflow", "A cache sized to the prompt", FaultKind::CacheOverflow},
    LabScenario{"bad-token", "An id past the embedding table", FaultKind::TokenOutOfRange},
    LabScenario{"mask-mismatch", "A token mask of another shape than the logits", FaultKind::MaskMismatch},
    LabScenario{"stale-page", "One of four sequences that share a prefix points at a freed page", FaultKind::StalePage,
                LabScenario::Needs::Attention},
    LabScenario{"empty-cache", "A decode step on a cache that was never filled", FaultKind::CacheNotFilled},
    LabScenario{"wrong-position", "Two rows share one position, as under left padding", FaultKind::PositionMismatch,
                LabScenario::Needs::Attention},
    LabScenario{"nan", "A NaN in a middle layer", FaultKind::NonFinite},
    LabScenario{"stale-state", "A recurrent state read from a freed slot", FaultKind::StaleState,
                LabScenario::Needs::RecurrentState},
    LabScenario{"bad-expert", "A token routed to an expert past the last", FaultKind::ExpertOutOfRange,
                LabScenario::Needs::Experts},
};

}  // namespace

std::span<const LabScenario> labScenarios() {
    return scenarios;
}

const LabScenario& labScenarioNamed(std::string_view name) {
    const auto* found = std::ranges::find(scenarios, name, &LabScenario::name);
    if (found == scenarios.end()) {
        throw Error("There is no lab scenario \"{}\". Choose one of {}.", name.substr(0, 80),
                    fmt::join(scenarios | std::views::transform(&LabScenario::name), ", "));
    }
    return *found;
}

bool canRunOn(const LabScenario& scenario, const ModelSummary& model) {
    return std::ranges::any_of(model.layers, [&](const LayerSummary& layer) {
        switch (scenario.needs) {
        case LabScenario::Needs::Attention: return layer.attends;
        case LabScenario::Needs::RecurrentState: return layer.stateBytes > 0;
        case LabScenario::Needs::Experts: return layer.experts > 0;
        default: return true;
        }
    });
}

void requireRunnable(const LabScenario& scenario, const ModelSummary& model) {
    constexpr std::array features{"layers", "attention layers", "recurrent layers", "experts"};
    if (!canRunOn(scenario, model)) {
        throw Error("The scenario {} needs a model with {}, and {} has none. Choose another scenario or model.",
                    scenario.name, features.at(static_cast<std::size_t>(scenario.needs)), model.name);
    }
}

std::string_view nameOf(DoctorCheck::Status status) {
    constexpr std::array names{"ok", "warning", "failed", "skipped"};
    return names.at(static_cast<std::size_t>(status));
}

bool DoctorReport::passed() const {
    return std::ranges::count(checks, DoctorCheck::Status::Failed, &DoctorCheck::status) == 0;
}

std::string describe(const SelfTestCheck& check) {
    if (!check.mismatch.empty()) {
        return fmt::format(R"(In the check "{}", {}.)", check.name, check.mismatch);
    }
    if (std::isinf(check.error)) {
        return fmt::format(R"(The check "{}" gave numbers that are not finite.)", check.name);
    }
    return fmt::format(R"(The check "{}" is off by {:.2g}, where {:.2g} is allowed.)", check.name, check.error,
                       check.allowed);
}

}  // namespace kvscope
