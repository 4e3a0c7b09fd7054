// Compares the weights that a script had in memory with a model's files, by their digests.
#pragma once

#include "model/model.h"
#include "protocol/script_run.h"

namespace kvscope {

// The names are those of the recording, in its order.
struct WeightDifferences {
    int compared = 0;
    std::vector<std::string> changed;     // no rounding of the stored values gives the digest, or the shape differs
    std::vector<std::string> resized;     // an embedding table or a head with another number of tokens
    std::vector<std::string> uncompared;  // one side is quantised or merged, or the files arrange it in another way
};

// A LoRA matrix that only one side has counts as changed. Throws Cancelled.
WeightDifferences compareWeights(const RecordedModel& recorded, Model& model, const std::stop_token& stop);

}  // namespace kvscope
