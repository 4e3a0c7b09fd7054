// Runs a capture's schedule on sequences of its own, beside the engine's chat, and records what happens.
#pragma once

#include "engine/engine.h"
#include "protocol/diagnoses.h"

namespace kvscope {

// The error that rounding alone can cause between two runs that need not give identical bits.
double roundingToleranceOf(std::string_view deviceId, std::string_view otherDeviceId);

class Playback {
public:
    // The tokens in `script` are forced, and after its last token a sequence continues with sampled ones. A `tolerance`
    // of 0 compares with the script's records bit for bit. Throws an Error if the script does not fit the engine.
    Playback(Engine& engine, const Capture& script, double tolerance, std::stop_token stop);

    // A lab script's mistake is made in this step, to its last feed.
    static constexpr int mistakeStep = 1;

    // Runs every step. A sequence that meets a fault is left out from then on. Throws Cancelled.
    void run();

    // Resumes each sequence that hit a fault from where its cache was rolled back to, this time without the mistake.
    // The run is compared with the script, but not recorded. Returns true if there was no new fault.
    bool resumeAfterFault();

    const std::optional<Divergence>& firstDivergence() const { return firstDivergence_; }
    const Capture& recording() const { return recording_; }

private:
    struct Lane {
        std::shared_ptr<Sequence> sequence;
        std::optional<int> faultStep;
        int cachedTokens = -1;  // the sequence's cached length when it was first fed
    };

    CapturedStep runStep(int index, const std::vector<CapturedFeed>& planned, bool makesMistake);
    bool catchUp(int step, const CapturedFeed& feed);
    void compare(int step, const CapturedFeed& feed, const StepRecord& record, std::span<const float> logits);
    void noteFault(int step, const Fault& fault);

    Engine& engine_;
    const Capture& script_;
    double tolerance_;
    std::stop_token stop_;
    Capture recording_;
    std::vector<Lane> lanes_;
    std::optional<Divergence> firstDivergence_;
};

}  // namespace kvscope
