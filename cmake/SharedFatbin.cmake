# Run with -P, and with CudaCompile.cmake's variables: copies that script's results from FOLDER to DESTINATION, and
# first compiles them if they are not current. The development builds share one such folder, so that nvcc runs once. The
# GPU kit and every package (KIND is RELEASE) share another, and so embed the very same kernels.

file(MAKE_DIRECTORY ${FOLDER})
file(LOCK ${FOLDER} DIRECTORY)
execute_process(COMMAND ${NVCC} --version OUTPUT_VARIABLE stamp COMMAND_ERROR_IS_FATAL ANY)
# A newer major version would shut out the drivers from 535 to 575, and an older nvcc cannot compile for Blackwell.
if(KIND STREQUAL "RELEASE" AND NOT stamp MATCHES "release 12\\.8,")
    message(FATAL_ERROR "The packages and the GPU kit are built with nvcc 12.8, which ${NVCC} is not. "
                        "./dev package and ./dev gpu-kit download it.")
endif()
string(APPEND stamp "${ARCHITECTURES}\n")
file(GLOB inputs ${INCLUDE}/*.h ${INCLUDE}/cuda/kernel_table.h ${INCLUDE}/cuda/planes.h ${INCLUDE}/cuda/gpu/*)
foreach(input ${inputs} ${CMAKE_CURRENT_LIST_DIR}/CudaCompile.cmake)
    file(SHA256 ${input} digest)
    string(APPEND stamp "${digest}\n")
endforeach()

if(EXISTS ${FOLDER}/stamp.txt)
    file(READ ${FOLDER}/stamp.txt earlierStamp)
    file(STRINGS ${FOLDER}/ptxas.log warnings REGEX "warning")
endif()
if(NOT stamp STREQUAL "${earlierStamp}" OR (WERROR AND warnings))
    file(REMOVE ${FOLDER}/stamp.txt)
    include(${CMAKE_CURRENT_LIST_DIR}/CudaCompile.cmake)
    file(WRITE ${FOLDER}/stamp.txt "${stamp}")
endif()
foreach(result fatbin.cpp kernels.fatbin kernels.ptx ptxas.log)
    file(COPY_FILE ${FOLDER}/${result} ${DESTINATION}/${result})
endforeach()
