// The emulated cuBLAS: handles and cublasGemmEx, on the emulated driver's streams.
#include "machine.h"

#include <cublas_v2.h>

#include <algorithm>
#include <bit>

using namespace kvscope::emulator;

struct cublasContext {  // NOLINT(readability-identifier-naming): cublas_api.h's name
    CUcontext context = nullptr;
    CUstream stream = nullptr;
    const void* workspace = nullptr;
    std::size_t workspaceBytes = 0;
    bool workspaceWasReset = false;
};

namespace {

// Column-major, as cuBLAS sees it.
struct Operand {
    const void* data = nullptr;
    cudaDataType type = CUDA_R_32F;
    int leadingDimension = 0;
    int rows = 0;
    int columns = 0;

    std::size_t elementBytes() const { return type == CUDA_R_32F ? 4 : 2; }

    float at(std::size_t row, std::size_t column) const {
        const std::size_t index = column * leadingDimension + row;
        return type == CUDA_R_32F
                   ? static_cast<const float*>(data)[index]
                   : std::bit_cast<float>(std::uint32_t{static_cast<const std::uint16_t*>(data)[index]} << 16);
    }
};

struct Gemm {
    Operand a;
    Operand b;
    Operand c;
    bool transposeA = false;
    bool transposeB = false;
    int depth = 0;
    float alpha = 0;
    float beta = 0;
};

cublasStatus_t callCublas(const char* name, const std::function<void()>& body) {
    switch (call(name, body)) {
    case CUDA_SUCCESS: return CUBLAS_STATUS_SUCCESS;
    case CUDA_ERROR_INVALID_VALUE: return CUBLAS_STATUS_INVALID_VALUE;
    case CUDA_ERROR_NOT_SUPPORTED: return CUBLAS_STATUS_NOT_SUPPORTED;
    case CUDA_ERROR_NO_BINARY_FOR_GPU: return CUBLAS_STATUS_ARCH_MISMATCH;
    case CUDA_ERROR_OUT_OF_MEMORY: return CUBLAS_STATUS_ALLOC_FAILED;
    case CUDA_ERROR_NOT_INITIALIZED:
    case CUDA_ERROR_INVALID_CONTEXT: return CUBLAS_STATUS_NOT_INITIALIZED;
    default: return CUBLAS_STATUS_EXECUTION_FAILED;
    }
}

// Kept reachable: after a lost device, its handle is rightly never destroyed.
std::list<cublasContext>& handles() {
    static auto* const all = new std::list<cublasContext>;
    return *all;
}

Context& contextOf(cublasHandle_t handle) {
    Context& context = currentContext();
    if (findHandle(handles(), handle, "cuBLAS handle")->context != currentHandle()) {
        refuse(CUDA_ERROR_INVALID_CONTEXT, "the handle belongs to another context");
    }
    return context;
}

// The rows of the manual's table for CUBLAS_COMPUTE_32F with real floats.
void checkTypes(const Gemm& gemm, cublasComputeType_t computeType) {
    const cudaDataType input = gemm.a.type;
    const bool realFloats = input == CUDA_R_16F || input == CUDA_R_16BF || input == CUDA_R_32F;
    if (!realFloats || gemm.b.type != input || (gemm.c.type != input && gemm.c.type != CUDA_R_32F)) {
        refuse(CUDA_ERROR_NOT_SUPPORTED, "cuBLAS has no such combination of types");
    }
    if (computeType != CUBLAS_COMPUTE_32F || input == CUDA_R_16F || gemm.c.type != CUDA_R_32F) {
        refuse(CUDA_ERROR_NOT_SUPPORTED, "only bf16 or fp32 into fp32, with CUBLAS_COMPUTE_32F, is emulated");
    }
    if (input == CUDA_R_16BF && machine().settings.architecture < 80) {
        refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "this GPU has no bf16");
    }
}

void checkOperands(const Context& context, const Gemm& gemm) {
    for (const auto& [name, operand] : {std::pair{"A", gemm.a}, {"B", gemm.b}, {"C", gemm.c}}) {
        if (operand.rows < 0 || operand.columns < 0 || operand.leadingDimension < std::max(operand.rows, 1)) {
            refuse(CUDA_ERROR_INVALID_VALUE, fmt::format("{} is {} x {}, and its leading dimension is {}", name,
                                                         operand.rows, operand.columns, operand.leadingDimension));
        }
        if (reinterpret_cast<std::uintptr_t>(operand.data) % operand.elementBytes() != 0) {
            refuse(CUDA_ERROR_INVALID_VALUE, fmt::format("{} is misaligned", name));
        }
        if (operand.rows > 0 && operand.columns > 0) {
            const std::size_t elements = (operand.columns - std::size_t{1}) * operand.leadingDimension + operand.rows;
            requireDeviceMemory(context, operand.data, elements * operand.elementBytes(), name);
        }
    }
}

constexpr std::size_t dotLanes = 16;

float dot(const float* first, const float* second, std::size_t paddedDepth) {
    float sums[dotLanes] = {};
    for (std::size_t start = 0; start < paddedDepth; start += dotLanes) {
        for (std::size_t lane = 0; lane < dotLanes; ++lane) {
            sums[lane] += first[start + lane] * second[start + lane];
        }
    }
    float total = 0;
    for (const float sum : sums) {
        total += sum;
    }
    return total;
}

void multiply(const Gemm& gemm) {
    const std::size_t paddedDepth = (gemm.depth + dotLanes - 1) / dotLanes * dotLanes;
    const auto gather = [&](const Operand& operand, int line, bool isColumn, float* values) {
        for (int i = 0; i < gemm.depth; ++i) {
            values[i] = isColumn ? operand.at(i, line) : operand.at(line, i);
        }
    };
    std::vector<float> rowOfA(paddedDepth);
    std::vector<float> columnsOfB(gemm.c.columns * paddedDepth);
    for (int column = 0; column < gemm.c.columns; ++column) {
        gather(gemm.b, column, !gemm.transposeB, columnsOfB.data() + column * paddedDepth);
    }
    auto* output = static_cast<float*>(const_cast<void*>(gemm.c.data));
    for (int row = 0; row < gemm.c.rows; ++row) {
        gather(gemm.a, row, gemm.transposeA, rowOfA.data());
        for (std::size_t column = 0; column < static_cast<std::size_t>(gemm.c.columns); ++column) {
            float& result = output[column * gemm.c.leadingDimension + row];
            const float product =
                gemm.alpha * dot(rowOfA.data(), columnsOfB.data() + column * paddedDepth, paddedDepth);
            result = gemm.beta == 0 ? product : product + gemm.beta * result;
        }
    }
}

}  // namespace

const char* cublasGetStatusName(cublasStatus_t status) {
    switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case CUBLAS_STATUS_ALLOC_FAILED: return "CUBLAS_STATUS_ALLOC_FAILED";
    case CUBLAS_STATUS_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_ARCH_MISMATCH: return "CUBLAS_STATUS_ARCH_MISMATCH";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    case CUBLAS_STATUS_MAPPING_ERROR: return "CUBLAS_STATUS_MAPPING_ERROR";
    case CUBLAS_STATUS_INTERNAL_ERROR: return "CUBLAS_STATUS_INTERNAL_ERROR";
    case CUBLAS_STATUS_LICENSE_ERROR: return "CUBLAS_STATUS_LICENSE_ERROR";
    default: return "CUBLAS_STATUS_EXECUTION_FAILED";
    }
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
    return callCublas(__func__, [&] {
        currentContext();
        refuseDuringCapture();
        if (driverVersion() < KVSCOPE_CUBLAS_MAJOR * 1000) {
            throw CallFailure{CUDA_ERROR_NOT_INITIALIZED};  // the runtime inside it finds the driver too old
        }
        *handle = &handles().emplace_back(cublasContext{currentHandle()});
    });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    return callCublas(__func__, [&] {
        Context& context = contextOf(handle);
        refuseDuringCapture();
        drainAll(context);
        handles().erase(findHandle(handles(), handle, "cuBLAS handle"));
    });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    return callCublas(__func__, [&] {
        findStream(contextOf(handle), stream);
        *handle = {handle->context, stream, nullptr, 0, handle->workspace != nullptr || handle->workspaceWasReset};
    });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, std::size_t bytes) {
    return callCublas(__func__, [&] {
        requireDeviceMemory(contextOf(handle), workspace, bytes, "the workspace");
        if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) {
            refuse(CUDA_ERROR_INVALID_VALUE, "the workspace is not aligned to 256 bytes");
        }
        *handle = {handle->context, handle->stream, workspace, bytes, false};
    });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t operationA, cublasOperation_t operationB, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType typeA, int lda, const void* b,
                            cudaDataType typeB, int ldb, const void* beta, void* c, cudaDataType typeC, int ldc,
                            cublasComputeType_t computeType, cublasGemmAlgo_t /*algorithm*/) {
    auto plantedStatus = CUBLAS_STATUS_SUCCESS;
    const cublasStatus_t status = callCublas(__func__, [&] {
        Context& context = contextOf(handle);
        plantedStatus = static_cast<cublasStatus_t>(
            numberFromEnvironment("KVSCOPE_EMU_GEMM_STATUS", CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_LICENSE_ERROR));
        if (plantedStatus != CUBLAS_STATUS_SUCCESS) {
            return;
        }
        // The real library would go back to a pool of its own without a word, and take memory that nobody budgeted.
        if (handle->workspaceWasReset) {
            refuse(CUDA_ERROR_INVALID_VALUE, "cublasSetStream has reset the workspace");
        }
        if (handle->workspace != nullptr) {
            requireDeviceMemory(context, handle->workspace, handle->workspaceBytes, "the workspace");
        }
        if (alpha == nullptr || beta == nullptr || context.memory.spans(alpha) || context.memory.spans(beta)) {
            refuse(CUDA_ERROR_INVALID_VALUE, "alpha and beta must be on the host");
        }
        const bool transposeA = operationA != CUBLAS_OP_N;
        const bool transposeB = operationB != CUBLAS_OP_N;
        const Gemm gemm{{a, typeA, lda, transposeA ? k : m, transposeA ? m : k},
                        {b, typeB, ldb, transposeB ? n : k, transposeB ? k : n},
                        {c, typeC, ldc, m, n},
                        transposeA,
                        transposeB,
                        k,
                        *static_cast<const float*>(alpha),
                        *static_cast<const float*>(beta)};
        checkTypes(gemm, computeType);
        checkOperands(context, gemm);
        enqueue(findStream(context, handle->stream), [&context, gemm] {
            checkOperands(context, gemm);  // a graph may outlive them
            ++machine().statistics.gemms;
            if (Trace* trace = machine().trace) {
                trace->gemmMultiplyAdds.push_back(std::uint64_t{1} * gemm.c.rows * gemm.c.columns * gemm.depth);
            }
            if (!machine().settings.launchOnly) {
                multiply(gemm);
            }
        });
    });
    return status != CUBLAS_STATUS_SUCCESS ? status : plantedStatus;
}
