// The thread that owns the engine. A window sends it commands and collects events, and never waits for it.
#pragma once

#include "progress.h"
#include "protocol/answer.h"
#include "protocol/diagnoses.h"
#include "protocol/step_record.h"

#include <variant>

namespace kvscope {

struct ModelLoaded {
    ModelSummary model;
};

struct ModelUnloaded {};

// One of several answers has ended. Its `sequence` says which.
struct CandidateEnded {
    Answer answer;
};

struct AllCandidatesEnded {};

// The GPU was lost, and the model now runs on the CPU. It comes before the closing event of the job that saw it.
struct DeviceChanged {
    ModelSummary model;
};

// Something that the user should know about the answer under way: turns were dropped, the system turn was folded.
struct Notice {
    std::string text;
};

// The job ends without a result. An answer that fails was refused before it began.
struct JobFailed {
    std::string message;
    bool needsBaseModel = false;  // an adapter was opened alone; load its base, with it as EngineOptions::adapter
};

struct JobCancelled {};

struct InspectionRequest;
struct Findings;

// It belongs to no job.
struct Inspected {
    std::shared_ptr<const InspectionRequest> request;
    std::shared_ptr<const Findings> findings;  // null if the request was refused
    std::string error;
};

using JobId = std::uint64_t;

// A load gives Progress, then one of ModelLoaded, JobFailed and JobCancelled.
// An answer gives layouts, step records and notices, then an Answer (even if it was stopped), JobFailed, or
// JobCancelled if it was stopped while its constraint was compiled. The Answer's text is the `text` of its records,
// plus whatever was still held back at the end. A lab run, an examination or a comparison may give Progress, then its
// result, JobFailed or JobCancelled.
struct WorkerEvent {
    JobId job = 0;
    std::variant<Progress, ModelLoaded, SharedStepRecord, Notice, Answer, JobFailed, JobCancelled, DeviceChanged,
                 LabResult, DoctorReport, Comparison, ModelUnloaded, CandidateEnded, AllCandidatesEnded, PromptLaidOut,
                 Inspected>
        content;
};

// Jobs run in order, and a new one stops those before it. Every job gets its closing event.
class Worker {
public:
    // `onEvents` is called on the worker's thread. Step records and progress can wait, and call it only if no event was
    // waiting; every other event calls it.
    explicit Worker(std::function<void(bool canWait)> onEvents);

    // Stops the job under way, within one prompt chunk, and waits for the thread.
    ~Worker();

    // `model` is as for locateModelPlaces. The model before it is unloaded only once the new one has been
    // found and its files read; `hasModel` tells, after a load that failed, whether it is still there.
    JobId load(std::string model, EngineOptions options);

    // Frees the model's memory on every device, and gives ModelUnloaded.
    JobId unload();

    // Answers the last of `messages`. What the cache still holds of earlier turns is reused.
    JobId answer(std::vector<Message> messages, AnswerOptions options);

    // The same, `count` times side by side from one shared prompt, each with the seed after that of the one before.
    // Records name their sequence. It gives a CandidateEnded for each, even if stopped, then AllCandidatesEnded.
    JobId answerSeveral(std::vector<Message> messages, AnswerOptions options, int count);

    // Goes on with `text` as it is, with no template.
    JobId complete(std::string text, AnswerOptions options);

    // Until `resume`, answers wait between steps, where they can still be stopped. Each `stepOneToken` pauses too, and
    // lets them go on until one more token has been drawn.
    void pause();
    void stepOneToken();
    void resume();

    // A side request, which stops no job: it is served between an answer's steps, in a pause, or when there is no job.
    // It gives Inspected unless a newer one comes first. Null withdraws it, and frees what was kept for the next.
    void inspect(std::shared_ptr<const InspectionRequest> request);

    // One of labScenarios(), on the loaded model.
    JobId runLab(std::string scenario);

    // The doctor's checks. `model` need not be the loaded one, nor one that loads.
    JobId examine(std::string model, EngineOptions options, std::optional<std::vector<TokenId>> tokens);

    // Another engine's logits for these tokens, in a .npy file, against the loaded model's.
    JobId compare(std::vector<TokenId> tokens, std::filesystem::path logitsFile, double tolerance);

    void stop();
    bool hasModel() const;
    std::vector<WorkerEvent> takeEvents();

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace kvscope
