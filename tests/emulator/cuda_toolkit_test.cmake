# Run with -P: checks what the build makes of NVCC on machines with several GPUs and drivers, for which a script in
# FOLDER answers as nvidia-smi.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/CudaCheck.cmake)

function(write_program name body)
    file(WRITE ${FOLDER}/${name} "#!/bin/sh\n${body}\n")
    file(CHMOD ${FOLDER}/${name} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endfunction()
set(ENV{PATH} "${FOLDER}:$ENV{PATH}")

function(expect_architectures answer expected)
    write_program(nvidia-smi "printf '${answer}'")
    kvscope_local_architectures(${FOLDER}/nvcc-13 found)
    if(NOT found STREQUAL "${expected}")
        message(SEND_ERROR "For \"${answer}\" the architectures are \"${found}\", not \"${expected}\".")
    endif()
endfunction()

function(expect_verdict nvcc answer pattern)
    write_program(nvidia-smi "printf '${answer}'")
    kvscope_check_nvcc(${nvcc} headers reason)
    if(NOT "[${reason}]" MATCHES "${pattern}")
        message(SEND_ERROR "For ${nvcc} and \"${answer}\" the verdict is \"${reason}\".")
    endif()
endfunction()

write_program(nvcc-11 "echo 'release 11.8,'")
write_program(nvcc-13 "[ $1 = --version ] && echo 'release 13.0,' || echo sm_61 sm_75 sm_80 sm_89 sm_120 sm_90")

expect_architectures("No devices were found\\n" "")
expect_architectures("8.9, 550.54.14\\n7.5, 550.54.14\\n" "89;75")
expect_architectures("12.1, 580.95.05\\n" "120")
expect_architectures("10.0, 580.95.05\\n6.1, 580.95.05\\n" "")

expect_verdict(${NVCC} "" "^\\[\\]$")
expect_verdict(${NVCC} "8.9, 595.10\\n" "^\\[\\]$")
expect_verdict(${FOLDER}/nvcc-11 "" "is no nvcc of CUDA Toolkit 12 or 13")
expect_verdict(${FOLDER}/nvcc-13 "8.9, 550.54.14\\n" "driver 550 cannot run")
expect_verdict(${FOLDER}/nvcc-13 "8.9, 580.95.05\\n" "has no cuda.h")
set(ENV{NVCC_APPEND_FLAGS} "-Dfloat=1")
expect_verdict(${NVCC} "" "cannot compile C\\+\\+20 on this machine: .*error")
