#include "diagnose/playback.h"

#include "diagnose/mistakes.h"
#include "engine/step_recording.h"
#include "error.h"

#include <chrono>
#include <cmath>

namespace kvscope {
namespace {

// Returns a sequence's text length at a step, which is the number of tokens fed in by the time it next sampled.
int textLengthAt(const Capture& script, int step, int sequence) {
    for (const CapturedStep& later : std::span(script.steps).subspan(step)) {
        for (const CapturedFeed& feed : later.feeds) {
            if (later.draws && !feed.midPrompt && feed.sequence == sequence) {
                return feed.position + feed.count;
            }
        }
    }
    return static_cast<int>(script.sequences[sequence].tokens.size());
}

}  // namespace

double roundingToleranceOf(std::string_view deviceId, std::string_view otherDeviceId) {
    return deviceId == "cpu" && otherDeviceId == "cpu" ? 0.01 : 0.05;
}

Playback::Playback(Engine& engine, const Capture& script, double tolerance, std::stop_token stop)
    : engine_(engine), script_(script), tolerance_(tolerance), stop_(std::move(stop)), recording_(newCapture(engine)),
      lanes_(script.sequences.size()) {
    recording_.sequences = script.sequences;
    recording_.lab = script.lab;
    if (script.lab) {
        requireRunnable(labScenarioNamed(*script.lab), engine.summary());
    }
    for (const CapturedStep& step : script.steps) {
        int tokens = 0;
        for (const CapturedFeed& feed : step.feeds) {
            tokens += feed.count;
            const int needed = feed.position + feed.count + (step.draws ? 1 : 0);
            if (needed > engine.summary().contextTokens) {
                throw Error("This needs a context of at least {} tokens, and the engine's holds {}. Raise --ctx.",
                            needed, engine.summary().contextTokens);
            }
        }
        if (tokens > engine.decoder().stepTokens()) {
            throw Error("A step has {} tokens, and the engine takes {} at once. Raise --chunk.", tokens,
                        engine.decoder().stepTokens());
        }
    }
}

void Playback::run() {
    for (int index = 0; index < std::ssize(script_.steps); ++index) {
        std::vector<CapturedFeed> planned = script_.steps[index].feeds;
        std::erase_if(planned,
                      [this](const CapturedFeed& feed) { return lanes_[feed.sequence].faultStep.has_value(); });
        CapturedStep step = runStep(index, planned, script_.lab && index == mistakeStep);
        if (!step.feeds.empty()) {
            recording_.steps.push_back(std::move(step));
        }
    }
}

bool Playback::resumeAfterFault() {
    for (int number = 0; number < std::ssize(lanes_); ++number) {
        std::optional<int>& faultStep = lanes_[number].faultStep;
        const int first = std::exchange(faultStep, std::nullopt).value_or(std::ssize(script_.steps));
        for (int index = first; index < std::ssize(script_.steps); ++index) {
            std::vector<CapturedFeed> planned = script_.steps[index].feeds;
            std::erase_if(planned, [number](const CapturedFeed& feed) { return feed.sequence != number; });
            runStep(index, planned, false);
            if (faultStep) {
                return false;
            }
        }
    }
    return true;
}

// Brings a sequence's cache to the feed's position: by sharing, by rewinding, or by computing what lies before it.
bool Playback::catchUp(int step, const CapturedFeed& feed) {
    Lane& lane = lanes_[feed.sequence];
    const CapturedSequence& captured = recording_.sequences[feed.sequence];
    const auto wanted = std::span(captured.tokens).first(feed.position + 1);
    if (!lane.sequence) {
        lane = {engine_.makeGuestSequence(), std::nullopt, feed.position};
        lane.sequence->setSampler(captured.sampler, false, captured.promptTokens);
        lane.sequence->setAdjustments(captured.adjustments, captured.promptTokens);
        if (captured.sharesWith && lanes_[*captured.sharesWith].sequence) {
            lane.sequence->sharePrefix(*lanes_[*captured.sharesWith].sequence);
        }
    }
    lane.sequence->expectLength(textLengthAt(script_, step, feed.sequence));
    lane.sequence->keepPrefixOf(wanted);
    lane.cachedTokens = std::min(lane.cachedTokens, feed.position);
    const auto fault = engine_.feedAll(
        {lane.sequence.get(), wanted.first(feed.position).subspan(lane.sequence->tokens().size()), feed.sequence},
        stop_);
    if (fault) {
        noteFault(step, *fault);
    }
    return !fault;
}

CapturedStep Playback::runStep(int index, const std::vector<CapturedFeed>& planned, bool makesMistake) {
    engine_.giveWay(stop_);
    CapturedStep step{.draws = script_.steps[index].draws};
    std::vector<Feed> feeds;
    std::vector<float> logits;
    StepProbe probe;
    std::optional<Mistake> mistake;
    try {
        for (const CapturedFeed& feed : planned) {
            if (catchUp(index, feed)) {
                const std::span tokens(recording_.sequences[feed.sequence].tokens);
                feeds.push_back(
                    {lanes_[feed.sequence].sequence.get(), tokens.subspan(feed.position, feed.count), feed.sequence});
                step.feeds.push_back(feed);
            }
        }
        if (feeds.empty()) {
            return step;
        }
        if (makesMistake) {
            mistake
                .emplace(labScenarioNamed(*script_.lab), engine_.model().spec, engine_.decoder(), feeds,
                         feeds.size() - 1)
                .addTo(probe);
        }
    } catch (const DeviceFailure& failure) {
        throw Error("{} cannot hold another sequence. {}", engine_.summary().deviceId, failure.what());
    }
    if (step.draws) {
        probe.onLogits = [&logits](std::span<const float> rows) { logits.assign(rows.begin(), rows.end()); };
    }
    const auto start = std::chrono::steady_clock::now();
    const auto results = engine_.step(feeds, step.draws ? Sampling::Draw : Sampling::Skip, probe);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

    const std::size_t vocabulary = engine_.model().spec.vocabulary;
    for (std::size_t row = 0; row < feeds.size(); ++row) {
        CapturedFeed& feed = step.feeds[row];
        if (const Fault* fault = std::get_if<Fault>(&results[row])) {
            Fault report = *fault;
            if (makesMistake && report.kind == labScenarioNamed(*script_.lab).expected) {
                report.remedy = "The fault lab made this mistake on purpose, so nothing needs mending.";
            }
            noteFault(index, report);
            feed.record = nullptr;
            continue;
        }
        const auto& outcome = std::get<StepOutcome>(results[row]);
        CapturedSequence& captured = recording_.sequences[feed.sequence];
        StepRecord record = recordOf(engine_, feeds[row], outcome);
        record.promptTokens = captured.promptTokens;
        record.cachedTokens = lanes_[feed.sequence].cachedTokens;
        record.seconds = elapsed.count();
        if (step.draws && !feed.midPrompt) {
            record.generated = generatedTokenOf(engine_.model(), outcome.sample, captured.sampler);
            record.generated->step = std::max(0, record.position + 1 - captured.promptTokens);
            record.generated->text = record.generated->chosen.label;
            if (record.position + 1 == std::ssize(captured.tokens)) {
                captured.tokens.push_back(outcome.sample.chosen.id);
            }
            compare(index, feed, record, std::span(logits).subspan(row * vocabulary, vocabulary));
        }
        feed.record = std::make_shared<const StepRecord>(std::move(record));
    }
    return step;
}

void Playback::compare(int step, const CapturedFeed& feed, const StepRecord& record, std::span<const float> logits) {
    if (!feed.record || firstDivergence_) {
        return;
    }
    const GeneratedToken& recorded = *feed.record->generated;
    double difference = 0;
    double size = 0;
    for (const ScoredToken& token : recorded.top) {
        difference += std::pow((token.id < std::ssize(logits) ? double{logits[token.id]} : 0) - token.logit, 2);
        size += std::pow(double{token.logit}, 2);
    }
    const double error = difference == 0 ? 0 : std::sqrt(difference / size);
    // The entropy depends on every logit, so it also reveals changes in the logits that were not recorded.
    const double entropyChange = std::abs(double{record.generated->entropy} - recorded.entropy);
    if (error > tolerance_ || entropyChange > 10 * tolerance_) {
        firstDivergence_ = {step, feed.sequence, record.position, error};
    }
}

void Playback::noteFault(int step, const Fault& fault) {
    lanes_[fault.sequence].faultStep = step;
    if (!recording_.fault) {
        recording_.fault = fault;
    }
}

}  // namespace kvscope
