// What the engine says about a loaded model and a finished answer.
#pragma once

#include "protocol/cache_miss.h"
#include "protocol/fault.h"
#include "protocol/layer_summary.h"
#include "protocol/options.h"
#include "protocol/prompt_layout.h"
#include "protocol/thought.h"
#include "protocol/token_id.h"

#include <array>

namespace kvscope {

struct Capture;
using SharedCapture = std::shared_ptr<const Capture>;

struct ModelSummary {
    std::string name;    // the hub id, or the folder's name
    std::string family;  // "Llama", "Gemma 3"
    std::uint64_t weightBytes = 0;
    int contextTokens = 0;
    std::vector<LayerSummary> layers;
    bool hasChatTemplate = false;      // without one, messages are continued as plain text
    SamplingOptions samplingDefaults;  // all set but the seed
    std::string deviceId;              // "cpu", "cuda:0", or under a split "cpu=2,cuda:0=24"
    std::string deviceName;
    std::string deviceDetail;
    std::string deviceFallback;  // why `auto` chose the CPU although the machine has an NVIDIA GPU; or empty
    std::string source;          // the hub id or absolute path that reopens the model, without its adapter
    std::string fingerprint;     // tells one model's weights from another's
    int vocabulary = 0;
    std::string weightTypes;  // "BF16", or "Q5_0, Q8_0, Q4_K" with the largest share first
    std::string adapterName;  // empty if there is none
    std::string adapterSource;
    std::vector<std::string> layerDevices;  // per layer: "cpu", "cuda:0"
    std::string placement;                  // which GPUs `auto` left out, and what it did to fit; or empty
    std::string deviceAdvice;               // what could be installed to make a device faster; or empty
    std::vector<std::string> notes;         // what a user should know about how the model's files were read
    std::string remoteAddress;  // of the server that runs the model, without a password; empty if it runs here
};

// The layout of an answer's prompt. It is sent before the first step, and again after each context shift.
struct PromptLaidOut {
    PromptLayout layout;  // it has no base layout yet
    int sequence = 0;

    // Set only the first time: the text that each token of the AnswerOpening adds, up to one that ends the answer.
    std::optional<std::vector<std::string>> openingPieces;
};

// The answer has left the queue, and its prefill begins.
struct AnswerStarted {
    int sequence = 0;
    int promptTokens = 0;
    int cachedTokens = 0;
    std::optional<CacheMiss> cacheMiss;
};

enum class Finish { Eos, Stop, Length, ContextFull, Cancelled, Fault, Error };

inline constexpr std::array<std::string_view, 7> finishNames{"eos",       "stop",  "length", "context_full",
                                                             "cancelled", "fault", "error"};

inline std::string_view nameOf(Finish finish) {
    return finishNames.at(static_cast<std::size_t>(finish));
}

struct Answer {
    std::string text;             // without the final EOS or the stop string
    std::vector<TokenId> tokens;  // includes AnswerOpening::tokens and a final EOS
    int promptTokens = 0;
    int cachedTokens = 0;
    std::uint64_t seed = 0;
    Finish finish = Finish::Cancelled;
    std::optional<Fault> fault;           // with Finish::Fault
    std::optional<std::string> error;     // with Finish::Error: the weights' file was changed or lost
    std::optional<Fault> recoveredFault;  // the GPU was lost in mid-answer, and the CPU took over
    SharedCapture capture;                // the steps since the context last shifted or the device changed
    SharedCapture recoveredCapture;       // the steps up to `recoveredFault`
    int sequence = 0;                     // the `number` of its Request
    std::optional<CacheMiss> cacheMiss;
    bool incomplete = false;  // it ended before its schema or regular expression was satisfied

    // Set if the finished answer breaks a schema keyword that the grammar cannot enforce. The sentence says which.
    std::optional<std::string> violation;

    std::optional<Thought> thought;  // where `text` has its reasoning, if it has any
    std::vector<ToolCall> toolCalls;
    std::string stopString;  // with Finish::Stop, the one that ended it
};

}  // namespace kvscope
