// Whether a model's weights and cache fit in this machine's memory, judged before it is loaded or downloaded.
#pragma once

#include "library/library.h"

namespace kvscope {

struct MemoryRoom {
    std::uint64_t gpuBytes = 0;  // of all GPUs, less what is left for the desktop
    std::uint64_t ramBytes = 0;
};

// Any thread may call it. It blocks while the GPU driver loads.
MemoryRoom measureMemoryRoom();

enum class Fit {
    Unknown,  // an adapter, or a model of unknown size
    Gpu,
    ExpertsInRam,  // the GPU holds all but some of the routed experts
    PartlyGpu,
    Ram,
    No,
};

Fit fitOf(const LibraryEntry& entry, const MemoryRoom& room);

// "Needs about 2.1 GiB for up to 4,096 tokens, and 7.0 GiB of GPU memory and 12.3 GiB of RAM can be used."
std::string explainFit(const LibraryEntry& entry, const MemoryRoom& room);

// "A token uses 8 of its 256 experts, and reads about 2.4 GiB." Empty for a model whose tokens read all of it.
std::string explainActiveSize(const LibraryEntry& entry);

}  // namespace kvscope
