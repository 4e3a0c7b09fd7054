// Decides which files stand for a model of a recording.
#pragma once

#include "protocol/command.h"

#include <stop_token>

namespace kvscope {

struct ModelChoice {
    std::string model;  // empty if there are none
    std::string adapter;
    bool isUsers = false;  // the command named the model, so a failure to open it is an error
    std::string problem;   // why there are none, as a clause
};

// A recording may come from anyone, so nothing that only it names is downloaded.
ModelChoice chooseModel(const ExplainRun& command, int model, const std::stop_token& stop);

}  // namespace kvscope
