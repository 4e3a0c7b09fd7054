// The entry points of the fatbin, one for each row of the kernel table.
#include "attention.cuh"
#include "combine.cuh"
#include "experts.cuh"
#include "matmul.cuh"
#include "matvec.cuh"
#include "prompt_attention.cuh"
#include "quantised_matvec.cuh"
#include "recurrent.cuh"
#include "routing.cuh"
#include "sampling.cuh"
#include "tensor_attention.cuh"
#include "tensor_product.cuh"

// __grid_constant__ lets a kernel index and point into its argument without each thread copying it.
#define KVSCOPE_ENTRY_POINT(name, Arguments)                                                                           \
    extern "C" __global__ void __launch_bounds__(kvscope::gpu::blockThreads,                                           \
                                                 kvscope::gpu::residentBlocks(kvscope::gpu::KernelId::name))           \
        name(const __grid_constant__ kvscope::Arguments arguments) {                                                   \
        kvscope::gpu::name(arguments);                                                                                 \
    }

KVSCOPE_FOR_EACH_KERNEL(KVSCOPE_ENTRY_POINT)
