#!/usr/bin/env bash
# assemble.sh PROGRAM FOLDER: puts the GPU kit together around a built kvscope-cli, and packs it as FOLDER.tar.gz.
# Reports in FOLDER are kept, and are not packed.
set -euo pipefail

recipe=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
sources=$recipe/../..
limit_bytes=50000000 # the packed kit and a checkout of KVScope can then travel in 64 MiB

fail() {
    echo "gpu-kit: $*" >&2
    exit 2
}

(($# == 2)) || fail "Usage: assemble.sh PROGRAM FOLDER"
program=$1 kit=$2
[[ -x $program ]] || fail "$program is not a program. Build it first."

parts=("$kit"/{bin,kernels,lib,models,run.sh,scripts,steps})
rm -rf "${parts[@]}"
mkdir -p "$kit"/{bin,kernels/cuda,lib,scripts}
strip -o "$kit/bin/kvscope-cli" "$program"
cp -R "$sources/tests/fixtures/models" "$kit/models"
cp -R "$recipe"/{run.sh,steps} "$kit"
cp "$recipe"/scripts/*.{sh,py} "$kit/scripts"
cp "$sources"/kernels/*.h "$kit/kernels"
cp -R "$sources"/kernels/cuda/{gpu,kernel_table.h,planes.h} "$kit/kernels/cuda"

"$recipe/../needed_libraries.sh" "$program" | xargs --delimiter '\n' cp --dereference --target-directory "$kit/lib"

archive=$(readlink -f "$kit").tar.gz
tar --create --gzip --file "$archive" --directory "$kit" --transform 's,^,gpu-kit/,' "${parts[@]##*/}"
bytes=$(stat --format %s "$archive")
((bytes < limit_bytes)) ||
    fail "$archive has $((bytes / 1000000)) MB, and must stay under $((limit_bytes / 1000000)) MB."
echo "gpu-kit: $archive has $((bytes / 1000000)) MB. Unpack it on a machine with a GPU, and start gpu-kit/run.sh." >&2
