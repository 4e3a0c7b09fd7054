// The latency, entropy and cache size at each token of a chat, in order. Adding a token, and finding the extremes of
// any run of them, take logarithmic time. No widgets.
#pragma once

#include "chat/conversation.h"
#include "state/recording.h"

#include <array>
#include <limits>

namespace kvscope {

// The first three are in seconds, nats and bytes. Only a script's steps have the other two.
enum class StepMeasure { Latency, Entropy, CacheBytes, Distance, Tolerance };

inline constexpr std::array stepMeasures = {StepMeasure::Latency, StepMeasure::Entropy, StepMeasure::CacheBytes};

struct Extremes {
    float lowest = std::numeric_limits<float>::infinity();
    float highest = -std::numeric_limits<float>::infinity();

    bool isEmpty() const { return lowest > highest; }
};

class TimelineSeries {
public:
    struct Run {
        int turn = 0;
        int firstPoint = 0;
        int tokens = 0;
    };

    // The checkpoints of the recurrent state that a token's step is the first to list.
    struct Checkpoints {
        int point = 0;
        std::vector<int> lengths;
    };

    // Appends any new tokens. If there are several candidates, only the one in `candidateRow` is included.
    void follow(std::span<const Turn> turns, std::optional<int> candidateRow);

    // A remote engine tells no entropy. The surprise, which is the chosen token's negated logprob, then takes its
    // place.
    void holdSurprise() { holdsSurprise_ = true; }
    bool holdsSurprise() const { return holdsSurprise_; }

    // The turns that are followed next are those of `script`, or of no script if it is null.
    void setScript(SharedScriptView script) { script_ = std::move(script); }
    const SharedScriptView& script() const { return script_; }

    // The measures that have a lane. A script's distance from our logits takes the place of the cache's size.
    std::array<StepMeasure, 3> lanes() const {
        return script_ ? std::array{StepMeasure::Latency, StepMeasure::Entropy, StepMeasure::Distance} : stepMeasures;
    }

    // Drops the points of `turn` and all later turns, which have been replaced.
    void forgetFrom(int turn);

    int size() const { return runs_.empty() ? 0 : runs_.back().firstPoint + runs_.back().tokens; }
    const std::vector<Run>& runs() const { return runs_; }                        // one for each answer that has tokens
    const std::vector<Checkpoints>& checkpoints() const { return checkpoints_; }  // in the order of their points
    const Run& runAt(int point) const;
    TokenRef tokenAt(int point) const;
    std::optional<int> pointOf(TokenRef token) const;

    // Returns the extremes of the points in [begin, end). The result is empty if none of them has this measure.
    Extremes extremesOf(StepMeasure measure, int begin, int end) const;

private:
    using Point = std::array<Extremes, static_cast<std::size_t>(StepMeasure::Tolerance) + 1>;

    void keepRuns(std::size_t count);
    void append(int turn, const AnswerToken& token);
    void noteCheckpoints(int point, const StepRecord* record, const StepRecord* previous);

    bool holdsSurprise_ = false;
    SharedScriptView script_;
    std::vector<Run> runs_;
    std::vector<Checkpoints> checkpoints_;
    std::vector<std::vector<Point>> levels_;  // each element of level k covers 2^k points
};

}  // namespace kvscope
