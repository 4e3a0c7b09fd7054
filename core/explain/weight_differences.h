// Compares the weights that a script had in memory with a model's files, by their digests.
#pragma once

#include "model/model.h"
#include "protocol/script_run.h"

namespace kvscope {

// The names are those of the recording, in its order, and then our own for what only the files have.
struct WeightDifferences {
    int compared = 0;                     // the weights that are known to be equal or changed
    std::vector<std::string> changed;     // no rounding of the stored values gives the digest, or the shape differs
    std::vector<std::string> resized;     // an embedding table or a head with another number of tokens
    std::vector<std::string> uncompared;  // one side is quantised or merged, or the files arrange it in another way
};

// A weight is changed only if that is certain. So is a layer that only one side has, and a LoRA matrix that only one
// side adds to a weight which is equal on both. Towers for images and sound are left out. Throws Cancelled, or an
// Error if the model's files have changed since they were opened.
WeightDifferences compareWeights(const RecordedModel& recorded, Model& model, const std::stop_token& stop);

}  // namespace kvscope
