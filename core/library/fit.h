// Whether a model's weights and cache fit in this machine's memory, judged before it is loaded or downloaded.
#pragma once

#include "library/library.h"
#include "protocol/memory_plan.h"

namespace kvscope {

// The default chunk on a GPU, and the largest on any device.
inline constexpr int gpuChunkTokens = 512;

// Counts only the GPUs that `device` allows, as in EngineOptions. Any thread may call it. It blocks while the GPU
// driver loads.
MemoryRoom measureMemoryRoom(std::string_view device = "auto");

Fit fitOf(const LibraryEntry& entry, const MemoryRoom& room);

// "Needs about 2.1 GiB for up to 4,096 tokens, and 7.0 GiB of GPU memory and 12.3 GiB of RAM can be used."
std::string explainFit(const LibraryEntry& entry, const MemoryRoom& room);

// "A token uses 8 of its 256 experts, and reads about 2.4 GiB." Empty for a model whose tokens read all of it.
std::string explainActiveSize(const LibraryEntry& entry);

}  // namespace kvscope
