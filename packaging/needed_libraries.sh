#!/usr/bin/env bash
# needed_libraries.sh FILE...: prints the path of each library that must travel with these programs or plugins. That is
# all they need, directly or not, but glibc, which must stay the machine's own to match its loader and its NVIDIA driver.
set -euo pipefail

listing=$(ldd "$@")
while read -r name arrow path _; do
    case $name in
    */ld-* | ld-linux* | lib[cm].so.* | libdl.so.* | libpthread.so.* | libresolv.so.* | librt.so.*) ;;
    *)
        [[ $arrow == "=>" ]] || continue
        if [[ ! -f $path ]]; then
            echo "needed_libraries.sh: $name is not installed, and is needed by $*." >&2
            exit 2
        fi
        echo "$path"
        ;;
    esac
done <<<"$listing" | sort --unique
