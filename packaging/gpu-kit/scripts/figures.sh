# The speed figures: the checks record them as they arrive, and the summary shows them as a table.
# shellcheck shell=bash disable=SC2154 # report.sh sets $logs

# field JSON KEY: prints the number that a line of JSON has for KEY, or nothing.
field() {
    local pattern="\"$2\": *([0-9][0-9.e+-]*)"
    [[ ! $1 =~ $pattern ]] || echo "${BASH_REMATCH[1]}"
}

# quotient NUMERATOR DENOMINATOR FACTOR FORMAT: bash has no fractions, so this works in millionths.
quotient() {
    local numerator denominator
    printf -v numerator %.6f "$1"
    printf -v denominator %.6f "$2"
    numerator=$((10#${numerator/./})) denominator=$((10#${denominator/./}))
    # shellcheck disable=SC2059 # the caller gives the format
    ((denominator == 0)) || printf "$4" "$((numerator * $3 * 1000 / denominator))e-3"
}

# describe_work prompt|decode DEPTH SEQUENCES
describe_work() {
    local text=$1
    [[ $1 == prompt || $3 == 1 ]] || text+=" x$3"
    [[ $2 == 0 ]] || text+=" at $2"
    echo "$text"
}

# record_figure MODEL ENGINE WORK TOKENS_PER_SECOND [GBPS MEMORY_GBPS]
record_figure() {
    local IFS=$'\t'
    echo "$*" >>"$logs/speed.txt"
}

# record_kernels TITLE JSON KEY: KEY is that of a list of kernels in a line from `bench`.
record_kernels() {
    local list="\"$3\": *\[([^]]+)\]" entry='"name": *"([^"]*)"[^}]*"seconds": *([0-9.e+-]+)(.*)'
    local rest names=() nanoseconds=() total=0 index time shares=''
    [[ $2 =~ $list ]] || return 0
    rest=${BASH_REMATCH[1]}
    while [[ $rest =~ $entry ]]; do
        printf -v time %.9f "${BASH_REMATCH[2]}"
        names+=("${BASH_REMATCH[1]}")
        nanoseconds+=($((10#${time/./})))
        ((total += nanoseconds[-1]))
        rest=${BASH_REMATCH[3]}
    done
    for index in "${!names[@]}"; do
        printf -v shares '%s, %s %.1f%%' "$shares" "${names[index]}" "$((nanoseconds[index] * 10000 / (total + 1)))e-2"
    done
    printf '%s: %.2f ms%s\n' "$1" "${total}e-6" "$shares" >>"$logs/kernels.txt"
}

# record_bench_lines MODEL ENGINE: passes its input on, and records the lines that have `bench --json`'s keys.
record_bench_lines() {
    local line speed depth work
    while IFS= read -r line; do
        echo "$line"
        depth=$(field "$line" depth)
        speed=$(field "$line" prefill_tps)
        if [[ -n $speed ]]; then
            work=$(describe_work prompt "$depth" 1)
            record_figure "$1" "$2" "$work" "$speed"
            record_kernels "$1, $2, $work" "$line" prefill_kernels
        fi
        speed=$(field "$line" decode_tps)
        if [[ -n $speed ]]; then
            work=$(describe_work decode "$depth" "$(field "$line" sequences)")
            record_figure "$1" "$2" "$work" "$speed" "$(field "$line" decode_gbps)" "$(field "$line" memory_gbps)"
            record_kernels "$1, $2, $work" "$line" decode_kernels
        fi
    done
}

# A row for each model and work, and a column for each engine that has a figure. KVScope without cuBLAS is the base.
print_speed_table() {
    local model engine work speed used memory key keys=() others=() cell text
    local -A speed_of=() reading_of=() seen=() goal_of=([8b]=85 [1b]=65)
    [[ -f $logs/speed.txt ]] || return 0
    while IFS=$'\t' read -r model engine work speed used memory; do
        printf -v key '%-12s %-16s' "$model" "$work"
        [[ -n ${seen[$key]:-} ]] || keys+=("$key")
        [[ -n ${seen[$engine]:-} || $engine == KVScope ]] || others+=("$engine")
        seen[$key]=yes seen[$engine]=yes speed_of[$key$engine]=$speed
        if [[ $engine == KVScope && -n $used ]]; then
            printf -v text '%.0f of %.0f, %s' "$used" "$memory" "$(quotient "$used" "$memory" 100 %.0f%%)"
            [[ $work != decode || -z ${goal_of[${model%-*}]:-} ]] || text+=" (goal ${goal_of[${model%-*}]}%)"
            reading_of[$key]=$text
        fi
    done < <(sort --stable --key 1,1 "$logs/speed.txt")

    echo
    echo "Tokens per second. The first figure is KVScope's without cuBLAS, and each bracket is that over the other one."
    printf '%-12s %-16s %9s  %30s' model work KVScope "GB/s read of GB/s measured"
    ((${#others[@]} == 0)) || printf ' %18s' "${others[@]}"
    echo
    for key in "${keys[@]}"; do
        speed=${speed_of[${key}KVScope]:-}
        printf -v text '%s %9s  %30s' "$key" "${speed:+$(printf %.1f "$speed")}" "${reading_of[$key]:-}"
        for engine in "${others[@]}"; do
            cell=${speed_of[$key$engine]:-}
            [[ -z $cell ]] || printf -v cell %.1f%s "$cell" "${speed:+ ($(quotient "$speed" "$cell" 1 %.2f))}"
            printf -v text '%s %18s' "$text" "$cell"
        done
        echo "${text%"${text##*[! ]}"}" # without the spaces at its end
    done
}

print_kernel_times() {
    [[ -f $logs/kernels.txt ]] || return 0
    echo
    echo "The time in kernels, for the whole prompt or all decoding steps, and each kernel's share of it."
    cat "$logs/kernels.txt"
}
