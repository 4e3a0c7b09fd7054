# Speed on random weights. A model is named by its size and its weights, as in 8b-Q4_K_M. A missed goal is a figure to
# report, and no failure.
# shellcheck shell=bash disable=SC2154,SC2034 # run.sh and report.sh set the shared variables, and rivals.sh reads ours

declare -A shape_of=([8b]=llama-3-8b [1b]=gemma-3-1b [tiny]=tiny)

# plan_timing MODEL SUFFIX WEIGHT FUNCTION: with --tiny, the tiny shape stands in for the large one.
plan_timing() {
    local model=$1
    if $tiny; then
        [[ $model == 8b-* ]] || return 0
        model=tiny-${model#*-}
    fi
    plan "speed/$model$2" "$3" "$4" "$model"
}

# The figures that tell the most come first.
plan_speed() {
    prompt_tokens=512 decode_tokens=32 repeats=3 depths=0,32768 sequences=1,8,16,64
    ! $tiny || prompt_tokens=72 decode_tokens=2 repeats=1 depths=0,48 sequences=1,9
    plan_timing 8b-Q4_K_M "" 20 time_kvscope
    plan_timing 8b-BF16 "" 20 time_kvscope
    plan_timing 1b-BF16 "" 8 time_kvscope
    plan_timing 8b-BF16 -cublas 10 time_with_cublas
    plan_timing 1b-Q4_K_M "" 8 time_kvscope
    plan_timing 8b-Q8_0 "" 22 time_kvscope
    plan_timing 1b-Q8_0 "" 8 time_kvscope
    plan_timing 1b-BF16 -cublas 5 time_with_cublas
    plan_timing 8b-Q4_K_M -llama.cpp 22 time_llama_cpp
    plan_timing 8b-BF16 -transformers 28 time_transformers
    plan_timing 1b-BF16 -llama.cpp 7 time_llama_cpp
    plan_timing 1b-BF16 -transformers 22 time_transformers
    plan_timing 8b-Q4_K_M -fp32 10 time_fp32_kernels
    plan_timing 1b-Q4_K_M -llama.cpp 7 time_llama_cpp
    plan_timing 1b-Q8_0 -llama.cpp 7 time_llama_cpp
    plan_timing 8b-Q8_0 -llama.cpp 20 time_llama_cpp
    plan_timing 8b-BF16 -llama.cpp 26 time_llama_cpp
}

# bench MODEL ENGINE OPTION...: loads the model once for all its measurements, and leaves their lines in $output.
bench() {
    local status=0
    "$cli" bench --synthetic "${shape_of[${1%-*}]}" --weights "${1#*-}" --device "$device" -p "$prompt_tokens" \
        -n "$decode_tokens" --repeats "$repeats" --kernel-times --json "${@:3}" 2>&1 |
        tee "$work/scratch/output" | record_bench_lines "$1" "$2" || status=$?
    output=$(<"$work/scratch/output")
    if ((status != 0)) && [[ $output =~ "does not fit on"|"do not fit in RAM"|"Fault out_of_memory" ]]; then
        skip "the work that has no figure does not fit in this machine's memory"
    fi
    ((status == 0)) || exit $status
}

time_kvscope() {
    KVSCOPE_CUBLAS=off bench "$1" KVScope --depth "$depths" --sequences "$sequences"
    printf 'prompt %.0f and decoding %.1f tokens/s\n' "$(field "$output" prefill_tps)" "$(field "$output" decode_tps)"
}

# KVScope gives cuBLAS only prompts against BF16 weights, so nothing else is timed again.
time_with_cublas() {
    need_cublas
    bench "$1" "with cuBLAS" --depth "$depths" -n 0
    require_cublas_products "$output"
    printf 'prompt %.0f tokens/s\n' "$(field "$output" prefill_tps)"
}

# These kernels would take too long to fill the depth.
time_fp32_kernels() {
    KVSCOPE_FAST_KERNELS=off KVSCOPE_CUBLAS=off bench "$1" "fp32 kernels" --sequences "$sequences" --repeats 1
    printf 'prompt %.0f and decoding %.1f tokens/s\n' "$(field "$output" prefill_tps)" "$(field "$output" decode_tps)"
}
