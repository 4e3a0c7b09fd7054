target_sources(kvscope_core PRIVATE
    attention_checks.cpp
    expert_checks.cpp
    gpu_verdicts.cpp
    kernel_checks.cpp
    kernel_trial.cpp
    product_checks.cpp
    recurrent_checks.cpp
    row_checks.cpp
    token_checks.cpp)

# The self-test and the kernels' own tests share these.
kvscope_core_library(kvscope_device_rig device_rig.cpp plain_loops.cpp)
target_link_libraries(kvscope_device_rig PUBLIC kvscope_cpu)

# A library of its own, so that a change to the kernels compiles this one line again and no more.
add_custom_command(
    OUTPUT cuda_digest.cpp
    COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:kvscope_cuda> -DOUTPUT=cuda_digest.cpp
        -P ${PROJECT_SOURCE_DIR}/cmake/CudaDigest.cmake
    DEPENDS kvscope_cuda ${PROJECT_SOURCE_DIR}/cmake/CudaDigest.cmake
    VERBATIM)
kvscope_core_library(kvscope_cuda_digest cuda_digest.cpp)
