add_library(kvscope_kernel_rig STATIC rig.cpp)
target_include_directories(kvscope_kernel_rig PUBLIC ..)
target_link_libraries(kvscope_kernel_rig PUBLIC kvscope_device_rig kvscope_cuda)

# A program that links the emulated driver finds it already loaded when it asks for libcuda.so.1.
if(TARGET kvscope_emulator)
    target_link_libraries(kvscope_kernel_rig PUBLIC kvscope_emulated_driver)
    target_compile_definitions(kvscope_kernel_rig
        PUBLIC KVSCOPE_EMULATED_CUBLAS="$<TARGET_FILE:kvscope_emulated_cublas>")
    add_dependencies(kvscope_kernel_rig kvscope_emulated_cublas)
endif()

foreach(subject attention cpu_bits linears products quantised rows sampler)
    kvscope_test(kernel_${subject}_test
        SOURCES ${subject}_test.cpp LIBRARIES kvscope_kernel_rig PkgConfig::Highway)
endforeach()
if(TARGET kvscope_emulator)
    kvscope_test(cuda_device_test SOURCES cuda_device_test.cpp LIBRARIES kvscope_kernel_rig)
    kvscope_test(cuda_gpus_test SOURCES cuda_gpus_test.cpp LIBRARIES kvscope_kernel_rig)
    kvscope_test(cuda_loads_test SOURCES cuda_loads_test.cpp LIBRARIES kvscope_kernel_rig)
    kvscope_test(cuda_attention_test SOURCES cuda_attention_test.cpp LIBRARIES kvscope_kernel_rig)
    kvscope_test(cuda_products_test SOURCES cuda_products_test.cpp LIBRARIES kvscope_kernel_rig)
    kvscope_test(cuda_start_test SOURCES cuda_start_test.cpp LIBRARIES kvscope_kernel_rig kvscope_test_images)
    kvscope_test(cuda_timer_test SOURCES cuda_timer_test.cpp LIBRARIES kvscope_kernel_rig)
    kvscope_test(cuda_memory_test SOURCES cuda_memory_test.cpp LIBRARIES kvscope_model_support kvscope_kernel_rig)
    kvscope_test(cuda_engine_test SOURCES cuda_engine_test.cpp LIBRARIES kvscope_model_support kvscope_kernel_rig)
endif()

# Sanitizers change nothing that nvcc makes.
if(TARGET kvscope_emulator AND NOT KVSCOPE_SANITIZE)
    foreach(architecture 86 90 120)  # cuda_device_test checks those of the build itself
        add_test(NAME cuda_spills_sm_${architecture}
            COMMAND ${CMAKE_COMMAND} -DARCHITECTURE=${architecture} -DNVCC=${KVSCOPE_NVCC}
                -DKERNELS=${PROJECT_SOURCE_DIR}/kernels -DCUBIN=kernels_sm_${architecture}.cubin
                -P ${CMAKE_CURRENT_SOURCE_DIR}/cuda_spills_test.cmake)
    endforeach()
    kvscope_test(cuda_instructions_test SOURCES cuda_instructions_test.cpp LIBRARIES kvscope_device)
    target_compile_definitions(cuda_instructions_test PRIVATE KVSCOPE_NVDISASM="${KVSCOPE_NVDISASM}"
        KVSCOPE_HOPPER_CUBIN="${CMAKE_CURRENT_BINARY_DIR}/kernels_sm_90.cubin")
    set_tests_properties(cuda_spills_sm_90 PROPERTIES FIXTURES_SETUP hopperCubin)
    set_tests_properties(cuda_instructions_test PROPERTIES FIXTURES_REQUIRED hopperCubin)
endif()
