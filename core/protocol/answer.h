// What the engine says about a loaded model and a finished answer.
#pragma once

#include "protocol/cache_miss.h"
#include "protocol/fault.h"
#include "protocol/options.h"
#include "protocol/prompt_layout.h"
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
    std::vector<int> layerWindows;     // per layer; 0 for a full one
    bool hasChatTemplate = false;      // without one, messages are continued as plain text
    SamplingOptions samplingDefaults;  // all set but the seed
    std::string deviceId;              // "cpu", "cuda:0", or under a split "cpu=2,cuda:0=24"
    std::string deviceName;
    std::string deviceDetail;
    std::string deviceFallback;  // why `auto` took the CPU although the machine has an NVIDIA GPU; else empty
    std::string source;          // what opens it again, without the adapter: a hub id, or an absolute path
    std::string fingerprint;     // tells one model's weights from another's
    int vocabulary = 0;
    std::string weightTypes;  // "BF16", or "Q5_0, Q8_0, Q4_K" by falling share
    std::string adapterName;  // empty if there is none
    std::string adapterSource;
    std::vector<std::string> layerDevices;  // per layer: "cpu", "cuda:0"
    std::string placement;                  // which GPUs `auto` left out, and what it did to fit; or empty
    std::string deviceAdvice;               // what could be installed to make a device faster; or empty
    std::vector<std::string> notes;         // what a user should know about how the model's files were read
};

// It comes before an answer's first step, and again after each shift of its context.
struct PromptLaidOut {
    PromptLayout layout;  // it shares nothing yet
    int sequence = 0;

    // The first time: what each of the opening's tokens adds to the text, up to one that ends the answer.
    std::optional<std::vector<std::string>> openingPieces;
};

enum class Finish { Eos, Stop, Length, ContextFull, Cancelled, Fault, Error };

inline constexpr std::array<std::string_view, 7> finishNames{"eos",       "stop",  "length", "context_full",
                                                             "cancelled", "fault", "error"};

inline std::string_view nameOf(Finish finish) {
    return finishNames.at(static_cast<std::size_t>(finish));
}

struct Answer {
    std::string text;             // without the final EOS or the stop string
    std::vector<TokenId> tokens;  // from the opening's on, with a final EOS
    int promptTokens = 0;
    int cachedTokens = 0;
    std::uint64_t seed = 0;
    Finish finish = Finish::Cancelled;
    std::optional<Fault> fault;           // with Finish::Fault
    std::optional<std::string> error;     // with Finish::Error: the weights' file was changed or lost
    std::optional<Fault> recoveredFault;  // the GPU was lost on the way, and the CPU went on
    SharedCapture capture;                // of this answer, since the context last shifted or the device changed
    SharedCapture recoveredCapture;       // of the steps up to `recoveredFault`
    int sequence = 0;                     // its request's number
    std::optional<CacheMiss> cacheMiss;
    bool incomplete = false;  // it ended before its schema or regular expression was satisfied

    // It is finished, but breaks a keyword of its schema that the grammar cannot enforce: a sentence that says which.
    std::optional<std::string> violation;
};

}  // namespace kvscope
