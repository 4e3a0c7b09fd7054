#include "diagnose/mistakes.h"

#include <algorithm>
#include <array>
#include <limits>

namespace kvscope {

Mistake::Mistake(const LabScenario& scenario, const ModelSpec& spec, Decoder& decoder, std::span<const Feed> feeds,
                 std::size_t victim)
    : kind_(scenario.expected), spec_(spec), decoder_(decoder), sequence_(*feeds[victim].sequence), victim_(victim) {
    for (const Feed& feed : feeds.first(victim)) {
        victimRow_ += std::ssize(feed.tokens);
    }
    if (kind_ == FaultKind::CacheNotFilled) {
        neverFilled_ = decoder.makeSequence();
        neverFilled_->tables().becomeGuest();
        neverFilled_->tables().reserve(static_cast<int>(sequence_.tokens().size() + feeds[victim].tokens.size()));
    }
}

void Mistake::addTo(StepProbe& probe) {
    if (kind_ == FaultKind::ExpertOutOfRange) {
        probe.afterRouting = [this](Device& device, int layer, RoutedExpert* routes) {
            misroute(device, layer, routes);
        };
        return;
    }
    if (kind_ != FaultKind::NonFinite) {
        probe.editDescriptor = [this](Device& device, auto sequences, auto tokens) {
            editDescriptor(device, sequences, tokens);
        };
        return;
    }
    probe.beforeLayer = [this](Device& device, int layer, float* hidden) {
        if (layer == std::ssize(spec_.layers) / 2) {
            constexpr std::array notANumber{std::numeric_limits<float>::quiet_NaN()};
            device.upload(hidden + victimRow_ * spec_.hidden, std::as_bytes(std::span(notANumber)));
        }
    };
}

void Mistake::editDescriptor(Device& device, std::span<StepSequence> sequences, std::span<StepToken> tokens) {
    StepSequence& sequence = sequences[victim_];
    StepToken& token = tokens[sequence.firstToken];
    switch (kind_) {
    case FaultKind::CacheOverflow: sequence.slotLimit = token.slot; break;
    case FaultKind::TokenOutOfRange: token.id = spec_.vocabulary; break;
    case FaultKind::MaskMismatch:
        sequence.allowedBits = static_cast<std::int32_t>(sequences.size());
        break;  // the size of the wrong axis
    case FaultKind::StalePage: sequence.tables = upload(device, tablesWithAFreedPage()); break;
    case FaultKind::StaleState: sequence.state = freedPageOf(decoder_.cache().groups().back()); break;
    case FaultKind::CacheNotFilled:
        sequence.tables = upload(device, neverFilled_->tables().entries());
        sequence.state = neverFilled_->tables().state();
        break;
    default: token.position = tokens.front().position; break;
    }
}

// In the first layer with experts, the victim's best expert becomes the one after the last.
void Mistake::misroute(Device& device, int layer, RoutedExpert* routes) const {
    if (std::ranges::none_of(std::span(spec_.layers).first(layer), &LayerSpec::experts)) {
        const Routing& routing = spec_.layers[layer].experts()->routing;
        const std::array wrong{RoutedExpert{routing.experts, 1}};
        device.upload(routes + victimRow_ * routing.chosen, std::as_bytes(std::span(wrong)));
    }
}

PageReference Mistake::freedPageOf(CacheGroup& group) {
    const PageReference freed = group.pool.allocate();
    group.pool.release(freed);
    decoder_.cache().synchronise();
    return freed;
}

// The first group's entry for the last page before the one being written is swapped for a page that has just been
// freed.
std::vector<PageReference> Mistake::tablesWithAFreedPage() {
    std::vector<PageReference> entries(sequence_.tables().entries().begin(), sequence_.tables().entries().end());
    entries[std::max<std::size_t>(sequence_.tokens().size() / pageTokens, 1) - 1] =
        freedPageOf(decoder_.cache().groups().front());
    return entries;
}

const PageReference* Mistake::upload(Device& device, std::span<const PageReference> entries) {
    wrongTables_.emplace(device, entries.size()).assign(entries);
    return wrongTables_->address();
}

}  // namespace kvscope
