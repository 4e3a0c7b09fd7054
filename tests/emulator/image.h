// Reads a fatbin or cubin as nvcc wrote it, and chooses from it the code that a driver would run.
#pragma once

namespace kvscope::emulator {

// Returns the architecture that the chosen code was written for: 80 for compute_80. It refuses an image that has no
// code for this GPU, or that is too new for this driver.
int chooseCode(const void* image);

}  // namespace kvscope::emulator
