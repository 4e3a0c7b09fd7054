#!/usr/bin/env bash
# gpu_kit_test.sh PROGRAM EMULATOR: assembles the GPU kit, and runs it on the emulator.
set -euo pipefail

recipe=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../../packaging/gpu-kit
program=$1 emulator=$2
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
trap 'echo "FAIL: line $LINENO"' ERR
cd "$work"

"$recipe/assemble.sh" "$program" made
tar -xf made.tar.gz
mv gpu-kit "a kit"
[[ -f "a kit/lib/libstdc++.so.6" && -z $(find "a kit" -name 'libc.so*' -o -name 'libcuda*' -o -name 'libcublas*') ]]

# The kit gets bash and these parts of coreutils, and whatever a case puts into tools/.
mkdir -p base tools tmp driver site/nvidia/cu13/lib
for name in bash cat cut date dirname env head mkdir mkfifo mktemp mv nproc readlink rm sleep sort stat tail tee \
    timeout tr; do
    ln -s "$(type -P $name)" base/
done
ln -s "$(type -P tar)" "$(type -P gzip)" tools/
environment=(env -i PATH="$work/tools:$work/base" TMPDIR="$work/tmp" CUDA_HOME="$work" LD_LIBRARY_PATH="$emulator"
    KVSCOPE_EMU_MULTIPROCESSORS=1)

# kit EXIT_CODE REPORT [VARIABLE=VALUE...] -- [OPTION...]
kit() {
    local expected=$1 status=0 variables=()
    report=$2
    shift 2
    while [[ $1 != -- ]]; do
        variables+=("$1")
        shift
    done
    "${environment[@]}" "${variables[@]}" "a kit/run.sh" --tiny --budget 99999 --report "$report" "${@:2}" ||
        status=$?
    ((status == expected))
}

expect() {
    grep -qE "$1" "$report/summary.txt" || {
        echo "FAIL: the summary in '$report' has no line like '$1'."
        exit 1
    }
}

# tool NAME: its script is on the input.
tool() {
    { echo '#!/bin/sh' && cat; } >"tools/$1"
    chmod +x "tools/$1"
}

echo "A run through all five steps passes, and leaves other files alone."
mkdir whole
echo mine >whole/notes.txt
kit 0 whole -- --steps 'sanitizer,lab,speed/*BF16*,speed/tiny-Q4_K_M,fixtures/chunk-12,fixtures/cublas,selftest/default'
[[ $(ls -A whole) == $'gpu-kit-logs.tar.gz\nnotes.txt\nsummary.txt' && $(<whole/notes.txt) == mine && -z $(ls -A tmp) ]]
[[ $(grep -oE '^(ok|skipped) +[a-z]+/' whole/summary.txt | grep -oE '[a-z]+/' | uniq | tr -d '\n') == \
    setup/selftest/fixtures/speed/lab/sanitizer/ ]]
expect '^ok +selftest/default .* ([0-9]+) of \1 checks passed on cuda:0'
expect '^ok +fixtures/chunk-12 .* 3 of 3 models match'
expect '^ok +fixtures/cublas '
expect '^skipped +speed/tiny-BF16-llama.cpp .* llama-bench is not on PATH'
expect '^skipped +speed/tiny-BF16-transformers .* no python3'
expect '^skipped +sanitizer/racecheck .* neither on PATH'
expect '^tiny-Q4_K_M +decode x9 +[0-9.]+ +[0-9]+ of [0-9]+, [0-9]+%'
expect '^tiny-BF16 +prompt at 48 +[0-9.]+ +[0-9.]+ \([0-9.]+\)'
expect '^tiny-BF16, with cuBLAS, prompt: [0-9.]+ ms.*, cuBLAS [0-9.]+%'
expect '^[0-9]+ passed, 0 failed, 5 skipped'
[[ $(<whole/summary.txt) != *@(DID NOT FINISH|never seen)* ]]
tar -xOf whole/gpu-kit-logs.tar.gz gpu-kit-logs/summary.txt | cmp - whole/summary.txt

echo "A wrong kernel fails, and the run goes on."
kernel=$(sed -n 's/^tiny-BF16, KVScope, decode: .*, \(embed[A-Za-z]*\) .*/\1/p' whole/summary.txt)
kit 3 spoiled KVSCOPE_EMU_SPOIL_KERNEL="$kernel" -- --steps fixtures/chunk-71,sanitizer
expect '^FAILED +fixtures/chunk-71 .* 3 of 3 models do not match: gemma3 '
expect '^1 passed, 1 failed, 3 skipped'

echo "A cuBLAS that runs no product fails, and one that is switched off is skipped."
kit 3 declined KVSCOPE_EMU_GEMM_STATUS=15 -- --steps 'fixtures/cublas,speed/*-cublas'
expect '^FAILED +fixtures/cublas .* ran no product'
expect '^FAILED +speed/tiny-BF16-cublas .* ran no product'
expect '^cuBLAS was never seen to run'
kit 0 off KVSCOPE_CUBLAS=off KVSCOPE_EMU_ARCHITECTURE=75 -- --steps fixtures/cublas,selftest/ptx
expect '^skipped +fixtures/cublas .* is off'
expect '^skipped +selftest/ptx .* Ampere'
expect '^cuBLAS was never seen to run'

echo "cuBLAS is found in NVIDIA's Python package."
cp "$emulator/libcuda.so.1" driver/
cp "$emulator"/libcublas.so.13 site/nvidia/cu13/lib/
tool python3 <<<"echo $work/site/nvidia/cu13/lib"
kit 0 python LD_LIBRARY_PATH="$work/driver" -- --steps 'speed/*-cublas'
expect "^KVSCOPE_CUBLAS=$work/site/nvidia"
expect '^ok +speed/tiny-BF16-cublas '
rm tools/python3

echo "llama.cpp's figures get their ratios."
tool llama-bench <<'END'
[ "$1" != --list-devices ] || { echo "  CUDA0: a GPU"; exit; }
[ "$(head -c 4 "$2")" = GGUF ] || exit 1
echo '{"n_prompt": 0, "n_gen": 2, "n_depth": 48, "avg_ts": 9.0, "samples_ts": [ 25.5, 0.5, 1 ]}'
END
kit 0 rival -- --steps 'speed/tiny-Q8_0*'
expect '^tiny-Q8_0 +decode at 48 +([0-9]+)\.[0-9] .* 1\.0 \([0-9]+\.[0-9]{2}\)$'
expect '^model .* llama.cpp$'
read -r ours ratio < <(sed -n 's/^tiny-Q8_0 *decode at 48 *\([0-9.]*\) .*(\(.*\))$/\1 \2/p' rival/summary.txt)
difference=$((10#${ours/./}0 - 10#${ratio/./}))
((difference >= -6 && difference <= 6))

echo "Kernels that do not compile are not passed over in favour of the kit's own."
tool nvcc <<<'echo "an error"; exit 1'
kit 3 broken -- --kernels "a kit/kernels" --steps lab/nan
expect '^FAILED +setup/rebuild .* an error'
expect '^skipped +lab/nan .* not compiled'

echo "A check that hangs takes only its share, and a sanitizer's finding fails."
tool llama-bench <<<'exec sleep 600'
tool compute-sanitizer <<END
[ "\$4" != memcheck ] || { echo \$\$ >"$work/hanging"; exec sleep 600; }
[ "\$4" != racecheck ] || exit "\$2"
END
kit 3 hung -- --steps 'speed/tiny-Q8_0-llama.cpp,sanitizer/synccheck,sanitizer/racecheck' --budget 16
expect '^FAILED +speed/tiny-Q8_0-llama.cpp .* its share of the budget'
expect '^ok +sanitizer/synccheck'
expect '^FAILED +sanitizer/racecheck .* exit 9'
kit 3 hung -- --steps sanitizer/memcheck --seconds 1
expect '^FAILED +sanitizer/memcheck .* stopped after 1 s'

echo "A run that is killed leaves its report, and no process or temporary file."
for signal in KILL TERM; do
    report=$signal
    rm -f hanging
    "${environment[@]}" "a kit/run.sh" --tiny --budget 99999 --report $report --steps lab/nan,sanitizer &
    until [[ -s hanging ]] || ! kill -0 $!; do sleep 0.05; done
    kill -$signal $!
    if wait $!; then false; fi
    expect '^ok +lab/nan '
    expect '^CUT-OFF +sanitizer/memcheck'
    expect '^NOT-RUN +sanitizer/racecheck'
    expect 'DID NOT FINISH: 3 of its 5 checks'
    [[ $(tar -xOf $report/gpu-kit-logs.tar.gz gpu-kit-logs/lab-nan.txt) == *caught* ]]
    for _ in {1..600}; do # a process that has ended has no command line
        [[ -n $(tr -d '\0' 2>/dev/null <"/proc/$(<hanging)/cmdline") ]] || continue 2
        sleep 0.1
    done
    false
done
[[ -z $(ls -A tmp) ]]

echo "With no GPU the checks fail, and with no tar the logs are one text file."
rm tools/*
kit 3 none KVSCOPE_EMU_DEVICES=0 -- --steps selftest/default
expect '^FAILED +selftest/default .* exit 2'
expect '^0 passed, 2 failed'
grep -q 'cannot be used' none/gpu-kit-logs.txt

echo "Bad usage changes nothing."
mkdir theirs
echo mine >theirs/summary.txt
kit 2 theirs --
[[ $(ls -A theirs) == summary.txt && $(<theirs/summary.txt) == mine ]]
for options in "--steps sped" "--budget 0" "--seconds x" "--device auto" "--kernels tools" --report; do
    # shellcheck disable=SC2086 # each is an option with its value
    kit 2 unused -- $options
done
[[ ! -e unused ]]
