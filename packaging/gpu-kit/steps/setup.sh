# What every run starts with: describing the machine, finding cuBLAS, and compiling the kernels if that was asked for.
# shellcheck shell=bash disable=SC2154 # run.sh and report.sh set the shared variables

plan_setup() {
    plan setup/machine 30 describe_machine
    [[ -z $kernels ]] || plan setup/rebuild 60 rebuild_kernels
}

# find_cuda_tool NAME: prints its path.
find_cuda_tool() {
    PATH=$PATH:${CUDA_HOME:-${CUDA_PATH:-/usr/local/cuda}}/bin command -v "$1"
}

# Prints the lines of `kvscope-cli env`, which is on the input, that tell one run from another.
keep_telling_lines() {
    local line
    while IFS= read -r line; do
        [[ ! $line =~ ^(KVScope|NVIDIA driver|Processor|Cores|GPU|"GPU $device"): ]] || echo "$line"
    done
}

has_cublas() {
    [[ $1 == *", cuBLAS"* ]]
}

# The places that KVScope does not search by itself.
cublas_folders() {
    local nvcc
    python3 -c 'import glob, sys; print(*(f for p in sys.path for f in glob.glob(p + "/nvidia/*/lib")), sep="\n")'
    ! nvcc=$(find_cuda_tool nvcc) || printf '%s\n' "$(dirname "$(readlink -f "$nvcc")")"/../{lib64,lib}
    printf '%s\n' ${CONDA_PREFIX:+"$CONDA_PREFIX/lib"} {/usr/local,/opt}/cuda*/lib64
}

# Sets KVSCOPE_CUBLAS for all later checks to the first copy with which the GPU starts, and $machine to the new lines.
find_cublas() {
    local folder file lines
    while IFS= read -r folder; do
        for file in "$folder"/libcublas.so.1[32]; do
            [[ -f $file ]] || continue
            lines=$(KVSCOPE_CUBLAS=$file "$cli" env | keep_telling_lines)
            if has_cublas "$lines"; then
                remember KVSCOPE_CUBLAS "$file"
                machine=$lines
                return
            fi
        done
    done < <(cublas_folders)
    return 1
}

describe_machine() {
    local machine setting gpu='sm_([0-9]+), CUDA ([0-9]+)\.([0-9]+)'
    machine=$("$cli" env | tee "$logs/environment.txt" | keep_telling_lines) || fail "kvscope-cli does not start"
    echo "$machine" >"$work/machine.txt"
    [[ $device != cpu ]] || skip "no GPU was asked for"
    [[ $machine =~ $gpu ]] || fail "$device does not start. ${machine##*$'\n'}"
    remember kit_architecture "${BASH_REMATCH[1]}"
    remember kit_driver_cuda $((BASH_REMATCH[2] * 100 + BASH_REMATCH[3]))

    if [[ ${KVSCOPE_CUBLAS:-} == off ]]; then
        remember kit_cublas "KVSCOPE_CUBLAS is off"
    elif ((kit_architecture < 80)); then
        remember kit_cublas "KVScope does not use cuBLAS on Turing"
    elif has_cublas "$machine" || find_cublas; then
        remember kit_cublas found
    fi
    echo "$machine" >"$work/machine.txt"
    for setting in "${!KVSCOPE_@}"; do
        echo "$setting=${!setting}" >>"$work/machine.txt"
    done
    timeout --foreground 5 nvidia-smi --query >"$logs/nvidia-smi.txt" 2>&1
    echo "sm_$kit_architecture; cuBLAS: ${kit_cublas:-not found}"
}

# Skips the calling check unless the GPU starts with cuBLAS.
need_cublas() {
    [[ ${kit_cublas:-} == found ]] || skip "${kit_cublas:-cuBLAS was not found. KVSCOPE_CUBLAS=PATH names it}"
}

# require_cublas_products OUTPUT: that of `bench --kernel-times --json`. KVScope falls back on its own kernels without a
# word, so a check with cuBLAS proves nothing unless cuBLAS is among the kernels that ran.
require_cublas_products() {
    [[ $1 == *'"name":"cuBLAS"'* ]] || fail "cuBLAS was loaded, but ran no product"
    : >"$work/cublas-ran"
}

# One architecture and no PTX is all that this machine needs, and the least that nvcc can be asked for.
rebuild_kernels() {
    local nvcc image=$work/kernels.cubin output spilling=0 line
    nvcc=$(find_cuda_tool nvcc) || fail "nvcc is neither on PATH nor under CUDA_HOME"
    [[ -n ${kit_architecture:-} ]] || fail "there is no GPU to compile for"
    output=$("$nvcc" --cubin -arch="sm_$kit_architecture" -std=c++20 -I"$kernels" --split-compile=0 -Xptxas=-v \
        -o "$image" "$kernels/cuda/gpu/kernels.cu" 2>&1) || {
        echo "$output"
        fail "nvcc could not compile $kernels: ${output%%$'\n'*}"
    }
    echo "$output"
    while IFS= read -r line; do
        [[ ! $line =~ [1-9][0-9]*" bytes spill stores" ]] || ((++spilling))
    done <<<"$output"
    remember KVSCOPE_KERNELS "$image"
    remember kit_rebuilt yes
    echo "Kernels: compiled here from $kernels" >>"$work/machine.txt"
    echo "compiled for sm_$kit_architecture; $spilling kernels spill registers"
}
