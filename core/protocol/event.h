// The events that a Backend gives. command.h says which command leads to which of them.
#pragma once

#include "error.h"
#include "progress.h"
#include "protocol/answer_delta.h"
#include "protocol/diagnoses.h"
#include "protocol/request_id.h"

#include <variant>

namespace kvscope {

struct Findings;
using SharedFindings = std::shared_ptr<const Findings>;

struct Explanation;
using SharedExplanation = std::shared_ptr<const Explanation>;

struct MemoryPlan;
using SharedMemoryPlan = std::shared_ptr<const MemoryPlan>;

struct TextScore;
using SharedTextScore = std::shared_ptr<const TextScore>;

struct SetUpDiff;
using SharedSetUpDiff = std::shared_ptr<const SetUpDiff>;

// Something that the user should know about the request, such as that old turns were dropped.
struct Notice {
    std::string text;
};

// The model's files have been read and checked. Its weights are not on a device yet.
struct ModelOpened {
    std::string name;
    int layers = 0;
    int heads = 0;
    std::vector<std::string> notes;  // what the user should know about how the files were read
};

struct ModelLoaded {
    ModelSummary model;
};

struct ModelUnloaded {};

// The GPU was lost, and the model now runs on the CPU. It belongs to no request, and goes to the client that loaded the
// model, before the results that the CPU has computed.
struct DeviceChanged {
    ModelSummary model;
};

struct SpelledPrompt {
    std::string text;  // as the template rendered it, or as the ids decode
    std::vector<TokenId> ids;
    std::vector<std::string> pieces;  // each token's bytes
};

// The engine's gauges and counters under their Prometheus names, such as "vllm:kv_cache_usage_perc".
struct EngineMetrics {
    std::map<std::string, double> values;
};

// The last event of every request.
struct RequestEnded {
    std::optional<Failure> failure;
    bool wasCancelled = false;  // the request was cancelled before it had a result
};

struct Event {
    using Content = std::variant<Progress, Notice, ModelOpened, ModelLoaded, ModelUnloaded, DeviceChanged,
                                 PromptLaidOut, SharedStepRecord, Answer, SharedFindings, LabResult, DoctorReport,
                                 Comparison, SharedCapture, ReplayResult, BenchmarkResult, SelfTestReport,
                                 AnswerStarted, AnswerDelta, PromptLogprobs, SpelledPrompt, EngineMetrics,
                                 SharedExplanation, SharedMemoryPlan, SharedTextScore, SharedSetUpDiff, RequestEnded>;

    RequestId request = 0;
    Content content;
};

}  // namespace kvscope
