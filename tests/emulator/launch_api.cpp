// The driver's functions for modules, launches, streams and graphs. cuda.h gives them their exported names.
#include "image.h"
#include "machine.h"

#include <algorithm>
#include <numeric>

using namespace kvscope::emulator;

namespace {

constexpr unsigned maxGridX = 0x7FFFFFFF;
constexpr unsigned maxGridYOrZ = 65535;
constexpr unsigned maxBlockZ = 64;
constexpr unsigned maxBlockRegisters = 65536;
constexpr unsigned maxSharedBytes = 48 << 10;

// A kernel exists only if nvcc and the host compiler both made it, and gave its argument the same size.
CUfunc_st findKernel(std::string_view name) {
    std::vector<CUfunc_st> kernels = machine().addedKernels;
    for (const CompiledKernel& compiled : compiledKernels()) {
        if (const auto host = std::ranges::find(hostKernels(), compiled.name, &HostKernel::name);
            host != hostKernels().end()) {
            kernels.push_back({compiled, *host});
        }
    }
    for (const CUfunc_st& kernel : kernels) {
        if (kernel.compiled.name != name) {
            continue;
        }
        if (kernel.host.argumentBytes != kernel.compiled.argumentBytes) {
            refuse(CUDA_ERROR_INVALID_IMAGE, fmt::format("{} takes {} bytes in the PTX, but {} as host C++", name,
                                                         kernel.compiled.argumentBytes, kernel.host.argumentBytes));
        }
        return kernel;
    }
    refuse(CUDA_ERROR_NOT_FOUND, fmt::format("the PTX has no entry {}", name));
}

const CUfunc_st& findFunction(const Context& context, CUfunction handle) {
    for (const CUmod_st& module : context.modules) {
        for (const CUfunc_st& function : module.functions) {
            if (&function == handle) {
                return function;
            }
        }
    }
    refuse(CUDA_ERROR_INVALID_HANDLE, "the current context has no such function");
}

void checkShape(const CompiledKernel& kernel, uint3 grid, uint3 block, unsigned dynamicSharedBytes) {
    const auto isWithin = [](unsigned size, unsigned limit) { return size >= 1 && size <= limit; };
    if (!isWithin(grid.x, maxGridX) || !isWithin(grid.y, maxGridYOrZ) || !isWithin(grid.z, maxGridYOrZ)) {
        refuse(CUDA_ERROR_INVALID_VALUE,
               fmt::format("{} cannot have a grid of {} x {} x {}", kernel.name, grid.x, grid.y, grid.z));
    }
    const unsigned threads = block.x * block.y * block.z;
    const unsigned mostThreads = std::min(kernel.maxThreads, maxBlockThreads);
    if (!isWithin(block.x, maxBlockThreads) || !isWithin(block.y, maxBlockThreads) || !isWithin(block.z, maxBlockZ) ||
        threads > mostThreads) {
        refuse(CUDA_ERROR_INVALID_VALUE, fmt::format("{} cannot have a block of {} x {} x {}: it allows {} threads",
                                                     kernel.name, block.x, block.y, block.z, mostThreads));
    }
    // Registers are handed out by the warp, 8 for each lane at a time.
    if (const unsigned registers = (threads + 31) / 32 * 32 * ((kernel.registers + 7) / 8 * 8);
        registers > maxBlockRegisters) {
        refuse(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
               fmt::format("a block of {} needs {} registers of {}", kernel.name, registers, maxBlockRegisters));
    }
    if (const std::uint64_t bytes = std::uint64_t{kernel.sharedBytes} + dynamicSharedBytes; bytes > maxSharedBytes) {
        refuse(CUDA_ERROR_INVALID_VALUE,
               fmt::format("{} needs {} bytes of shared memory of {}", kernel.name, bytes, maxSharedBytes));
    }
}

std::vector<std::byte> copyArgument(const CompiledKernel& kernel, void** parameters, void** extra) {
    if ((parameters == nullptr) == (extra == nullptr)) {
        refuse(CUDA_ERROR_INVALID_VALUE, "the argument must come in exactly one of kernelParams and extra");
    }
    const void* argument = parameters != nullptr ? parameters[0] : nullptr;
    std::size_t bytes = parameters != nullptr ? kernel.argumentBytes : 0;
    for (; extra != nullptr && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) {
            argument = extra[1];
        } else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) {
            bytes = *static_cast<const std::size_t*>(extra[1]);
        } else {
            refuse(CUDA_ERROR_INVALID_VALUE, "extra has an unknown key");
        }
    }
    if (argument == nullptr || bytes != kernel.argumentBytes || bytes > maxArgumentBytes) {
        refuse(CUDA_ERROR_INVALID_VALUE,
               fmt::format("{} takes {} bytes in the PTX, but is given {}", kernel.name, kernel.argumentBytes, bytes));
    }
    const auto* first = static_cast<const std::byte*>(argument);
    return {first, first + bytes};
}

void runKernel(const Context& context, Launch launch) {
    std::vector<std::uint64_t>& counts = machine().statistics.kernels;
    ++counts.at(context.ordinal);
    ++machine().statistics.kernelsByName[std::string(launch.kernel.name)];
    if (std::accumulate(counts.begin(), counts.end(), std::uint64_t{0}) == machine().settings.failAtLaunch) {
        throw CallFailure{CUDA_ERROR_LAUNCH_FAILED};
    }
    if (const std::string& spoilt = machine().settings.spoiltKernel;
        spoilt == launch.kernel.name || spoilt == fmt::format("{}@{}", launch.kernel.name, context.ordinal)) {
        --launch.grid.x;
    }
    Trace* const trace = machine().trace;
    if (trace != nullptr) {
        trace->launches.push_back({launch.kernel.name, {launch.grid.x, launch.grid.y, launch.grid.z}, launch.argument});
    }
    if (machine().settings.launchOnly || launch.grid.x == 0) {
        return;
    }
    if (const auto failure = runGrid(launch, context.memory.view(), trace)) {
        refuse(failure->result, fmt::format("kernel {}, {}", launch.kernel.name, failure->message));
    }
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    return call(__func__, [&] {
        Context& context = currentContext();
        refuseDuringCapture();
        *module = &context.modules.emplace_back(CUmod_st{chooseCode(image)});
    });
}

CUresult cuModuleUnload(CUmodule module) {
    return call(__func__, [&] {
        Context& context = currentContext();
        drainAll(context);
        context.modules.erase(findHandle(context.modules, module, "module"));
    });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    return call(__func__, [&] {
        CUmod_st& loaded = *findHandle(currentContext().modules, module, "module");
        *function = &loaded.functions.emplace_back(findKernel(name));
        (*function)->sourceArchitecture = loaded.sourceArchitecture;
    });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
    return call(__func__, [&] {
        if (attribute != CU_FUNC_ATTRIBUTE_PTX_VERSION) {
            refuse(CUDA_ERROR_NOT_SUPPORTED, "this attribute is not emulated");
        }
        *value = findFunction(currentContext(), function).sourceArchitecture;
    });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX,
                        unsigned blockY, unsigned blockZ, unsigned dynamicSharedBytes, CUstream stream,
                        void** parameters, void** extra) {
    return call(__func__, [&] {
        Context& context = currentContext();
        const CUfunc_st& function = findFunction(context, handle);
        Launch launch{function.host,
                      {gridX, gridY, gridZ},
                      {blockX, blockY, blockZ},
                      copyArgument(function.compiled, parameters, extra)};
        checkShape(function.compiled, launch.grid, launch.block, dynamicSharedBytes);
        CUstream_st& queue = findStream(context, stream);
        machine().statistics.ungraphedKernels += queue.capture ? 0 : 1;
        enqueue(queue, [&context, launch = std::move(launch)] { runKernel(context, launch); });
    });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    return call(__func__, [&] {
        Context& context = currentContext();
        if (flags != CU_STREAM_NON_BLOCKING) {
            refuse(CUDA_ERROR_NOT_SUPPORTED, "streams that wait for the default stream are not emulated");
        }
        *stream = &context.streams.emplace_back();
    });
}

CUresult cuStreamDestroy(CUstream stream) {
    return call(__func__, [&] {
        Context& context = currentContext();
        const auto found = findHandle(context.streams, stream, "stream");
        drain(context, *found);
        context.streams.erase(found);
    });
}

CUresult cuStreamSynchronize(CUstream stream) {
    return call(__func__, [&] {
        Context& context = currentContext();
        CUstream_st& queue = findStream(context, stream);
        if (queue.capture) {
            queue.capture->invalidated = true;
            refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "it is not allowed during a capture");
        }
        ++machine().statistics.synchronisations;
        drain(context, queue);
    });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
    return call(__func__, [&] {
        CUstream_st& queue = findStream(currentContext(), stream);
        if (stream == nullptr) {
            refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
        }
        if (queue.capture) {
            refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
        }
        queue.capture = Capture{.thread = std::this_thread::get_id()};
    });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    return call(__func__, [&] {
        Context& context = currentContext();
        CUstream_st& queue = findStream(context, stream);
        *graph = nullptr;
        if (!queue.capture) {
            refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
        }
        if (queue.capture->thread != std::this_thread::get_id()) {
            refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
        }
        Capture capture = std::move(*queue.capture);
        queue.capture.reset();
        if (capture.invalidated) {
            refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier call has spoilt the capture");
        }
        *graph = &context.graphs.emplace_back(CUgraph_st{std::move(capture.nodes)});
    });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
    return call(__func__, [&] {
        Context& context = currentContext();
        *executable =
            &context.executableGraphs.emplace_back(CUgraphExec_st{findHandle(context.graphs, graph, "graph")->nodes});
        ++machine().statistics.graphsBuilt;
    });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    return call(__func__, [&] {
        Context& context = currentContext();
        refuseDuringCapture();
        CUstream_st& queue = findStream(context, stream);
        for (const Work& node : findHandle(context.executableGraphs, executable, "graph")->nodes) {
            enqueue(queue, node);
        }
        ++machine().statistics.graphLaunches;
    });
}

CUresult cuGraphDestroy(CUgraph graph) {
    return call(__func__, [&] {
        Context& context = currentContext();
        context.graphs.erase(findHandle(context.graphs, graph, "graph"));
    });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return call(__func__, [&] {
        Context& context = currentContext();
        context.executableGraphs.erase(findHandle(context.executableGraphs, executable, "graph"));
    });
}
