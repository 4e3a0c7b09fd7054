#include "selftest/kernel_checks.h"

#include "protocol/fault.h"

#include <fmt/core.h>

namespace kvscope::selftest {
namespace {

std::string wordsFor(const FaultSite& site) {
    if (site.kind == FaultKind::None) {
        return "nothing";
    }
    return fmt::format("{} (operation {}, layer {}, position {}, index {}, limit {})", nameOf(site.kind),
                       static_cast<int>(site.operation), site.layer, site.position, site.index, site.limit);
}

}  // namespace

Step plainStep(DeviceRig& rig, int tokens) {
    StepPlan plan;
    plan.add(0, tokens);
    return rig.step(plan);
}

void requireFaults(DeviceRig& rig, const Step& step, const std::vector<FaultSite>& expected) {
    const std::vector<FaultRecord> records = rig.get(step.faults, step.sequenceCount);
    for (std::size_t sequence = 0; sequence < records.size(); ++sequence) {
        const std::string found = wordsFor(records[sequence].site);
        const std::string wanted = wordsFor(sequence < expected.size() ? expected[sequence] : FaultSite{});
        if (found != wanted) {
            throw Mismatch(
                fmt::format("the guards of sequence {} reported {} in place of {}", sequence, found, wanted));
        }
    }
}

}  // namespace kvscope::selftest
