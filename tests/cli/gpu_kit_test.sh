#!/usr/bin/env bash
# gpu_kit_test.sh PROGRAM EMULATOR: assembles the GPU kit, and runs its script with the emulator and with no GPU.
set -euo pipefail

recipe=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../../packaging/gpu-kit
program=$1 emulator=$2
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
cd "$work"

# expect REPORT PATTERN
expect() {
    grep -qE "$2" "$1/summary.txt" || {
        echo "FAIL: the summary in '$1' has no line like '$2'."
        exit 1
    }
}

"$recipe/assemble.sh" "$program" "a kit"
[[ -f "a kit/lib/libstdc++.so.6" && -z $(find "a kit" -name 'libc.so*' -o -name 'libcuda*' -o -name 'libcublas*') ]]

# This stands in for NVIDIA's tool, and finds a race.
mkdir tools
cat >tools/compute-sanitizer <<'END'
#!/bin/sh
echo "$*"
[ "$4" != racecheck ] || exit "$2"
END
chmod +x tools/compute-sanitizer

status=0
env -i PATH="$work/tools:/usr/bin:/bin" LD_LIBRARY_PATH="$emulator" "a kit/run.sh" --tiny --report raced || status=$?
((status == 3))
expect raced '^ok +selftest +([0-9]+) of \1 checks passed on cuda:0'
expect raced '^ok +selftest from PTX, without cuBLAS'
expect raced '^ok +model llama split with the CPU'
expect raced '^ok +model gguf/llama-q4_0 prompt'
expect raced '^FAILED +compute-sanitizer racecheck +exit 9'
expect raced '^ok +bench tiny .* GB/s: [0-9]+%'
expect raced '^16 passed, 1 failed, 0 skipped'

status=0
env -i PATH=/usr/bin:/bin CUDA_HOME="$work" CUDA_VISIBLE_DEVICES=-1 "a kit/run.sh" --tiny --report none || status=$?
((status == 3))
expect none '^FAILED +selftest +exit 2'
expect none '^0 passed, 1[47] failed'

# This one hangs in racecheck.
cat >tools/compute-sanitizer <<'END'
#!/bin/sh
[ "$4" != racecheck ] || exec sleep 600
END
env -i PATH="$work/tools:/usr/bin:/bin" CUDA_VISIBLE_DEVICES=-1 "a kit/run.sh" --tiny --report hung --seconds 2 || true
expect hung '^FAILED +compute-sanitizer racecheck +stopped after 2 s'
expect hung '^ok +compute-sanitizer synccheck'
