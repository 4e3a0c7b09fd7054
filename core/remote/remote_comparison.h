// Checks a remote server's tokens and logprobs against those of our own engine on the same model.
#pragma once

#include "protocol/command.h"
#include "protocol/event.h"

#include <functional>

namespace kvscope {

// In nats. A bf16 logit between 16 and 32 is already rounded to 0.125, and a logprob depends on several of them.
inline constexpr double defaultLogprobTolerance = 0.5;
inline constexpr int defaultComparedTokens = 32;

// Runs one request on a Backend that has its model loaded, and passes on its events. Throws the request's Error.
using RunRequest = std::function<void(Command, const std::function<void(Event&)>&)>;

struct RemoteComparisonPlan {
    Prompt prompt;
    int answerTokens = defaultComparedTokens;
    double tolerance = defaultLogprobTolerance;
};

struct RemoteComparison {
    enum class PromptCheck { None, Count, Tokens };  // what the server told of its prompt

    PromptCheck promptCheck = PromptCheck::None;
    int promptTokens = 0;
    std::optional<int> remotePromptTokens;
    bool promptDiffers = false;

    // The server's answer, as far as it could be scored, and the largest difference in logprob at each of its tokens.
    std::vector<TokenId> tokens;
    std::vector<double> errors;
    double tolerance = 0;

    std::optional<int> firstDivergence;  // the position of the token that differs, or whose logprobs do
    std::string cause;                   // "double_bos"; empty if the two agree
    std::optional<Fault> fault;          // in KVScope's own run
    std::string summary;
};

RemoteComparison compareWithRemote(const RunRequest& local, const RunRequest& remote, const RemoteComparisonPlan& plan);

// One line of JSON, with the keys of comparisonLine and some more.
std::string remoteComparisonLine(const RemoteComparison& comparison);

}  // namespace kvscope
