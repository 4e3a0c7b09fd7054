#!/usr/bin/env bash
# assemble.sh PROGRAM FOLDER: puts the GPU kit together around a built kvscope-cli. Reports in FOLDER are kept.
set -euo pipefail

recipe=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
limit_bytes=60000000

fail() {
    echo "gpu-kit: $*" >&2
    exit 2
}

(($# == 2)) || fail "Usage: assemble.sh PROGRAM FOLDER"
program=$1 kit=$2
[[ -x $program ]] || fail "$program is not a program. Build it first."

parts=("$kit"/{bin,lib,models,run.sh})
rm -rf "${parts[@]}"
mkdir -p "$kit"/{bin,lib}
strip -o "$kit/bin/kvscope-cli" "$program"
cp -R "$recipe/../../tests/fixtures/models" "$kit/models"
cp "$recipe/run.sh" "$kit/run.sh"

"$recipe/../needed_libraries.sh" "$program" | xargs --delimiter '\n' cp --dereference --target-directory "$kit/lib"

bytes=$(du --bytes --summarize --total "${parts[@]}" | tail -n 1 | cut -f 1)
((bytes < limit_bytes)) || fail "$kit holds $((bytes / 1000000)) MB, and must stay under $((limit_bytes / 1000000)) MB."
echo "gpu-kit: $kit holds $((bytes / 1000000)) MB. Copy it to a machine with a GPU, and start its run.sh." >&2
