// Looks inside one token's step, by running that step again on a sequence of its own.
#pragma once

#include "engine/engine.h"
#include "inspect/cached_pages.h"
#include "protocol/findings.h"

namespace kvscope {

struct LayerTrace;
struct StepTrace;

// An inspector borrows the pages that the engine has cached, computes the rest, and evicts nothing. It keeps its pages
// between requests, so that a nearby token is quick to inspect.
class Inspector {
public:
    explicit Inspector(Engine& engine) : engine_(engine) {}

    // Throws an Error if the requested position or layer does not exist. Throws Cancelled within one chunk of a stop.
    Findings inspect(const InspectionRequest& request, const std::stop_token& stop = {});

private:
    void inspectStep(const InspectionRequest& request, const std::stop_token& stop, Findings& findings);
    PositionRange viewToRead(int position, int layer, const std::stop_token& stop);
    int borrow(const InspectionRequest& request);
    std::shared_ptr<Sequence> freshSequence(int textTokens);
    StepOutcome feed(Sequence& sequence, std::span<const TokenId> text, const StepProbe& probe,
                     const std::stop_token& stop);
    StepTrace trace(Sequence& sequence, const InspectionRequest& request, const std::stop_token& stop);
    std::vector<Prediction> predictFrom(std::span<const LayerTrace> traces, const InspectionRequest& request);
    std::vector<Prediction> predictPrompt(const InspectionRequest& request, const std::stop_token& stop);
    CacheCheck checkCache(std::span<const LayerTrace> traces, std::span<const StateValues> states, int cachedTokens,
                          const InspectionRequest& request, const std::stop_token& stop);

    Engine& engine_;
    std::shared_ptr<Sequence> sequence_;
    int readSlots_ = 0;  // the slots read since other requests last had a turn
};

}  // namespace kvscope
