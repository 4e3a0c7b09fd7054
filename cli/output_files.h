// Keeps a command from writing its output over a file that it reads.
#pragma once

#include "command_line.h"

#include <stop_token>

namespace kvscope {

// Both throw an Error that names the option and the file, by whatever path or link the output leads to it.

// Checks the files that the command line names, and the outputs against each other.
void requireOutputsSpareInputs(const Arguments& arguments);

// Checks the files of the model and its adapter.
void requireOutputsSpareModel(const Arguments& arguments, const ProgressCallback& onProgress,
                              const std::stop_token& stop);

}  // namespace kvscope
