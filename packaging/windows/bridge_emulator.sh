#!/usr/bin/env bash
# bridge_emulator.sh EMULATOR FOLDER: writes an nvcuda.dll and a cublas64_12.dll for Wine, which hand each call on to
# the Linux GPU emulator. With them, the Windows programs' own use of CUDA can be tried.
set -euo pipefail

emulator=$(realpath "$1")
cd "$2"

# The arguments of these functions are all integers or pointers, and at most 20. So one forwarder, from Windows' calling
# convention to Linux's, fits them all.
parameters=$(seq --format 'long a%g' --separator , 20)
arguments=${parameters//long /}

# bridge LIBRARY DLL
bridge() {
    local name
    for name in $(nm --dynamic --defined-only --format just-symbols "$emulator/$1" | grep '^cu'); do
        echo "@ stdcall $name() to_$name" >&3
        echo "long $name($parameters); __attribute__((ms_abi)) long to_$name($parameters) { return $name($arguments); }"
    done >"$2.c" 3>"$2.spec"
    winegcc -m64 -shared -o "$2.dll" "$2.spec" "$2.c" -L"$emulator" -l:"$1" -Wl,-rpath,"$emulator"
    mv "$2.dll.so" "$2.dll"
}

bridge libcuda.so.1 nvcuda
bridge libcublas.so.12 cublas64_12
