#include "diagnose/diagnostics.h"

#include "capture/environment.h"
#include "diagnose/playback.h"

#include <fmt/core.h>

namespace kvscope {
namespace {

std::string summarise(const ReplayResult& result) {
    std::string text = result.sameModel ? "" : "These weights are not the ones that the capture was made with. ";
    const std::string measure = result.exact ? "bit for bit" : fmt::format("within {}", result.tolerance);
    if (const auto& divergence = result.firstDivergence) {
        text += fmt::format("The logits first differ at step {}, position {} of sequence {}, by {:.3g} (compared {}).",
                            divergence->step, divergence->position, divergence->sequence, divergence->error, measure);
    } else {
        text += fmt::format("The logits of {} step{} match the recording {}.", result.steps,
                            result.steps == 1 ? "" : "s", measure);
    }
    if (result.fault) {
        text += result.sameFault ? " The recorded fault happened again." : " A fault happened that was not recorded.";
    } else if (result.recordedFault) {
        text += fmt::format(" The recorded fault, {}, did not happen again.", nameOf(result.recordedFault->kind));
    }
    return text;
}

}  // namespace

ReplayResult replay(Engine& engine, const Capture& capture, const std::stop_token& stop) {
    const Environment here = currentEnvironment();
    const std::string& device = engine.summary().deviceId;
    const bool exact = device == "cpu" && capture.model.deviceId == "cpu" && capture.environment.build == here.build &&
                       capture.environment.simdTarget == here.simdTarget;
    const double tolerance = exact ? 0 : roundingToleranceOf(device, capture.model.deviceId);
    Playback playback(engine, capture, tolerance, stop);
    playback.run();

    const std::optional<Fault>& fault = playback.recording().fault;
    ReplayResult result{.exact = exact,
                        .tolerance = tolerance,
                        .steps = static_cast<int>(playback.recording().steps.size()),
                        .sameModel = engine.summary().fingerprint == capture.model.fingerprint,
                        .firstDivergence = playback.firstDivergence(),
                        .fault = fault,
                        .recordedFault = capture.fault,
                        .sameFault = fault && capture.fault && isSameFault(*fault, *capture.fault)};
    result.summary = summarise(result);
    return result;
}

}  // namespace kvscope
