// What the commands that run a model share: reading the request, and saying how its answer went.
#pragma once

#include "chat/request_body.h"
#include "client.h"

namespace kvscope {

// The request that --messages, --tokens or --prompt gives. The command line's options override the file's. Prints the
// request's notes, and throws an Error if there is no prompt.
RequestBody requestOf(const Arguments& arguments);

// For a schema or regular expression that many answers will use: throws its Error before the first of them, or prints
// and returns the warnings that each would repeat.
std::vector<std::string> compileConstraint(Client& client, const AnswerOptions& options, const std::stop_token& stop);

// Says so if messages will be continued as plain text.
void noteMissingTemplate(const ModelSummary& model);

// Says why an answer ended, unless that is as expected.
std::vector<std::string> finishNotesOf(const Answer& answer, const ModelSummary& model);

// One line, with the kind and the device.
std::string describeInFull(const Fault& fault);

ExitCode reportFault(const Fault& fault);

// Says where a fault's capture was saved, if it was.
void noteCapture(const SharedCapture& capture);

}  // namespace kvscope
