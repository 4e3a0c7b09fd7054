// Finds the safetensors files that hold the weights of a Hugging Face folder.
#pragma once

#include <filesystem>
#include <set>
#include <string>

namespace kvscope {

// The names of model.safetensors, or else of the shards that the index lists, or else of those that their own names
// count. Throws an Error that says what is missing, or what the folder holds instead.
std::set<std::string> weightFilesIn(const std::filesystem::path& folder);

}  // namespace kvscope
