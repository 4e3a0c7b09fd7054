// What the commands that run a model share: loading it, and saying how things went.
#pragma once

#include "chat/request_body.h"
#include "command_line.h"
#include "engine/engine.h"

namespace kvscope {

// Both show progress and print their notes. The first refuses an output that would overwrite one of the model's files.
Model openModelOf(const Arguments& arguments, ModelParts parts, const std::stop_token& stop);
std::unique_ptr<Engine> startEngine(Model model, const EngineOptions& options, const std::stop_token& stop);

// That of --messages, --tokens or --prompt, with the command line's options over the file's. Prints its notes. Throws
// an Error if there is none.
RequestBody requestOf(const Arguments& arguments);

// For a schema or regular expression that many answers will use: throws its Error before the first of them, or prints
// and returns the warnings that each would repeat.
std::vector<std::string> compileConstraint(Engine& engine, const AnswerOptions& options, const std::stop_token& stop);

// Says why `auto` took the CPU, if it did.
void noteFallback(const Engine& engine);

// Says so if messages will be continued as plain text.
void noteMissingTemplate(const Engine& engine);

// Says why an answer ended, unless that is as expected.
std::vector<std::string> finishNotesOf(const Answer& answer, const Engine& engine);
void noteFinish(const Answer& answer, const Engine& engine);

// One line, with the kind and the device.
std::string describeInFull(const Fault& fault);

ExitCode reportFault(const Fault& fault);

// Says where a fault's capture was saved, if it was.
void noteCapture(const SharedCapture& capture);

}  // namespace kvscope
