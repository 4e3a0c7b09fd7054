# The self-test, in each way that the GPU can be made to run.
# shellcheck shell=bash disable=SC2154 # run.sh and setup.sh set the shared variables

plan_selftest() {
    plan selftest/default 15 selftest
    plan selftest/no-cublas 10 selftest_without_cublas
    plan selftest/fp32 10 selftest KVSCOPE_FAST_KERNELS=off KVSCOPE_CUBLAS=off
    plan selftest/ptx 25 selftest_from_ptx
}

# selftest [VARIABLE=VALUE...]
selftest() {
    env "$@" "$cli" selftest --device "$device"
}

selftest_without_cublas() {
    [[ ${kit_cublas:-} == found || " ${checks[*]} " != *" selftest/default "* ]] ||
        skip "selftest/default has already run without cuBLAS"
    selftest KVSCOPE_CUBLAS=off
}

# This is what a GPU that is newer than the kit runs. With cuBLAS, the driver would compile all of that too.
selftest_from_ptx() {
    [[ -n ${kit_architecture:-} ]] || skip "there is no GPU to compile for"
    [[ -z ${kit_rebuilt:-} ]] || skip "kernels that were compiled here have no PTX"
    ((kit_architecture >= 80)) || skip "the PTX is for Ampere and newer GPUs"
    ((kit_driver_cuda >= 1208)) || skip "the PTX is from CUDA 12.8, and this driver is for an older one"
    selftest CUDA_FORCE_PTX_JIT=1 KVSCOPE_CUBLAS=off
}
