// The NVIDIA driver's functions, loaded at run time.
#pragma once

#include <cuda.h>

#include <optional>
#include <string>

// cuda.h renames many of these by macro (cuMemAlloc_v2). Each member, its type and the symbol that is loaded for it
// all come from the expanded name, so they cannot disagree.
#define KVSCOPE_FOR_EACH_DRIVER_FUNCTION(FUNCTION)                                                                     \
    FUNCTION(cuInit)                                                                                                   \
    FUNCTION(cuDriverGetVersion)                                                                                       \
    FUNCTION(cuGetErrorName)                                                                                           \
    FUNCTION(cuDeviceGetCount)                                                                                         \
    FUNCTION(cuDeviceGet)                                                                                              \
    FUNCTION(cuDeviceGetName)                                                                                          \
    FUNCTION(cuDeviceTotalMem)                                                                                         \
    FUNCTION(cuDeviceGetAttribute)                                                                                     \
    FUNCTION(cuDevicePrimaryCtxRetain)                                                                                 \
    FUNCTION(cuDevicePrimaryCtxRelease)                                                                                \
    FUNCTION(cuCtxSetCurrent)                                                                                          \
    FUNCTION(cuModuleLoadData)                                                                                         \
    FUNCTION(cuModuleUnload)                                                                                           \
    FUNCTION(cuModuleGetFunction)                                                                                      \
    FUNCTION(cuMemGetInfo)                                                                                             \
    FUNCTION(cuMemAlloc)                                                                                               \
    FUNCTION(cuMemFree)                                                                                                \
    FUNCTION(cuMemAllocHost)                                                                                           \
    FUNCTION(cuMemFreeHost)                                                                                            \
    FUNCTION(cuMemcpyHtoDAsync)                                                                                        \
    FUNCTION(cuMemcpyDtoHAsync)                                                                                        \
    FUNCTION(cuMemsetD8Async)                                                                                          \
    FUNCTION(cuStreamCreate)                                                                                           \
    FUNCTION(cuStreamDestroy)                                                                                          \
    FUNCTION(cuStreamSynchronize)                                                                                      \
    FUNCTION(cuStreamBeginCapture)                                                                                     \
    FUNCTION(cuStreamEndCapture)                                                                                       \
    FUNCTION(cuGraphInstantiate)                                                                                       \
    FUNCTION(cuGraphLaunch)                                                                                            \
    FUNCTION(cuGraphDestroy)                                                                                           \
    FUNCTION(cuGraphExecDestroy)                                                                                       \
    FUNCTION(cuEventCreate)                                                                                            \
    FUNCTION(cuEventDestroy)                                                                                           \
    FUNCTION(cuEventRecord)                                                                                            \
    FUNCTION(cuEventElapsedTime)                                                                                       \
    FUNCTION(cuFuncGetAttribute)                                                                                       \
    FUNCTION(cuLaunchHostFunc)                                                                                         \
    FUNCTION(cuLaunchKernel)

namespace kvscope::cuda {

struct Driver {
    // Loads and initialises the driver, or throws an Error that says what was found and what is needed.
    Driver();

    std::string errorName(CUresult result) const;

    // NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is the name that is being declared
#define KVSCOPE_MEMBER(name) decltype(&::name) name = nullptr;
    KVSCOPE_FOR_EACH_DRIVER_FUNCTION(KVSCOPE_MEMBER)
#undef KVSCOPE_MEMBER

    std::string version;    // the newest CUDA that it supports: "13.0"
    int versionNumber = 0;  // the same as 13000
    int deviceCount = 0;
};

// The first GPU of this process to be lost. The driver needs a new process then, so no call is made on any GPU.
struct Loss {
    std::string device;  // its id
    std::string message;
};

// Any thread may call these.
void noteLoss(const Loss& loss);
std::optional<Loss> earlierLoss();

}  // namespace kvscope::cuda
