#!/usr/bin/env bash
# Tries KVScope on this machine's GPU, and writes a report. It goes on after a failure.
set -uo pipefail

kit=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
cli=$kit/bin/kvscope-cli

usage() {
    cat <<END
Usage: run.sh [--device cuda:N] [--report FOLDER] [--seconds N] [--tiny]

Runs the self-test, the reference models, the fault lab, compute-sanitizer if it is installed, and two benchmarks.
It needs NVIDIA driver 580 or newer. cuBLAS 13 is optional: KVSCOPE_CUBLAS=PATH names one that is not found.

  --device   The GPU to try; cuda:0 by default.
  --report   Where the report goes; by default a new folder in the current one.
  --seconds  After which a step is stopped and counts as failed; 1800 by default.
  --tiny     Three reference models, and a tiny shape for the benchmark: for the emulator.

Exit code 0: nothing failed. 2: bad usage. 3: something failed.
END
}

refuse() {
    echo "run.sh: $*" >&2
    exit 2
}

device=cuda:0
report=gpu-kit-report-$(date +%Y%m%d-%H%M%S)
seconds=1800
tiny=false
while (($# > 0)); do
    case $1 in
    --device | --report | --seconds)
        [[ -n ${2:-} ]] || refuse "$1 needs a value. See run.sh --help."
        printf -v "${1#--}" %s "$2"
        shift
        ;;
    --tiny) tiny=true ;;
    -h | --help) usage && exit ;;
    *) refuse "There is no option '$1'. See run.sh --help." ;;
    esac
    shift
done
[[ $seconds =~ ^[1-9][0-9]*$ ]] || refuse "--seconds is '$seconds', but must be a whole number above 0."
[[ $device != auto ]] || refuse "--device auto could test the CPU by mistake. Name a GPU, such as cuda:0."
{ mkdir -p "$report" && : >"$report/summary.txt"; } || refuse "Cannot write to $report. Choose a folder with --report."
report=$(readlink -f "$report")
export XDG_STATE_HOME=$report/state # the log, and the captures of faults
trap 'echo "Stopped. The report so far is in $report." >&2; exit 130' INT

declare -A counts=([ok]=0 [FAILED]=0 [skipped]=0)

say() {
    echo "$*" | tee -a "$report/summary.txt"
}

# conclude RESULT NAME REMARK
conclude() {
    ((++counts[$1]))
    say "$(printf '%-8s %-48s %s' "$1" "$2" "$3")"
}

# attempt NAME COMMAND...: keeps the command's output in the file $log, and returns its exit code.
attempt() {
    log=$report/${1//[^a-zA-Z0-9_]/-}.txt
    timeout --foreground --kill-after 10 "$seconds" "${@:2}" >"$log" 2>&1 </dev/null
}

# failed NAME EXIT_CODE
failed() {
    local outcome="exit $2"
    (($2 != 124)) || outcome="stopped after $seconds s"
    conclude FAILED "$1" "$outcome, see ${log##*/}: $(tail -n 1 "$log" | cut -c 1-160)"
}

# check NAME COMMAND...
check() {
    if attempt "$@"; then
        conclude ok "$1" "$(tail -n 1 "$log" | cut -c 1-100)"
    else
        failed "$1" $?
    fi
}

describe_machine() {
    attempt environment "$cli" env || failed environment $?
    say "$(grep -E '^(KVScope|NVIDIA driver|GPU)' "$log")"
    say
    if command -v nvidia-smi >/dev/null; then
        attempt nvidia-smi nvidia-smi --query
    fi
}

# Against Transformers' logits: as one prompt, and token by token.
check_reference_models() {
    local references reference name model tolerance compare
    if $tiny; then
        references=("$kit"/models/{gemma3,gguf/llama-q4_0,adapters/llama}/reference_logits.npy)
    else
        references=("$kit"/models/{*,*/*}/reference_logits.npy)
    fi
    for reference in "${references[@]}"; do
        model=${reference%/*}
        name=${model#"$kit/models/"}
        [[ $name =~ -q[0-9]|[nf][fp]4 ]] && tolerance=0.08 || tolerance=0.05
        compare=("$cli" compare --tokens "$(<"$model/reference_tokens.txt")" --logits "$reference")
        [[ ! -f $model.gguf ]] || model+=.gguf
        compare+=(-m "$model" --tolerance "$tolerance" --device "$device")
        check "model $name prompt" "${compare[@]}"
        $tiny || check "model $name decoding" "${compare[@]}" --chunk 1
    done
}

check_split() {
    local model=$kit/models/llama
    check "model llama split with the CPU" "$cli" compare -m "$model" --tokens "$(<"$model/reference_tokens.txt")" \
        --logits "$model/reference_logits.npy" --tolerance 0.05 --split "$device=1,cpu=1"
}

check_fault_lab() {
    local scenario
    for scenario in cache-overflow bad-token mask-mismatch stale-page empty-cache wrong-position nan; do
        if attempt "lab $scenario" "$cli" lab $scenario -m "$kit/models/llama" --device "$device"; then
            conclude ok "lab $scenario" "caught, and the next step was clean"
        else
            failed "lab $scenario" $?
        fi
    done
}

check_with_sanitizer() {
    local sanitizer tool
    if ! sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer); then
        conclude skipped compute-sanitizer "it is neither on PATH nor under CUDA_HOME"
        return
    fi
    local selftest=("$cli" selftest --device "$device")
    check "compute-sanitizer memcheck" "$sanitizer" --error-exitcode 9 --tool memcheck "${selftest[@]}"
    for tool in racecheck synccheck; do # of our own kernels only
        check "compute-sanitizer $tool" env KVSCOPE_CUBLAS=off "$sanitizer" --error-exitcode 9 --tool $tool \
            "${selftest[@]}"
    done
}

number_in_log() {
    sed -n "s/.*\"$1\": *\([0-9][0-9.e+-]*\).*/\1/p" "$log"
}

# benchmark SHAPE GOAL [OPTION...]: a missed goal is a figure to report, and no failure.
benchmark() {
    local name="bench $1" goal=$2 status=0
    attempt "$name" "$cli" bench --synthetic "$1" --device "$device" --json "${@:3}" || status=$?
    if ((status == 2)) && grep -qE 'does not fit on|do not fit in RAM' "$log"; then
        conclude skipped "$name" "it does not fit in this machine's memory, see ${log##*/}"
    elif ((status != 0)) || [[ -z $(number_in_log decode_gbps) ]]; then
        failed "$name" $status
    else
        conclude ok "$name" "$(LC_ALL=C awk -v prompt="$(number_in_log prefill_tps)" -v goal="$goal" \
            -v decode="$(number_in_log decode_tps)" -v used="$(number_in_log decode_gbps)" \
            -v memory="$(number_in_log memory_gbps)" 'BEGIN {
                printf "prompt %.0f, decode %.1f tokens/s; %.1f of %.1f GB/s: %.0f%% (goal: %s)",
                    prompt, decode, used, memory, 100 * used / memory, goal }')"
    fi
}

describe_machine
check selftest "$cli" selftest --device "$device"
# What a GPU that is newer than the kit runs. The driver would compile all of cuBLAS too.
check "selftest from PTX, without cuBLAS" env CUDA_FORCE_PTX_JIT=1 KVSCOPE_CUBLAS=off "$cli" selftest --device "$device"
check_reference_models
check_split
check_fault_lab
check_with_sanitizer
if $tiny; then
    benchmark tiny none -p 16 -n 4 --repeats 1
else
    benchmark gemma-3-1b 65%
    benchmark llama-3-8b 85%
fi
say
say "${counts[ok]} passed, ${counts[FAILED]} failed, ${counts[skipped]} skipped. The report is in $report."
((counts[FAILED] == 0)) || exit 3
