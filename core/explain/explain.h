// Finds the first call, row and position at which a recorded script went wrong, and names the cause.
#pragma once

#include "progress.h"
#include "protocol/command.h"
#include "protocol/explanation.h"

#include <stop_token>

namespace kvscope {

// Throws an Error if the model that the command names cannot be opened, or Cancelled.
Explanation explainRun(const ExplainRun& command, const ProgressCallback& onProgress = {},
                       const std::stop_token& stop = {});

}  // namespace kvscope
