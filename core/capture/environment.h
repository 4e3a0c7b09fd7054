// The program and the machine, as a bug report and a capture need them.
#pragma once

#include "protocol/capture.h"

namespace kvscope {

Environment currentEnvironment();

// Returns lines of the form "name: value".
std::string describe(const Environment& environment);

// Describes this machine in the same form, with its memory and each GPU. This starts the GPUs, which takes a moment.
std::string describeThisMachine();

}  // namespace kvscope
