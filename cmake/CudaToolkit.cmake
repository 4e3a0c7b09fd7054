# Finds nvcc 12 or 13 and its headers. CMake's own CUDA language is not used: it links the CUDA runtime, and refuses
# MinGW.
#
# kvscope_find_cuda(REASON) sets the cache variables KVSCOPE_NVCC, KVSCOPE_CUDA_INCLUDE_DIR and KVSCOPE_NVDISASM, or else
# puts into REASON why the build is CPU-only. KVSCOPE_NVDISASM is false if that program is not beside nvcc.

include(CudaCheck)

set(KVSCOPE_CUDA_ARCHITECTURES 75 CACHE STRING
    "GPU architectures to compile machine code for, such as 75;90;120, beside 80 and those of this machine's GPUs")
set(KVSCOPE_KIT_ARCHITECTURES "75;80;86;89;90;100;120" CACHE STRING "Those of the packages and the GPU kit")

function(kvscope_find_cuda reason)
    if(NOT KVSCOPE_CUDA)
        set(${reason} "KVSCOPE_CUDA is off" PARENT_SCOPE)
        return()
    endif()

    find_program(KVSCOPE_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin
        NO_CMAKE_FIND_ROOT_PATH DOC "nvcc of CUDA Toolkit 12 or 13")
    if(NOT KVSCOPE_NVCC)
        set(${reason} "nvcc is neither on PATH nor under CUDA_HOME or CUDA_PATH" PARENT_SCOPE)
        return()
    endif()

    kvscope_check_nvcc(${KVSCOPE_NVCC} headers objection)
    set(${reason} "${objection}" PARENT_SCOPE)
    set(KVSCOPE_CUDA_INCLUDE_DIR "${headers}" CACHE INTERNAL "")

    file(REAL_PATH ${KVSCOPE_NVCC} program)
    cmake_path(GET program PARENT_PATH programs)
    find_program(disassembler nvdisasm PATHS ${programs} NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
    set(KVSCOPE_NVDISASM ${disassembler} CACHE INTERNAL "")
endfunction()

# kvscope_add_fatbin(DEVELOPMENT|RELEASE): the rule that makes fatbin.cpp in the current binary folder. It also
# leaves kernels.ptx and ptxas.log there, for the tests.
function(kvscope_add_fatbin kind)
    set(kernels ${PROJECT_SOURCE_DIR}/kernels)
    set(scripts ${PROJECT_SOURCE_DIR}/cmake)
    if(kind STREQUAL RELEASE)
        set(architectures ${KVSCOPE_KIT_ARCHITECTURES})
        set(folder ${PROJECT_SOURCE_DIR}/build-fatbin)
    else()
        kvscope_local_architectures(${KVSCOPE_NVCC} architectures)
        list(APPEND architectures ${KVSCOPE_CUDA_ARCHITECTURES})
        set(folder ${PROJECT_SOURCE_DIR}/build-fatbin/development)
    endif()
    list(APPEND architectures 80)
    list(REMOVE_DUPLICATES architectures)
    list(SORT architectures COMPARE NATURAL)
    list(JOIN architectures "," architectures)
    file(GLOB sources CONFIGURE_DEPENDS ${kernels}/cuda/gpu/* ${kernels}/*.h)
    add_custom_command(
        OUTPUT fatbin.cpp kernels.fatbin kernels.ptx ptxas.log
        COMMAND ${CMAKE_COMMAND} -DNVCC=${KVSCOPE_NVCC} -DARCHITECTURES=${architectures} -DWERROR=${KVSCOPE_WERROR}
            -DSOURCE=${kernels}/cuda/gpu/kernels.cu -DINCLUDE=${kernels} -DKIND=${kind} -DFOLDER=${folder}
            -DDESTINATION=${CMAKE_CURRENT_BINARY_DIR} -P ${scripts}/SharedFatbin.cmake
        DEPENDS ${sources} ${kernels}/cuda/kernel_table.h ${kernels}/cuda/planes.h ${scripts}/CudaCompile.cmake
        COMMENT "Compiling the CUDA kernels for ${architectures} and PTX"
        VERBATIM)
endfunction()
