// Whether this machine has an NVIDIA GPU at all. One that has none needs no advice about CUDA.
#pragma once

namespace kvscope {

// True even for a GPU that cannot be used, such as one whose driver is missing or old. Any thread may call it.
bool hasNvidiaGpu();

}  // namespace kvscope
