// Works out from a config.json alone how each tensor of its checkpoint will be held once it is loaded.
#pragma once

#include "model/spec.h"
#include "model/tensor_source.h"
#include "support/json_section.h"

#include <functional>

namespace kvscope {

struct LoadedForm {
    WeightType type = WeightType::F32;
    bool hasRowScales = false;
    bool isCopy = false;  // loading rearranges it in RAM
};

// Takes a name and a shape as TensorSource::get does.
using LoadedForms = std::function<LoadedForm(const std::string& name, const Shape& shape)>;

// `config` is the whole of a config.json that parseModelSpec has accepted, and need not outlive the result. Both this
// function and its result throw an Error for a list of modules that cannot be matched.
LoadedForms loadedFormsOf(const JsonSection& config, const ModelSpec& spec);

// Whether Transformers saves a head for a multimodal model whose config says nothing of tying. Its spec may be tied
// even so, since the loader takes whichever the files hold. The table of families defines this function.
bool hasOwnHeadByDefault(const JsonSection& config);

// The type of the tensors that are not quantised, if the config names one that KVScope runs.
std::optional<WeightType> namedFloatTypeOf(const JsonSection& config);

// The same, or else the type in which the family's checkpoints are usually published.
WeightType floatTypeOf(const JsonSection& config, const ModelSpec& spec);

}  // namespace kvscope
