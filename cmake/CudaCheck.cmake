# Judges an nvcc, and asks which GPUs this machine has. ./dev runs it with -DNVCC=PATH -P, which fails with the reason if
# that nvcc will not do.

# Sets ARCHITECTURES to those of this machine's GPUs, such as 89, and DRIVER to its driver's major version, such as 550.
# Both are empty where nvidia-smi gives no answer.
function(kvscope_ask_local_gpus architectures driver)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap,driver_version --format=csv,noheader
        OUTPUT_VARIABLE answer ERROR_QUIET TIMEOUT 30)
    string(REGEX MATCHALL "[0-9]+\\.[0-9], [0-9]+" gpus "${answer}")
    string(REGEX MATCH "[0-9]+$" version "${gpus}")
    list(TRANSFORM gpus REPLACE "\\.([0-9]),.*" "\\1")
    set(${architectures} "${gpus}" PARENT_SCOPE)
    set(${driver} "${version}" PARENT_SCOPE)
endfunction()

# Sets RESULT to the machine code that suits this machine's GPUs best, of what NVCC can write. A GPU that is newer than
# NVCC gets that of an earlier GPU of its generation, or else none, and then runs the PTX.
function(kvscope_local_architectures nvcc result)
    kvscope_ask_local_gpus(gpus driver)
    execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known)
    string(REGEX MATCHALL "[0-9]+" known "${known}")
    list(SORT known COMPARE NATURAL ORDER DESCENDING)
    set(chosen "")
    foreach(gpu ${gpus})
        math(EXPR generation "${gpu} / 10 * 10")
        foreach(architecture ${known})
            if(architecture LESS_EQUAL gpu AND architecture GREATER_EQUAL generation AND architecture GREATER_EQUAL 75)
                list(APPEND chosen ${architecture})
                break()
            endif()
        endforeach()
    endforeach()
    set(${result} "${chosen}" PARENT_SCOPE)
endfunction()

# Sets HEADERS to the folder of NVCC's headers and REASON to nothing, or else REASON to why NVCC will not do.
function(kvscope_check_nvcc nvcc headers reason)
    execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner ERROR_QUIET)
    if(NOT banner MATCHES "release (12|13)\\.")
        set(${reason} "${nvcc} is no nvcc of CUDA Toolkit 12 or 13" PARENT_SCOPE)
        return()
    endif()
    set(major ${CMAKE_MATCH_1})
    kvscope_ask_local_gpus(gpus driver)
    if(major EQUAL 13 AND driver LESS 580)
        set(${reason} "${nvcc} is from CUDA 13, whose programs this machine's driver ${driver} cannot run" PARENT_SCOPE)
        return()
    endif()

    file(REAL_PATH ${nvcc} program)
    cmake_path(GET program PARENT_PATH programs)
    cmake_path(GET programs PARENT_PATH toolkit)
    set(folder ${toolkit}/include)
    if(NOT EXISTS ${folder}/cuda.h AND EXISTS ${toolkit}/targets/x86_64-linux)  # as conda lays it out
        set(folder ${toolkit}/targets/x86_64-linux/include)
    endif()
    foreach(header cuda.h cublas_v2.h)
        if(NOT EXISTS ${folder}/${header})
            set(${reason} "${folder} has no ${header}" PARENT_SCOPE)
            return()
        endif()
    endforeach()

    # An nvcc refuses a host compiler, and may fail on a C library, that is much newer than itself.
    execute_process(COMMAND ${nvcc} -std=c++20 -arch=compute_80 --ptx -x cu ${folder}/cuda_bf16.h -o -
        RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint)
    if(failed)
        string(REGEX MATCH "[^\n]*(error|fatal|not found)[^\n]*" complaint "${complaint}")
        set(${reason} "${nvcc} cannot compile C++20 on this machine: ${complaint}" PARENT_SCOPE)
        return()
    endif()
    set(${headers} ${folder} PARENT_SCOPE)
    set(${reason} "" PARENT_SCOPE)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE STREQUAL CMAKE_CURRENT_LIST_FILE)
    kvscope_check_nvcc(${NVCC} headers reason)
    if(reason)
        message(FATAL_ERROR "${reason}")
    endif()
endif()
