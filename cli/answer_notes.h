// What the commands that run a model share: reading the request, and saying how its answer went.
#pragma once

#include "chat/request_body.h"
#include "client.h"

namespace kvscope {

// The request that --messages, --tokens or --prompt gives. The command line's options override the file's. Prints the
// request's notes, and throws an Error if there is no prompt.
RequestBody requestOf(const Arguments& arguments);

// Compiles a schema or regular expression that many answers will use, so that an Error comes before the first answer.
// Prints and returns the warnings that each answer would otherwise repeat.
std::vector<std::string> compileConstraint(Client& client, const AnswerOptions& options, const std::stop_token& stop);

// Keeps the logprobs that a request asks for, from its deltas.
struct GatheredLogprobs {
    explicit GatheredLogprobs(const AnswerOptions& options) {
        if (options.logprobs) {
            positions.emplace();
        }
    }

    void take(AnswerDelta& delta) {
        if (positions && delta.logprobs) {
            positions->push_back(std::move(*delta.logprobs));
        }
    }

    std::optional<std::vector<PositionLogprobs>> positions;
};

// Prints a note if the model has no chat template, so that messages will be continued as plain text.
void noteMissingTemplate(const ModelSummary& model);

// Returns notes that explain why an answer ended. There are none if it ended normally.
std::vector<std::string> finishNotesOf(const Answer& answer, const ModelSummary& model);

// Describes a fault in one line, with its kind and its device.
std::string describeInFull(const Fault& fault);

ExitCode reportFault(const Fault& fault);

// Says where a fault's capture was saved, if it was.
void noteCapture(const SharedCapture& capture);

}  // namespace kvscope
