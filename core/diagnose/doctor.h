// Finds a model's troubles before they stop an answer.
#pragma once

#include "engine/engine.h"
#include "protocol/diagnoses.h"

namespace kvscope {

struct DoctorRequest {
    std::string model;  // a folder, a file in one, or a hub id
    EngineOptions options;
    std::optional<std::vector<TokenId>> tokens;  // the user's own, to check against the table and the context
};

// If `loaded` has this model, it serves the checks that run it; else the model is loaded for them. Throws an Error if
// the model's files cannot be read at all, or Cancelled.
DoctorReport examineModel(const DoctorRequest& request, Engine* loaded = nullptr,
                          const ProgressCallback& onProgress = {}, const std::stop_token& stop = {});

}  // namespace kvscope
