#include "cuda/cublas.h"

#include "cuda/symbols.h"
#include "files.h"
#include "log.h"
#include "platform/system.h"

#include <cublas_v2.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <vector>

namespace kvscope::cuda {
namespace {

constexpr int firstBfloatArchitecture = 80;
constexpr int hopperArchitecture = 90;

// cublas_api.h overloads this one for C++, so decltype cannot name it.
using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                              const void*, cudaDataType, int, const void*, cudaDataType, int, const void*, void*,
                              cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
static_assert(std::is_pointer_v<decltype(static_cast<GemmEx*>(&cublasGemmEx))>, "it must match one of the overloads");

class LoadedCublas final : public Cublas {
public:
    LoadedCublas(Context& context, const std::filesystem::path& file) : context_(context) {
        const SharedLibrary library(file);
        decltype(&cublasCreate) create = nullptr;
        decltype(&cublasSetStream) setStream = nullptr;
        decltype(&cublasSetWorkspace) setWorkspace = nullptr;
        loadSymbol(library, KVSCOPE_SYMBOL_OF(cublasCreate), create);
        loadSymbol(library, KVSCOPE_SYMBOL_OF(cublasSetStream), setStream);
        loadSymbol(library, KVSCOPE_SYMBOL_OF(cublasSetWorkspace), setWorkspace);
        loadSymbol(library, KVSCOPE_SYMBOL_OF(cublasDestroy), destroy_);
        loadSymbol(library, KVSCOPE_SYMBOL_OF(cublasGetStatusName), statusName_);
        loadSymbol(library, KVSCOPE_SYMBOL_OF(cublasGemmEx), gemm_);

        // The sizes that cuBLAS's manual recommends.
        const std::size_t workspaceBytes = context.properties().architecture >= hopperArchitecture ? 32 << 20 : 4 << 20;
        workspace_ = context.allocate(workspaceBytes);
        if (const cublasStatus_t status = create(&handle_); status != CUBLAS_STATUS_SUCCESS) {
            throw Error("it did not start: {}", statusName_(status));
        }
        cublasStatus_t status = setStream(handle_, context.stream());  // this resets the workspace, so it comes first
        if (status == CUBLAS_STATUS_SUCCESS) {
            status = setWorkspace(handle_, workspace_.get(), workspaceBytes);
        }
        if (status != CUBLAS_STATUS_SUCCESS) {
            destroy_(handle_);
            throw Error("it could not be set up: {}", statusName_(status));
        }
    }

    ~LoadedCublas() override {
        if (context_.tryMakeCurrent()) {
            destroy_(handle_);
        }
    }

    // cuBLAS is column-major, so it sees each matrix transposed, and computes outputᵀ = weights * inputᵀ.
    bool multiply(const BfloatProduct& product) override {
        context_.makeCurrent();
        const float one = 1;
        const float zero = 0;
        KernelTimer* const timer = context_.timer();
        if (timer != nullptr) {
            timer->start();
        }
        const cublasStatus_t status =
            gemm_(handle_, CUBLAS_OP_T, CUBLAS_OP_N, product.outputs, product.rows, product.columns, &one,
                  product.weights, CUDA_R_16BF, product.columns, product.input, CUDA_R_16BF, product.columns, &zero,
                  product.output, CUDA_R_32F, product.outputStride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
        if (status != CUBLAS_STATUS_SUCCESS) {
            noteFailure(status);
            return false;
        }
        if (timer != nullptr) {
            timer->stop("cuBLAS");
        }
        return true;
    }

private:
    // Three statuses reject the request itself, before anything is launched. Each of the others reports a failed call
    // to CUDA, which may or may not have left a sticky error. Only the driver can tell, and it then throws the loss.
    void noteFailure(cublasStatus_t status) {
        if (status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_ARCH_MISMATCH &&
            status != CUBLAS_STATUS_INVALID_VALUE) {
            context_.synchronise();
        }
        if (loggedStatuses_.insert(status).second) {
            logWarning(fmt::format("cuBLAS declined a product on {} ({}), so KVScope's own kernel computes it.",
                                   context_.properties().id, statusName_(status)));
        }
    }

    Context& context_;
    decltype(&cublasDestroy) destroy_ = nullptr;
    decltype(&cublasGetStatusName) statusName_ = nullptr;
    GemmEx* gemm_ = nullptr;
    Buffer workspace_;
    cublasHandle_t handle_ = nullptr;
    std::set<cublasStatus_t> loggedStatuses_;
};

// The names of the libraries that can start on this driver, the newest first. cuBLAS 13 needs a driver for CUDA 13.
std::vector<std::string> libraryNames(const Context& context) {
    std::vector<std::string> names;
    for (const int major : {13, 12}) {
        if (major * 1000 <= context.driver().versionNumber) {
            names.push_back(fmt::format(KVSCOPE_CUBLAS_LIBRARY, major));
        }
    }
    return names;
}

// The copies in a folder that is the library's own, a toolkit, or NVIDIA's Python package.
std::vector<std::filesystem::path> filesUnder(const std::filesystem::path& folder, std::span<const std::string> names) {
    std::vector<std::filesystem::path> files;
    for (const char* inner : {"", "lib64", "lib", "bin/x64", "bin/x86_64", "bin"}) {
        for (const std::string& name : names) {
            if (std::error_code unreadable; exists(folder / inner / name, unreadable)) {
                files.push_back(folder / inner / name);
            }
        }
    }
    return files;
}

std::vector<std::filesystem::path> candidateFiles(const std::filesystem::path& folder,
                                                  std::span<const std::string> names) {
    auto files = folder.empty() ? std::vector<std::filesystem::path>() : filesUnder(folder, names);
    files.insert(files.end(), names.begin(), names.end());  // on the loader's own path
    for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
        if (const auto toolkit = environmentVariable(variable)) {
            std::ranges::copy(filesUnder(pathFromUtf8(*toolkit), names), std::back_inserter(files));
        }
    }
    return files;
}

std::unique_ptr<Cublas> loadNamed(Context& context, const std::string& setting, std::span<const std::string> names) {
    std::filesystem::path file = pathFromUtf8(setting);
    if (std::error_code unreadable; is_directory(file, unreadable)) {
        const auto files = filesUnder(file, names);
        file = files.empty() ? file / names.front() : files.front();
    }
    try {
        return std::make_unique<LoadedCublas>(context, file);
    } catch (const Error& error) {
        throw Error("KVSCOPE_CUBLAS names {}, which is unusable ({}). Set it to the path of {}, or to off.", setting,
                    error.what(), fmt::join(names, " or "));
    }
}

}  // namespace

FoundCublas findCublas(Context& context, const std::filesystem::path& folder) {
    const auto setting = environmentVariable("KVSCOPE_CUBLAS");
    if (setting == "off" || context.properties().architecture < firstBfloatArchitecture) {
        return {};
    }
    const std::vector<std::string> names = libraryNames(context);
    if (setting) {
        return {loadNamed(context, *setting, names)};
    }
    std::string problem =
        folder.empty() ? "cuBLAS was not found" : fmt::format("{} has no {}", toUtf8(folder), fmt::join(names, " or "));
    for (const std::filesystem::path& file : candidateFiles(folder, names)) {
        try {
            return {std::make_unique<LoadedCublas>(context, file)};
        } catch (const Error& error) {
            logInfo(fmt::format("Not using cuBLAS from {}: {}", toUtf8(file), error.what()));
            if (file.has_parent_path()) {
                problem = fmt::format("{} is unusable ({})", toUtf8(file), error.what());
            }
        }
    }
    return {.advice = fmt::format("{}. The GPU works without cuBLAS, which KVScope uses only for BF16 weights in steps "
                                  "of more than 64 tokens. Whether it makes those faster has not been measured. It "
                                  "comes with NVIDIA's CUDA Toolkit {}.",
                                  problem, names.size() > 1 ? "12 or 13" : "12")};
}

}  // namespace kvscope::cuda
