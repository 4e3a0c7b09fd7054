// Turns the names under which checkpoints and adapters store tensors into those that a TensorSource answers to.
#pragma once

#include <string>

namespace kvscope {

// Removes the prefixes of the text model and of wrappers, and gives modules the names that they have in Transformers.
std::string usualTensorName(const std::string& name);

// Whether a name, without its text prefix, belongs to a tower for images or sound, which text never passes through.
bool belongsToOtherMedia(std::string_view name);

}  // namespace kvscope
