#include "engine/step_block.h"

#include <cassert>
#include <cstring>

namespace kvscope {
namespace {

// Byte offsets in the block. Fault records are both uploaded and downloaded, so they lie between outputs and inputs.
struct Layout {
    Layout(std::size_t sequenceCount, std::size_t tokenCount, std::size_t layerCount, std::size_t routesPerToken)
        : attended(aligned(sequenceCount * sizeof(Sample))),
          routes(aligned(attended + sequenceCount * layerCount * sizeof(AttendedRange))),
          faults(aligned(routes + layerCount * tokenCount * routesPerToken * sizeof(RoutedExpert))),
          sequences(aligned(faults + sequenceCount * sizeof(FaultRecord))),
          tokens(aligned(sequences + sequenceCount * sizeof(StepSequence))),
          lastSequences(aligned(tokens + tokenCount * sizeof(StepToken))),
          lastTokens(aligned(lastSequences + sequenceCount * sizeof(StepSequence))),
          end(lastTokens + sequenceCount * sizeof(StepToken)) {}

    static std::size_t aligned(std::size_t offset) { return (offset + 15) / 16 * 16; }

    std::size_t attended;  // the samples come first, at offset 0
    std::size_t routes;
    std::size_t faults;
    std::size_t sequences;
    std::size_t tokens;
    std::size_t lastSequences;
    std::size_t lastTokens;
    std::size_t end;
};

}  // namespace

StepBlock::StepBlock(Device& device, const WorkLimits& limits, int layerCount)
    : device_(device), layerCount_(layerCount), routesPerToken_(limits.routesPerToken),
      host_(bytesFor(limits, layerCount)), buffer_(device.allocate(host_.size())) {
    device.zero(buffer_.get(), host_.size());
}

std::size_t StepBlock::bytesFor(const WorkLimits& limits, int layerCount) {
    return Layout(limits.sequences, limits.tokens, layerCount, limits.routesPerToken).end;
}

Step StepBlock::send(std::span<const StepSequence> sequences, std::span<const StepToken> tokens) {
    const Layout layout(sequences.size(), tokens.size(), layerCount_, routesPerToken_);
    assert(layout.end <= host_.size());
    const std::vector<FaultRecord> noFaults(sequences.size());
    std::memcpy(&host_[layout.faults], noFaults.data(), noFaults.size() * sizeof(FaultRecord));
    std::memcpy(&host_[layout.sequences], sequences.data(), sequences.size_bytes());
    std::memcpy(&host_[layout.tokens], tokens.data(), tokens.size_bytes());
    for (std::size_t index = 0; index < sequences.size(); ++index) {
        StepSequence last = sequences[index];
        std::memcpy(&host_[layout.lastTokens + index * sizeof(StepToken)],
                    &tokens[last.firstToken + last.tokenCount - 1], sizeof(StepToken));
        last.firstToken = static_cast<std::int32_t>(index);
        last.tokenCount = 1;
        std::memcpy(&host_[layout.lastSequences + index * sizeof last], &last, sizeof last);
    }

    std::byte* base = buffer_.get();
    device_.upload(base + layout.faults, std::span(host_).subspan(layout.faults, layout.end - layout.faults));
    return {.tokens = reinterpret_cast<const StepToken*>(base + layout.tokens),
            .sequences = reinterpret_cast<const StepSequence*>(base + layout.sequences),
            .faults = reinterpret_cast<FaultRecord*>(base + layout.faults),
            .samples = reinterpret_cast<Sample*>(base),
            .attended = reinterpret_cast<AttendedRange*>(base + layout.attended),
            .tokenCount = static_cast<std::int32_t>(tokens.size()),
            .sequenceCount = static_cast<std::int32_t>(sequences.size()),
            .layerCount = layerCount_,
            .routesPerToken = routesPerToken_,
            .routes = reinterpret_cast<RoutedExpert*>(base + layout.routes)};
}

Step StepBlock::lastTokensOf(Step step) const {
    const Layout layout(step.sequenceCount, step.tokenCount, layerCount_, routesPerToken_);
    step.tokens = reinterpret_cast<const StepToken*>(buffer_.get() + layout.lastTokens);
    step.sequences = reinterpret_cast<const StepSequence*>(buffer_.get() + layout.lastSequences);
    step.tokenCount = step.sequenceCount;
    step.routes = nullptr;
    return step;
}

std::vector<StepOutcome> StepBlock::receive(const Step& step, std::span<const StepSequence> sequences) {
    const Layout layout(step.sequenceCount, step.tokenCount, layerCount_, routesPerToken_);
    device_.download(std::span(host_).first(layout.sequences), buffer_.get());
    const std::size_t attendedBytes = layerCount_ * sizeof(AttendedRange);
    const std::size_t tokenRouteBytes = routesPerToken_ * sizeof(RoutedExpert);
    std::vector<StepOutcome> outcomes(step.sequenceCount);
    for (std::size_t index = 0; index < outcomes.size(); ++index) {
        StepOutcome& outcome = outcomes[index];
        outcome.device = &device_;
        outcome.attended.resize(layerCount_);
        std::memcpy(&outcome.sample, &host_[index * sizeof(Sample)], sizeof(Sample));
        std::memcpy(&outcome.fault, &host_[layout.faults + index * sizeof(FaultRecord)], sizeof(FaultRecord));
        std::memcpy(outcome.attended.data(), &host_[layout.attended + index * attendedBytes], attendedBytes);

        const std::size_t tokens = sequences[index].tokenCount;
        outcome.routes.resize(routesPerToken_ > 0 ? layerCount_ : 0);
        for (std::size_t layer = 0; layer < outcome.routes.size(); ++layer) {
            const std::size_t firstRow = layer * step.tokenCount + sequences[index].firstToken;
            outcome.routes[layer].resize(tokens * routesPerToken_);
            std::memcpy(outcome.routes[layer].data(), &host_[layout.routes + firstRow * tokenRouteBytes],
                        tokens * tokenRouteBytes);
        }
    }
    return outcomes;
}

}  // namespace kvscope
