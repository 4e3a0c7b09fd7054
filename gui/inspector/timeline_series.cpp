#include "inspector/timeline_series.h"

#include "chat/record_budget.h"
#include "state/script_view.h"

#include <algorithm>
#include <cmath>
#include <iterator>

namespace kvscope {
namespace {

Extremes widerExtremes(const Extremes& one, const Extremes& other) {
    return {std::min(one.lowest, other.lowest), std::max(one.highest, other.highest)};
}

Extremes loneValue(double value, bool isKnown) {
    const auto narrow = static_cast<float>(value);
    return isKnown && std::isfinite(narrow) ? Extremes{narrow, narrow} : Extremes{};
}

}  // namespace

void TimelineSeries::follow(std::span<const Turn> turns, std::optional<int> candidateRow) {
    std::size_t run = 0;
    for (int row = 0; row < std::ssize(turns); ++row) {
        const Turn& turn = turns[row];
        const auto count = static_cast<int>(turn.tokens.size());
        if (count == 0 || (turn.isCandidate && row != candidateRow)) {
            continue;
        }
        if (run == runs_.size() || runs_[run].turn != row || runs_[run].tokens > count) {
            keepRuns(run);
            runs_.push_back({.turn = row, .firstPoint = size()});
        }
        if (runs_[run].tokens < count) {
            keepRuns(run + 1);
            for (int index = runs_[run].tokens; index < count; ++index) {
                const int point = runs_[run].firstPoint + index;
                const TokenRef previous = index > 0 || run == 0 ? TokenRef{row, index - 1} : tokenAt(point - 1);
                append(row, turn.tokens[index]);
                noteCheckpoints(point, turn.tokens[index].record.get(),
                                point > 0 ? turns[previous.turn].tokens[previous.token].record.get() : nullptr);
            }
            runs_[run].tokens = count;
        }
        ++run;
    }
    keepRuns(run);
}

void TimelineSeries::forgetFrom(int turn) {
    keepRuns(std::ranges::count_if(runs_, [turn](const Run& run) { return run.turn < turn; }));
}

void TimelineSeries::keepRuns(std::size_t count) {
    runs_.resize(count);
    while (!checkpoints_.empty() && checkpoints_.back().point >= size()) {
        checkpoints_.pop_back();
    }
    for (std::size_t level = 0; level < levels_.size(); ++level) {
        levels_[level].resize(size() >> level);
    }
}

void TimelineSeries::append(int turn, const AnswerToken& token) {
    Point point;
    if (const StepRecord* record = token.record.get()) {
        const std::uint64_t bytes = cacheBytesAt(token);
        const auto natsOf = [this](const GeneratedToken& generated) {
            return holdsSurprise_ ? std::abs(std::log(generated.chosen.probability)) : generated.entropy;
        };
        const ComparedLogits* compared =
            script_ ? script_->steps.comparedAt(script_->stepBefore(turn, record->position + 1)) : nullptr;
        point = {loneValue(record->seconds, record->seconds > 0),
                 loneValue(record->generated ? natsOf(*record->generated) : 0, record->generated.has_value()),
                 loneValue(static_cast<double>(bytes), bytes > 0),
                 loneValue(compared != nullptr ? compared->distance : 0, compared != nullptr),
                 loneValue(compared != nullptr ? compared->tolerance : 0, compared != nullptr)};
    }
    for (std::size_t level = 0;; ++level) {
        std::vector<Point>& points = level < levels_.size() ? levels_[level] : levels_.emplace_back();
        points.push_back(point);
        if (points.size() % 2 == 1) {
            return;
        }
        for (std::size_t measure = 0; measure < point.size(); ++measure) {
            point[measure] = widerExtremes(point[measure], points[points.size() - 2][measure]);
        }
    }
}

void TimelineSeries::noteCheckpoints(int point, const StepRecord* record, const StepRecord* previous) {
    if (record == nullptr) {
        return;
    }
    const auto known = previous != nullptr ? std::span(previous->checkpoints) : std::span<const int>();
    std::vector<int> added;
    std::ranges::set_difference(record->checkpoints, known, std::back_inserter(added));
    if (!added.empty()) {
        checkpoints_.push_back({point, std::move(added)});
    }
}

const TimelineSeries::Run& TimelineSeries::runAt(int point) const {
    return *std::prev(std::ranges::upper_bound(runs_, point, {}, &Run::firstPoint));
}

TokenRef TimelineSeries::tokenAt(int point) const {
    const Run& run = runAt(point);
    return {.turn = run.turn, .token = point - run.firstPoint};
}

std::optional<int> TimelineSeries::pointOf(TokenRef token) const {
    const auto run = std::ranges::lower_bound(runs_, token.turn, {}, &Run::turn);
    if (run == runs_.end() || run->turn != token.turn || token.token >= run->tokens) {
        return std::nullopt;
    }
    return run->firstPoint + token.token;
}

Extremes TimelineSeries::extremesOf(StepMeasure measure, int begin, int end) const {
    const auto which = static_cast<std::size_t>(measure);
    Extremes found;
    for (std::size_t level = 0; begin < end; ++level, begin /= 2, end /= 2) {
        if (begin % 2 == 1) {
            found = widerExtremes(found, levels_[level][begin++][which]);
        }
        if (end % 2 == 1) {
            found = widerExtremes(found, levels_[level][--end][which]);
        }
    }
    return found;
}

}  // namespace kvscope
