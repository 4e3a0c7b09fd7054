# Checks that time llama.cpp and Transformers on the shapes and the work of the speed step.
# shellcheck shell=bash disable=SC2154 # run.sh, report.sh and speed.sh set the shared variables

# record_llama_lines MODEL ENGINE: passes on the JSON lines of llama-bench or llama-batched-bench, and records them.
record_llama_lines() {
    local line samples kind list='"samples_ts": *\[([^]]+)\]'
    while IFS= read -r line; do
        echo "$line"
        if [[ $line =~ $list ]]; then
            mapfile -t samples < <(tr -d ' ' <<<"${BASH_REMATCH[1]}" | tr , '\n' | sort --general-numeric-sort)
            [[ $(field "$line" n_prompt) == 0 ]] && kind=decode || kind=prompt
            record_figure "$1" "$2" "$(describe_work $kind "$(field "$line" n_depth)" 1)" \
                "${samples[${#samples[@]} / 2]}"
        elif [[ -n $(field "$line" speed_tg) ]]; then
            record_figure "$1" "$2" "$(describe_work decode 0 "$(field "$line" pl)")" "$(field "$line" speed_tg)"
        fi
    done
}

# time_llama_cpp MODEL
time_llama_cpp() {
    local program engine=llama.cpp file=$work/scratch/model.gguf gpu=CUDA${device#cuda:} place
    program=$(command -v llama-bench) || skip "llama-bench is not on PATH"
    if [[ $("$program" --list-devices 2>&1) == *"$gpu:"* ]]; then
        place=(-ngl 99 -dev "$gpu")
    else
        $tiny || skip "$program does not list $gpu, so it was built without CUDA"
        engine="llama.cpp, CPU" place=(-ngl 0)
    fi
    "$cli" bench --synthetic "${shape_of[${1%-*}]}" --weights "${1#*-}" --save-gguf "$file" || return
    "$program" -m "$file" "${place[@]}" -fa 1 -p "$prompt_tokens" -n "$decode_tokens" -d "$depths" -r "$repeats" \
        -o jsonl 2>&1 | record_llama_lines "$1" "$engine" || return

    program=${program%/*}/llama-batched-bench
    if [[ ! -x $program ]]; then
        echo "timed for one sequence only, since there is no llama-batched-bench beside llama-bench"
        return
    fi
    # Each sequence gets 256 positions, and starts from a prompt of one token, as in KVScope's `bench`.
    "$program" -m "$file" "${place[@]}" -fa on -c $((${sequences##*,} * 256)) -npp 1 -ntg "$decode_tokens" \
        -npl "${sequences#1,}" --output-format jsonl 2>&1 | record_llama_lines "$1" "$engine" || return
    echo "timed as '$engine'"
}

# time_transformers MODEL
time_transformers() {
    local config=$work/scratch/config.json engine=Transformers torch_device=$device
    python3 -c 'import importlib.util as u; exit(not (u.find_spec("torch") and u.find_spec("transformers")))' ||
        skip "there is no python3 with torch and transformers"
    ! $tiny || engine="Transformers, CPU" torch_device=cpu
    "$cli" bench --synthetic "${shape_of[${1%-*}]}" --save-config "$config" || return
    python3 "$kit/scripts/time_transformers.py" "$config" --device "$torch_device" -p "$prompt_tokens" \
        -n "$decode_tokens" --depth "$depths" --sequences "$sequences" --repeats "$repeats" 2>&1 |
        record_bench_lines "$1" "$engine"
}
