#include "engine/step_block.h"

#include <cassert>
#include <cstring>

namespace kvscope {
namespace {

// Byte offsets in the block. Fault records are both uploaded and downloaded, so they lie between outputs and inputs.
struct Layout {
    Layout(std::size_t sequenceCount, std::size_t tokenCount, std::size_t layerCount)
        : attended(aligned(sequenceCount * sizeof(Sample))),
          faults(aligned(attended + sequenceCount * layerCount * sizeof(AttendedRange))),
          sequences(aligned(faults + sequenceCount * sizeof(FaultRecord))),
          tokens(aligned(sequences + sequenceCount * sizeof(StepSequence))),
          end(tokens + tokenCount * sizeof(StepToken)) {}

    static std::size_t aligned(std::size_t offset) { return (offset + 15) / 16 * 16; }

    std::size_t attended;  // the samples come first, at offset 0
    std::size_t faults;
    std::size_t sequences;
    std::size_t tokens;
    std::size_t end;
};

}  // namespace

StepBlock::StepBlock(Device& device, const WorkLimits& limits, int layerCount)
    : device_(device), layerCount_(layerCount), host_(bytesFor(limits, layerCount)),
      buffer_(device.allocate(host_.size())) {
    device.zero(buffer_.get(), host_.size());
}

std::size_t StepBlock::bytesFor(const WorkLimits& limits, int layerCount) {
    return Layout(limits.sequences, limits.tokens, layerCount).end;
}

Step StepBlock::send(std::span<const StepSequence> sequences, std::span<const StepToken> tokens) {
    const Layout layout(sequences.size(), tokens.size(), layerCount_);
    assert(layout.end <= host_.size());
    const std::vector<FaultRecord> noFaults(sequences.size());
    std::memcpy(&host_[layout.faults], noFaults.data(), noFaults.size() * sizeof(FaultRecord));
    std::memcpy(&host_[layout.sequences], sequences.data(), sequences.size_bytes());
    std::memcpy(&host_[layout.tokens], tokens.data(), tokens.size_bytes());

    std::byte* base = buffer_.get();
    device_.upload(base + layout.faults, std::span(host_).subspan(layout.faults, layout.end - layout.faults));
    return {.tokens = reinterpret_cast<const StepToken*>(base + layout.tokens),
            .sequences = reinterpret_cast<const StepSequence*>(base + layout.sequences),
            .faults = reinterpret_cast<FaultRecord*>(base + layout.faults),
            .samples = reinterpret_cast<Sample*>(base),
            .attended = reinterpret_cast<AttendedRange*>(base + layout.attended),
            .tokenCount = static_cast<std::int32_t>(tokens.size()),
            .sequenceCount = static_cast<std::int32_t>(sequences.size()),
            .layerCount = layerCount_};
}

std::vector<StepOutcome> StepBlock::receive(const Step& step) {
    const Layout layout(step.sequenceCount, step.tokenCount, layerCount_);
    device_.download(std::span(host_).first(layout.sequences), buffer_.get());
    const std::size_t attendedBytes = layerCount_ * sizeof(AttendedRange);
    std::vector<StepOutcome> outcomes(step.sequenceCount);
    for (std::size_t index = 0; index < outcomes.size(); ++index) {
        StepOutcome& outcome = outcomes[index];
        outcome.device = &device_;
        outcome.attended.resize(layerCount_);
        std::memcpy(&outcome.sample, &host_[index * sizeof(Sample)], sizeof(Sample));
        std::memcpy(&outcome.fault, &host_[layout.faults + index * sizeof(FaultRecord)], sizeof(FaultRecord));
        std::memcpy(outcome.attended.data(), &host_[layout.attended + index * attendedBytes], attendedBytes);
    }
    return outcomes;
}

}  // namespace kvscope
