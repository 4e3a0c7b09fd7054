# The self-test under NVIDIA's compute-sanitizer. The slowest tool comes last, and so gets all the time that is left.
# shellcheck shell=bash disable=SC2154 # run.sh and report.sh set the shared variables

plan_sanitizer() {
    plan sanitizer/memcheck 25 sanitize memcheck
    plan sanitizer/synccheck 11 sanitize synccheck
    plan sanitizer/racecheck 25 sanitize racecheck
}

# sanitize TOOL
sanitize() {
    local program status=0
    program=$(find_cuda_tool compute-sanitizer) || skip "compute-sanitizer is neither on PATH nor under CUDA_HOME"
    [[ $1 == memcheck ]] || export KVSCOPE_CUBLAS=off # only our own kernels' barriers are of interest
    "$program" --error-exitcode 9 --tool "$1" "$cli" selftest --device "$device" 2>&1 |
        tee "$work/scratch/output" || status=$?
    [[ $(head -c 4096 "$work/scratch/output") != *"Device not supported"* ]] ||
        skip "compute-sanitizer does not support this GPU, or this kind of virtual machine"
    return $status
}
