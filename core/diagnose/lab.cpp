#include "diagnose/diagnostics.h"

#include "diagnose/playback.h"
#include "engine/step_recording.h"
#include "error.h"

namespace kvscope {
namespace {

constexpr int decodedTokens = 6;
constexpr int sharedTokens = 2 * pageTokens;

// Returns `length` tokens, which form readable text if the model has a tokenizer.
std::vector<TokenId> labText(const Model& model, int length) {
    std::vector<TokenId> tokens;
    if (model.tokenizer) {
        tokens = model.tokenizer->encodeCompletion(
            "The cache keeps a key and a value for every token that the model has read, so that it need not read them "
            "again. Each new token looks back at all of them, adds its own, and then the model chooses the next word.");
        std::erase_if(tokens, [&model](TokenId id) { return id >= model.spec.vocabulary; });
    }
    while (std::ssize(tokens) < length) {
        tokens.push_back(static_cast<TokenId>(tokens.size() * 7 % model.spec.vocabulary));
    }
    tokens.resize(length);
    return tokens;
}

// Each step feeds one token of every sequence, starting with the last of its prompt. The last sequence is the victim.
Capture scriptFor(const LabScenario& scenario, const Model& model) {
    Capture script;
    const auto addSequence = [&script](std::vector<TokenId> prompt, std::optional<int> sharesWith = {}) {
        const auto length = static_cast<int>(prompt.size());
        script.sequences.push_back({std::move(prompt), {}, length, sharesWith, {.temperature = 0}});
    };
    if (scenario.expected == FaultKind::StalePage) {
        const std::vector<TokenId> text = labText(model, sharedTokens + labSequences);
        for (int index = 0; index < labSequences; ++index) {
            std::vector<TokenId> prompt(text.begin(), text.begin() + sharedTokens);
            prompt.push_back(text[sharedTokens + index]);
            addSequence(std::move(prompt), index > 0 ? std::optional(0) : std::nullopt);
        }
    } else {
        if (scenario.expected == FaultKind::PositionMismatch) {
            addSequence(labText(model, 9));
        }
        addSequence(labText(model, 5));
    }
    for (int step = 0; step < decodedTokens; ++step) {
        script.steps.push_back({.draws = true});
        for (int index = 0; index < std::ssize(script.sequences); ++index) {
            script.steps.back().feeds.push_back({index, script.sequences[index].promptTokens - 1 + step, 1});
        }
    }
    return script;
}

Capture runCleanly(Engine& engine, const Capture& script, const std::stop_token& stop) {
    Playback clean(engine, script, 0, stop);
    clean.run();
    if (const auto& fault = clean.recording().fault) {
        throw Error("The lab needs a model that runs, and this one has a fault of its own: {}", explain(*fault));
    }
    return clean.recording();
}

}  // namespace

LabResult runLab(Engine& engine, std::string_view scenarioName, const std::stop_token& stop) {
    const LabScenario& scenario = labScenarioNamed(scenarioName);
    requireRunnable(scenario, engine.summary());
    Capture script = runCleanly(engine, scriptFor(scenario, engine.model()), stop);
    script.lab = scenario.name;

    const std::string& device = engine.summary().deviceId;
    Playback faulty(engine, script, device == "cpu" ? 0 : roundingToleranceOf(device, device), stop);
    faulty.run();
    Capture capture = faulty.recording();
    LabResult result{.caught = capture.fault && capture.fault->kind == scenario.expected &&
                               capture.fault->sequence + 1 == std::ssize(capture.sequences),
                     .recovered = faulty.resumeAfterFault() && !faulty.firstDivergence()};
    if (!result.caught) {
        result.summary = fmt::format("The mistake was not caught as {}.", nameOf(scenario.expected));
    } else if (!result.recovered) {
        result.summary = "The mistake was caught, but decoding did not go on as in a clean run.";
    } else {
        result.summary = fmt::format("Caught and recovered: the sequence then decoded {} tokens as in a clean run{}.",
                                     decodedTokens - Playback::mistakeStep,
                                     capture.sequences.size() > 1 ? ", and the rest of the batch was unchanged" : "");
    }
    if (result.caught) {
        // The tokens that the victim sampled after the mistake belong to the clean run, so they are removed.
        CapturedSequence& victim = capture.sequences.back();
        victim.tokens.resize(victim.promptTokens + Playback::mistakeStep);
    }
    result.capture = finishCapture(std::move(capture), engine);
    return result;
}

}  // namespace kvscope
