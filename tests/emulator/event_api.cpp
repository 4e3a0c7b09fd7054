// The driver's functions for events and host functions. cuda.h gives them their exported names.
#include "machine.h"

using namespace kvscope::emulator;

namespace {

CUstream_st& uncapturedStream(Context& context, CUstream handle) {
    CUstream_st& stream = findStream(context, handle);
    if (stream.capture) {
        refuse(CUDA_ERROR_NOT_SUPPORTED, "it is not emulated inside a graph");
    }
    return stream;
}

std::chrono::steady_clock::time_point timeOf(CUevent handle) {
    const auto& stamp = findHandle(currentContext().events, handle, "event")->stamp;
    if (stamp == nullptr) {
        refuse(CUDA_ERROR_INVALID_HANDLE, "the event has never been recorded");
    }
    if (!*stamp) {
        refuse(CUDA_ERROR_NOT_READY, "nothing has waited for the stream to reach the event");
    }
    return **stamp;
}

}  // namespace

CUresult cuEventCreate(CUevent* event, unsigned flags) {
    return call(__func__, [&] {
        Context& context = currentContext();
        if (flags != CU_EVENT_DEFAULT) {
            refuse(CUDA_ERROR_NOT_SUPPORTED, "only events with the default flags are emulated");
        }
        *event = &context.events.emplace_back();
    });
}

CUresult cuEventDestroy(CUevent event) {
    return call(__func__, [&] {
        Context& context = currentContext();
        context.events.erase(findHandle(context.events, event, "event"));
    });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return call(__func__, [&] {
        Context& context = currentContext();
        CUstream_st& queue = uncapturedStream(context, stream);
        auto& stamp = findHandle(context.events, event, "event")->stamp;
        stamp = std::make_shared<CUevent_st::Stamp>();
        enqueue(queue, [stamp] { *stamp = std::chrono::steady_clock::now(); });
    });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
    return call(__func__, [&] {
        const auto startTime = timeOf(start);
        *milliseconds = std::chrono::duration<float, std::milli>(timeOf(end) - startTime).count();
    });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
    return call(__func__, [&] { enqueue(uncapturedStream(currentContext(), stream), [=] { function(argument); }); });
}
