// The commands that a Backend takes. Each one starts a request, whose events are described in event.h.
#pragma once

#include "protocol/answer.h"
#include "protocol/diagnoses.h"
#include "protocol/findings.h"
#include "protocol/prompt.h"
#include "protocol/scoring.h"

namespace kvscope {

struct ScriptRun;
using SharedScriptRun = std::shared_ptr<const ScriptRun>;

// Gives Progress, ModelOpened and then ModelLoaded. The previous model stays until the new one's files have been read
// and checked. Its requests are then cancelled, and ModelUnloaded comes. Later commands wait for the load to end.
struct LoadModel {
    std::string model;  // a path or a hub id, or with `synthetic` the name of a shape
    EngineOptions options;
    ModelParts parts = ModelParts::ChatTemplate;
    int preferredContextTokens = 0;  // if the options name no context, this one is used, up to the model's limit
    std::optional<SyntheticOptions> synthetic;
};

// Cancels the model's requests, frees its memory on every device, and gives ModelUnloaded.
struct UnloadModel {};

// Who asks for an answer.
enum class Origin {
    Chat,    // the user, whose next request is likely to continue this one. It goes ahead of those from the server
    Batch,   // one of many prompts, which join the scheduler in their order
    Server,  // a client, whose text no other request's capture may hold
};

inline constexpr int mostServedAnswers = 128;

// Generates `count` answers in parallel from one prompt. Answer i uses seed + i, and its events name the sequence
// `firstSequence` + i. Each answer gives PromptLaidOut (unless it is of a batch), AnswerStarted (unless it ends while
// it waits), step records, deltas and notices, and then its Answer, even if it is cancelled. The first answer gives
// PromptLogprobs before its first token, if the options ask for them. A request that is refused, or is cancelled before
// it has joined the scheduler, gives no Answer.
struct Generate {
    Prompt prompt;
    AnswerOptions options;
    int count = 1;
    int firstSequence = 0;
    std::optional<int> allowedTokens;  // if set, the request starts paused, and each answer may sample this many tokens
    Origin origin = Origin::Chat;
    bool isInspected = true;   // if not, it gives no layouts and no step records, and only a fault has a capture
    bool givesDeltas = false;  // it gives AnswerDelta
};

// Compiles a constraint that many answers will use. It fails as they would, and gives each warning as a Notice.
struct CompileConstraint {
    Constraint constraint;
};

// Gives PromptLaidOut with the tokens that the model would read for this prompt.
struct EncodePrompt {
    Prompt prompt;
};

// Gives SpelledPrompt. The prompt does not have to fit the context.
struct SpellPrompt {
    Prompt prompt;
    bool addsBos = true;  // a plain text gets the BOS that it would get as a prompt
};

// Gives EngineMetrics.
struct ReadMetrics {};

// Runs one of labScenarios() on the loaded model, and gives LabResult.
struct RunLab {
    std::string scenario;
};

// Runs the doctor's checks, and gives DoctorReport. The model does not have to be the loaded one, or one that loads.
struct ExamineModel {
    std::string model;  // a folder, a file in one, or a hub id
    EngineOptions options;
    std::optional<std::vector<TokenId>> tokens;  // the user's own ids, to check against the vocabulary and the context
};

// Compares another engine's logits, in a .npy file, with the loaded model's, and gives Comparison.
struct CompareLogits {
    std::vector<TokenId> tokens;
    std::filesystem::path logitsFile;
    std::optional<double> tolerance;     // of the raw logits' error; without it, distributions are compared
    std::optional<Precision> precision;  // unset: what the file's values show
};

// Writes every token's logits to a .npy file. After a fault it writes nothing, and gives the fault's SharedCapture.
struct WriteLogits {
    std::vector<TokenId> tokens;
    std::filesystem::path file;
};

// Runs a capture again on the loaded model, and gives ReplayResult.
struct ReplayCapture {
    SharedCapture capture;
};

// Finds the first thing that went wrong in a script's recording, and gives SharedExplanation. It opens the script's
// models by itself, one at a time, so it needs no loaded model. If they cannot be found, it judges the indices alone.
struct ExplainRun {
    SharedScriptRun run;
    std::string model;  // a path or a hub id, in place of the one that the recording names; or empty
    EngineOptions options;
    std::optional<double> tolerance;  // in place of the one that follows from the run's precision
};

// Works out what a model would take in memory under these options, and gives SharedMemoryPlan. It needs no loaded
// model, and downloads no weights.
struct PlanMemory {
    std::string model;  // a path or a hub id, or a config.json
    EngineOptions options;
};

// Computes the logprob of each token of a text, and gives SharedTextScore. It opens the model by itself, so it needs no
// loaded model.
struct ScoreText {
    TextOrIds text;
    SetUp setUp;
};

// Runs the same tokens under two set-ups, and gives SharedSetUpDiff. It opens both models by itself, and holds them at
// the same time. The first one's tokenizer reads a text.
struct DiffSetUps {
    TextOrIds text;
    SetUp first;
    SetUp second;
};

// Gives a SelfTestReport for the device that the options name, or under `auto` for each GPU. It needs no model.
struct TestDevices {
    EngineOptions options;
};

// An InspectionRequest gives SharedFindings. A BenchmarkPlan gives BenchmarkResult, and needs the engine to itself.
using Command = std::variant<LoadModel, UnloadModel, Generate, CompileConstraint, EncodePrompt, InspectionRequest,
                             RunLab, ExamineModel, CompareLogits, WriteLogits, ReplayCapture, BenchmarkPlan,
                             TestDevices, SpellPrompt, ReadMetrics, ExplainRun, PlanMemory, ScoreText, DiffSetUps>;

// What can be done to a request that is under way. Only a Generate request can be paused.
enum class Control {
    Cancel,
    Pause,
    StepOneToken,  // pauses the request too, and lets each of its answers sample one more token
    Resume,
};

// The load that a replay needs: the recorded settings wherever `chosen` has the defaults, and the recorded model if
// `model` is empty. A capture that was made on the CPU stays there under `auto`.
LoadModel loadForReplay(const Capture& capture, const std::string& model, EngineOptions chosen);

// The context that the plan needs. Throws an Error for a plan that makes no sense.
int contextTokensFor(const BenchmarkPlan& plan);

}  // namespace kvscope
