// The fault lab's mistakes. Each is made for real, beneath the host's checks, and left for a kernel's guard to find.
#pragma once

#include "engine/decoder.h"
#include "protocol/diagnoses.h"

namespace kvscope {

// A Mistake must stay alive until its step has run.
class Mistake {
public:
    // `victim` is an index into `feeds`. The scenario must be one that can run on the model.
    Mistake(const LabScenario& scenario, const ModelSpec& spec, Decoder& decoder, std::span<const Feed> feeds,
            std::size_t victim);

    void addTo(StepProbe& probe);

private:
    void editDescriptor(Device& device, std::span<StepSequence> sequences, std::span<StepToken> tokens);
    void misroute(Device& device, int layer, RoutedExpert* routes) const;
    PageReference freedPageOf(CacheGroup& group);
    std::vector<PageReference> tablesWithAFreedPage();
    const PageReference* upload(Device& device, std::span<const PageReference> entries);

    FaultKind kind_;
    const ModelSpec& spec_;
    Decoder& decoder_;
    Sequence& sequence_;
    std::size_t victim_;
    std::int64_t victimRow_ = 0;
    std::unique_ptr<Sequence> neverFilled_;
    std::optional<DeviceArray<PageReference>> wrongTables_;
};

}  // namespace kvscope
