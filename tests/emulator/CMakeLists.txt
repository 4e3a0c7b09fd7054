# libcuda.so.1, libcublas.so.12 and libcublas.so.13 in <build>/emulator, which run the product's kernels on the CPU.

if(NOT TARGET kvscope_cuda_headers)
    return()
endif()
find_package(Boost REQUIRED COMPONENTS context)

# A kernel's every load and store is watched: by ASan, by TSan, or else by the emulator itself (see access_checks.cpp).
add_library(kvscope_emulator_settings INTERFACE)
target_include_directories(kvscope_emulator_settings INTERFACE . ${PROJECT_SOURCE_DIR}/kernels)
target_link_libraries(kvscope_emulator_settings INTERFACE kvscope_cuda_headers fmt::fmt Threads::Threads)
set(kernelOptions -O2 -fno-strict-aliasing -fno-math-errno)
if(KVSCOPE_SANITIZE MATCHES "address")
    target_compile_definitions(kvscope_emulator_settings INTERFACE KVSCOPE_EMULATOR_ASAN)
    list(APPEND kernelOptions -fno-sanitize-undefined-trap-on-error)  # a test reads what UBSan says of a planted kernel
elseif(KVSCOPE_SANITIZE MATCHES "thread")
    target_compile_definitions(kvscope_emulator_settings INTERFACE KVSCOPE_EMULATOR_TSAN)
elseif(NOT KVSCOPE_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    target_compile_definitions(kvscope_emulator_settings INTERFACE KVSCOPE_EMULATOR_CHECKS_EVERY_ACCESS)
    list(APPEND kernelOptions -fsanitize=thread)
endif()
set_source_files_properties(kernels_on_host.cpp planted_kernels.cpp PROPERTIES COMPILE_OPTIONS "${kernelOptions}")
set_source_files_properties(planted_kernels.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(access_checks.cpp arena.cpp cublas_api.cpp grid.cpp half_floats.cpp tensor_cores.cpp
    PROPERTIES COMPILE_OPTIONS "-O2;-fno-strict-aliasing;-fno-sanitize=all")

get_target_property(nvccFolder kvscope_cuda BINARY_DIR)
add_custom_command(
    OUTPUT compiled_kernels.cpp
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${nvccFolder} -DOUTPUT=compiled_kernels.cpp
        -P ${PROJECT_SOURCE_DIR}/cmake/CudaKernelFacts.cmake
    DEPENDS kvscope_cuda ${PROJECT_SOURCE_DIR}/cmake/CudaKernelFacts.cmake
    VERBATIM)

add_library(kvscope_emulated_driver SHARED
    access_checks.cpp arena.cpp compiled_kernels.cpp device_api.cpp event_api.cpp grid.cpp half_floats.cpp image.cpp
    kernels_on_host.cpp launch_api.cpp machine.cpp tensor_cores.cpp)
target_link_libraries(kvscope_emulated_driver PUBLIC kvscope_emulator_settings PRIVATE Boost::context)
target_compile_options(kvscope_emulated_driver PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
target_link_options(kvscope_emulated_driver PRIVATE LINKER:-Bsymbolic-functions)

set_target_properties(kvscope_emulated_driver
    PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)

function(kvscope_emulate_cublas target major)
    add_library(${target} SHARED cublas_api.cpp)
    target_link_libraries(${target} PUBLIC kvscope_emulated_driver)
    target_compile_definitions(${target} PRIVATE KVSCOPE_CUBLAS_MAJOR=${major})
    set_target_properties(${target}
        PROPERTIES OUTPUT_NAME cublas SUFFIX .so.${major} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
endfunction()
kvscope_emulate_cublas(kvscope_emulated_cublas 13)
kvscope_emulate_cublas(kvscope_emulated_cublas_12 12)
add_dependencies(kvscope_emulated_cublas kvscope_emulated_cublas_12)
add_custom_target(kvscope_emulator DEPENDS kvscope_emulated_driver kvscope_emulated_cublas)

# Images of an empty kernel, on which to try what a driver loads. The emulator finds kernels by name in any image.
set(images ${CMAKE_CURRENT_BINARY_DIR}/images)
file(CONFIGURE OUTPUT ${images}/empty.cu CONTENT "__global__ void empty() {}\n")
add_custom_command(
    OUTPUT ${images}/sm_86.cubin ${images}/sm_90.cubin ${images}/compute_75.fatbin
    COMMAND ${KVSCOPE_NVCC} --cubin -arch=sm_86 -o sm_86.cubin empty.cu
    COMMAND ${KVSCOPE_NVCC} --cubin -arch=sm_90 -o sm_90.cubin empty.cu
    COMMAND ${KVSCOPE_NVCC} --fatbin -arch=compute_75 -o compute_75.fatbin empty.cu
    DEPENDS ${KVSCOPE_NVCC}
    WORKING_DIRECTORY ${images}
    VERBATIM)
add_library(kvscope_test_images INTERFACE ${images}/sm_86.cubin)
target_compile_definitions(kvscope_test_images INTERFACE KVSCOPE_TEST_IMAGES="${images}")
target_link_libraries(kvscope_test_images INTERFACE kvscope_cuda_headers)

kvscope_test(emulator_strictness_test SOURCES planted_kernels.cpp strictness_test.cpp
    LIBRARIES kvscope_emulated_cublas kvscope_cuda kvscope_test_images)

# Sanitizers change nothing in how nvcc is chosen.
if(NOT KVSCOPE_SANITIZE)
    add_test(NAME cuda_toolkit_test
        COMMAND ${CMAKE_COMMAND} -DNVCC=${KVSCOPE_NVCC} -DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/toolkit/bin
            -P ${CMAKE_CURRENT_SOURCE_DIR}/cuda_toolkit_test.cmake)
endif()
kvscope_test(emulator_tensor_cores_test
    SOURCES tensor_cores_test.cpp LIBRARIES kvscope_emulated_driver nlohmann_json::nlohmann_json)
