include(CudaToolkit)
kvscope_find_cuda(cpuOnlyReason)
if(cpuOnlyReason)
    message(STATUS "This build is CPU-only: ${cpuOnlyReason}")
    add_library(kvscope_cuda STATIC no_cuda.cpp)
    target_link_libraries(kvscope_cuda PUBLIC kvscope_device)
    return()
endif()

message(STATUS "CUDA kernels with ${KVSCOPE_NVCC}")
if(KVSCOPE_PACKAGE)
    kvscope_add_fatbin(RELEASE)
else()
    kvscope_add_fatbin(DEVELOPMENT)
endif()

# The toolkit's headers. Nothing of it is linked. This target exists only when CUDA is built.
add_library(kvscope_cuda_headers INTERFACE)
target_include_directories(kvscope_cuda_headers SYSTEM INTERFACE ${KVSCOPE_CUDA_INCLUDE_DIR})

add_library(kvscope_cuda STATIC
    attention_plan.cpp context.cpp cublas.cpp cuda_device.cpp driver.cpp expert_plan.cpp kernel_file.cpp
    kernel_timer.cpp products.cpp tiled_products.cpp upload_planes.cpp fatbin.cpp)
set_source_files_properties(fatbin.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(kvscope_cuda PUBLIC kvscope_device PRIVATE kvscope_cuda_headers PkgConfig::Nettle)
target_compile_definitions(kvscope_cuda PRIVATE
    KVSCOPE_DRIVER_LIBRARY="$<IF:$<PLATFORM_ID:Windows>,nvcuda.dll,libcuda.so.1>"
    KVSCOPE_CUBLAS_LIBRARY="$<IF:$<PLATFORM_ID:Windows>,cublas64_{}.dll,libcublas.so.{}>")
