// What a user can choose about the engine and about one answer.
#pragma once

#include "protocol/constraint.h"
#include "protocol/message.h"
#include "protocol/token_id.h"
#include "protocol/tool_call.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kvscope {

enum class CacheMode {
    Hybrid,  // sliding layers keep their window
    Full,    // every layer keeps everything
    Off,     // every step recomputes the whole sequence
};

enum class OnFull {
    Stop,
    Shift,  // drop the oldest turns, keep the system prompt
};

inline constexpr int maxParallel = 256;

struct EngineOptions {
    // Whether the engine chooses the devices.
    bool isAutomatic() const { return device == "auto" && split.empty(); }

    std::string device = "auto";  // "auto", "cpu", "cuda" or "cuda:N"
    int threads = 0;              // 0: one per core
    int contextTokens = 0;        // 0: the model's limit, at most 8,192
    int chunkTokens = 0;          // 0: what suits the device
    CacheMode cache = CacheMode::Hybrid;
    OnFull onFull = OnFull::Stop;
    TemplateOptions chatTemplate;
    bool interactive = false;  // samples even if the model sets no sampling, so that Regenerate gives a new answer
    std::filesystem::path captureFolder;  // where every fault leaves a capture; empty for nowhere
    std::string adapter;                  // a LoRA adapter's folder or hub id
    std::string split;                    // "cuda:0=12,cpu=2": the layers in order, in place of `device`
    int parallel = 8;                     // the most sequences that run in parallel
    int cacheTokens = 0;                  // the most that the cache holds for all of them together; 0: as memory allows
    std::filesystem::path cublasFolder;   // where to look for cuBLAS first

    // The memory for all checkpoints of recurrent state. Unset: 256, or room for 16 checkpoints if that is more, as far
    // as the devices have that to spare.
    std::optional<double> checkpointMebibytes;
};

// As the command line writes them: "hybrid", "shift".
std::string_view nameOf(CacheMode mode);
std::string_view nameOf(OnFull onFull);

// An unset option takes its value from the model's generation_config.json.
struct SamplingOptions {
    std::optional<float> temperature;  // 0 is greedy
    std::optional<int> topK;           // 0 is off
    std::optional<float> topP;
    std::optional<float> minP;
    std::optional<float> repeatPenalty;
    std::optional<std::uint64_t> seed;  // unset: a new one for each answer
};

// What is added to the logits after the repeat penalty. The two penalties count only the answer's own tokens.
struct LogitAdjustments {
    std::optional<float> presencePenalty;   // taken off a token that the answer holds
    std::optional<float> frequencyPenalty;  // taken off it once for each time that the answer holds it
    std::map<TokenId, float> bias;

    bool operator==(const LogitAdjustments&) const = default;
};

// The forced start of an answer, before any token is sampled: `text`, which no stop string cuts, and then `tokens`.
struct AnswerOpening {
    std::string text;
    std::vector<TokenId> tokens;
};

struct AnswerOptions {
    SamplingOptions sampling;
    std::optional<int> maxTokens;  // the most tokens to sample; unset: the model's own limit, or the room left
    std::vector<std::string> stopStrings;
    bool ignoreEos = false;  // an EOS that completes a constraint still ends the answer
    std::optional<Constraint> constraint;
    AnswerOpening opening;
    LogitAdjustments adjustments;
    ToolChoice toolChoice;
    std::optional<int> logprobs;   // if set, tokens come with their logprobs and this many alternatives, at most 20
    bool scoresPrompt = false;     // the prompt's tokens get logprobs too, for which they are all computed anew
    std::optional<OnFull> onFull;  // unset: as the engine's options say
};

// How much of a model is opened. Each value includes the ones before it, and an unneeded part cannot fail the load.
enum class ModelParts { Weights, Tokenizer, ChatTemplate };

// The types of a model's matrices, as llama.cpp's quantiser chooses them for a file of that name.
enum class WeightMix { BF16, Q8_0, Q4_K_M };  // NOLINT(readability-identifier-naming): spelled as people know them

struct SyntheticOptions {
    WeightMix mix = WeightMix::BF16;

    // Matrices of the same type and shape are then the same bytes, so a large model is made in a moment. That suits
    // a GPU, which copies each one. The CPU would find them in its caches, and seem faster than it is.
    bool sharesMatrices = false;
};

// The GPU that a `device` option means; empty for the CPU. Throws an Error for any other name.
std::optional<int> gpuOrdinalOf(std::string_view device);

// A run of layers on one device.
struct LayerShare {
    std::string device;  // "cpu", "cuda:0"
    int layers = 0;
};

// Empty for an empty `split` option. Throws an Error for a malformed one.
std::vector<LayerShare> parseSplit(std::string_view split);

// These throw an Error that names the option and its value.
void validate(const EngineOptions& options);
void validate(const AnswerOptions& options);

}  // namespace kvscope
