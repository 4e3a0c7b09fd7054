// Looks inside one token's step, by taking it again on a sequence of its own beside the chat's.
#pragma once

#include "engine/engine.h"
#include "protocol/findings.h"

namespace kvscope {

struct LayerTrace;

// It borrows the pages that the engine has, computes what they lack, and evicts nothing. So that the next request is
// quick, it holds on to its pages: it must be gone before the engine takes any other step.
class Inspector {
public:
    explicit Inspector(Engine& engine) : engine_(engine) {}

    // Throws an Error if the request names a position or a layer that there is not, or Cancelled within one chunk.
    Findings inspect(const InspectionRequest& request, const std::stop_token& stop = {});

private:
    void inspectStep(const InspectionRequest& request, const std::stop_token& stop, Findings& findings);
    int borrow(const InspectionRequest& request);
    std::unique_ptr<Sequence> freshSequence(int textTokens);
    void feed(Sequence& sequence, std::span<const TokenId> text, const StepProbe& probe, const std::stop_token& stop);
    std::vector<LayerTrace> trace(Sequence& sequence, const InspectionRequest& request, const std::stop_token& stop);
    std::vector<Prediction> predictFrom(std::span<const LayerTrace> traces, const InspectionRequest& request);
    std::vector<Prediction> predictPrompt(const InspectionRequest& request, const std::stop_token& stop);
    CacheCheck checkCache(std::span<const LayerTrace> traces, int cachedTokens, const InspectionRequest& request,
                          const std::stop_token& stop);

    Engine& engine_;
    std::unique_ptr<Sequence> sequence_;
};

}  // namespace kvscope
