# The reference models, against the logits that Transformers gave for them.
# shellcheck shell=bash disable=SC2154 # run.sh and report.sh set the shared variables

few_fixtures=(gemma3 gguf/llama-q4_0 adapters/llama)
bfloat_fixtures=(llama gguf/gemma3-bf16 adapters/llama)
# Between them, these have every kind of layer. A tiny run leaves them out, since the emulator takes seconds for each.
layer_fixtures=(qwen3_5_moe gemma4_moe gpt_oss lfm2_moe nemotron_h_moe inkling2_loop)

# A whole prompt, single tokens and a small batch each take kernels of their own.
plan_fixtures() {
    plan fixtures/chunk-71 25 compare_all 71
    plan fixtures/chunk-1 25 compare_all 1
    plan fixtures/chunk-12 25 compare_all 12
    plan fixtures/cublas 8 compare_with_cublas
    plan fixtures/fp32 6 compare_with_fp32_kernels
    plan fixtures/split 2 compare_split
}

fixture_path() {
    [[ -f $kit/models/$1.gguf ]] && echo "$kit/models/$1.gguf" || echo "$kit/models/$1"
}

# compare_fixture NAME OPTION...: each has a log folder of its own, because several run at once.
compare_fixture() {
    local folder=$kit/models/$1 tolerance=0.05
    [[ ! $1 =~ -i?q[0-9]|[nf][fp]4|^quantised/ ]] || tolerance=0.08
    XDG_STATE_HOME=$XDG_STATE_HOME/$1 "$cli" compare -m "$(fixture_path "$1")" --tolerance $tolerance \
        --tokens "$(<"$folder/reference_tokens.txt")" --logits "$folder/reference_logits.npy" "${@:2}"
}

# compare_fixtures CHUNK NAME...: starting CUDA takes longer than a fixture does, so up to four run at once.
compare_fixtures() {
    local options=(--device "$device" --chunk "$1") names=("${@:2}") processes=() wrong=() index next=0 status
    local together=$(($(nproc) < 4 ? $(nproc) : 4))
    for index in "${!names[@]}"; do
        for (( ; next < ${#names[@]} && next < index + together; ++next)); do
            compare_fixture "${names[next]}" "${options[@]}" >"$work/scratch/$next" 2>&1 &
            processes[next]=$!
        done
        status=0
        wait "${processes[index]}" || status=$?
        if ((status == 2 && together > 1)); then # the GPU may take only one process, so go on with one at a time
            together=1
            wait "${processes[@]:index}"
            next=$((index + 1)) status=0
            compare_fixture "${names[index]}" "${options[@]}" >"$work/scratch/$index" 2>&1 || status=$?
        fi
        echo "${names[index]}: $(<"$work/scratch/$index")"
        ((status == 0)) || wrong+=("${names[index]}")
    done
    ((${#wrong[@]} == 0)) || fail "${#wrong[@]} of ${#names[@]} models do not match: ${wrong[*]}"
    echo "${#names[@]} of ${#names[@]} models match"
}

# compare_with_layers CHUNK NAME...
compare_with_layers() {
    $tiny || set -- "$@" "${layer_fixtures[@]}"
    compare_fixtures "$@"
}

# compare_all CHUNK
compare_all() {
    local names=("$kit"/models/{*,*/*}/reference_logits.npy)
    names=("${names[@]#"$kit/models/"}")
    names=("${names[@]%/*}")
    ! $tiny || names=("${few_fixtures[@]}")
    KVSCOPE_CUBLAS=off compare_fixtures "$1" "${names[@]}"
}

# `compare` does not say which kernels ran, so `bench` is asked about the same model and the same chunk.
compare_with_cublas() {
    local name output
    need_cublas
    for name in "${bfloat_fixtures[@]}"; do
        output=$("$cli" bench -m "$(fixture_path "$name")" --device "$device" -p 71 -n 0 --chunk 71 --repeats 1 \
            --kernel-times --json) || return
        echo "$name: $output"
        require_cublas_products "$output"
    done
    compare_with_layers 71 "${bfloat_fixtures[@]}"
}

compare_with_fp32_kernels() {
    KVSCOPE_FAST_KERNELS=off KVSCOPE_CUBLAS=off compare_with_layers 71 "${few_fixtures[@]}"
}

compare_split() {
    compare_fixture llama --split "$device=1,cpu=1"
}
