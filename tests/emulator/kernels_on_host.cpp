// The product's kernels, compiled as host C++.
#include "control.h"
#include "grid.h"
#include "tensor_code.h"

#include "cuda/gpu/kernels.cu"

namespace kvscope::emulator {
namespace {

template <typename Arguments, void (*Entry)(Arguments)>
void runEntry(const void* argument) {
    Entry(*static_cast<const Arguments*>(argument));
}

#define KVSCOPE_HOST_KERNEL(name, Arguments) {#name, sizeof(Arguments), runEntry<Arguments, ::name>},
constexpr HostKernel table[] = {KVSCOPE_FOR_EACH_KERNEL(KVSCOPE_HOST_KERNEL)};

}  // namespace

std::span<const HostKernel> hostKernels() {
    return table;
}

const std::array<ConstantTable, 2> constantTables{
    {{&gpu::codeTables, sizeof(gpu::codeTables)}, {&gpu::codebooks, sizeof(gpu::codebooks)}}};

}  // namespace kvscope::emulator
