# Run with -P: has NVCC compile KERNELS/cuda/gpu/kernels.cu into CUBIN for sm_ARCHITECTURE, and fails if ptxas spills
# registers in any kernel.

execute_process(
    COMMAND ${NVCC} --cubin -std=c++20 -I${KERNELS} -Xptxas=-v -arch=sm_${ARCHITECTURE} -o ${CUBIN}
        ${KERNELS}/cuda/gpu/kernels.cu
    OUTPUT_VARIABLE log ERROR_VARIABLE log)

set(report "Compiling entry function '([A-Za-z0-9_]+)' for 'sm_${ARCHITECTURE}'\n[^\n]*\n([^\n]*)")
string(REGEX MATCHALL "${report}" reports "${log}")
file(STRINGS ${KERNELS}/cuda/kernel_table.h kernels REGEX "^ +KERNEL\\(")
string(REGEX MATCHALL "KERNEL\\(" kernels "${kernels}")
list(LENGTH reports reportCount)
list(LENGTH kernels kernelCount)
if(reportCount EQUAL 0 OR NOT reportCount EQUAL kernelCount)
    message(FATAL_ERROR "ptxas reports on ${reportCount} of ${kernelCount} kernels:\n${log}")
endif()
foreach(kernel ${reports})
    if(NOT kernel MATCHES " 0 bytes spill stores, 0 bytes spill loads")
        message(SEND_ERROR "${kernel}")
    endif()
endforeach()
