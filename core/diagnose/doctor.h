// Finds a model's troubles before they stop an answer.
#pragma once

#include "engine/engine.h"
#include "protocol/command.h"
#include "protocol/diagnoses.h"

namespace kvscope {

// If `loaded` has this model, the checks that run the model take turns on it. Otherwise the model is loaded for them.
// Throws an Error if the model's files cannot be read at all, or Cancelled.
DoctorReport examineModel(const ExamineModel& request, Engine* loaded = nullptr,
                          const ProgressCallback& onProgress = {}, const std::stop_token& stop = {});

}  // namespace kvscope
