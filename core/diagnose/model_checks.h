// The doctor's checks of a model's files. None of them runs the model.
#pragma once

#include "model/model.h"
#include "protocol/diagnoses.h"

namespace kvscope {

// Names every tensor that is missing, misshapen or not finite, and sets `model.weights`. Throws Cancelled.
DoctorCheck checkTensors(Model& model, const ProgressCallback& onProgress, const std::stop_token& stop);

DoctorCheck checkVocabulary(const Model& model);
DoctorCheck checkEndTokens(const Model& model);
DoctorCheck checkBeginToken(const Model& model);
DoctorCheck checkUserTokens(const Model& model, std::span<const TokenId> tokens, int contextTokens);

}  // namespace kvscope
