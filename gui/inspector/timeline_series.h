// The latency, entropy and cache size at each token of a chat, in order. Adding a token, and finding the extremes of
// any run of them, take logarithmic time. No widgets.
#pragma once

#include "chat/conversation.h"

#include <array>
#include <limits>

namespace kvscope {

enum class StepMeasure { Latency, Entropy, CacheBytes };  // in seconds, nats and bytes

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
    using Point = std::array<Extremes, stepMeasures.size()>;

    void keepRuns(std::size_t count);
    void append(const AnswerToken& token);
    void noteCheckpoints(int point, const StepRecord* record, const StepRecord* previous);

    bool holdsSurprise_ = false;
    std::vector<Run> runs_;
    std::vector<Checkpoints> checkpoints_;
    std::vector<std::vector<Point>> levels_;  // each element of level k covers 2^k points
};

}  // namespace kvscope
