# shellcheck shell=bash
# The part of ./dev that installs what is missing: Debian packages, Python tools, XGrammar and NVIDIA's compiler.

dependencies=${root:?}/packaging/dependencies
cache=${XDG_CACHE_HOME:-${HOME:-$root}/.cache}/kvscope

say() {
    echo "dev: $*" >&2
}

fail() {
    say "$@"
    exit 2
}

is_debian_or_ubuntu() {
    grep -qsE '^ID(_LIKE)?=.*(debian|ubuntu)' /etc/os-release
}

# Prints the address of the Debian mirror that this machine's apt uses.
debian_mirror() {
    local mirror=${KVSCOPE_DEBIAN_MIRROR:-}
    # shellcheck disable=SC2016 # apt expands it
    [[ -n $mirror ]] || mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    [[ -n $mirror ]] || fail "apt knows no Debian mirror. Run apt-get update, or name one in KVSCOPE_DEBIAN_MIRROR."
    echo "${mirror%/}"
}

# install_packages GROUP...: the groups are those of debian.txt.
install_packages() {
    local group package missing=() installed=
    if is_debian_or_ubuntu; then
        installed=$(dpkg-query --show --showformat='${db:Status-Status}:${Package} ')
    fi
    while read -r group package; do
        if [[ -n $package && " $* " == *" $group "* && " $installed" != *" installed:$package "* ]]; then
            missing+=("$package")
        fi
    done <"$dependencies/debian.txt"
    if ((${#missing[@]} == 0)); then
        return
    fi
    if ! is_debian_or_ubuntu; then
        say "This is not Debian or Ubuntu, so nothing is installed. You need your system's equivalents of:"
        say "${missing[*]}"
        return
    fi

    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
    if ((EUID != 0)); then
        command -v sudo >/dev/null ||
            fail "Packages are missing and there is no sudo. Run as root: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    say "Installing ${missing[*]}"
    # One broken third-party source fails the update, yet need not stop the installation.
    "${apt[@]}" update || say "apt-get update failed; trying the package lists as they are."
    "${apt[@]}" install --yes --no-install-recommends --no-remove "${missing[@]}" ||
        fail "apt-get could not install ${missing[*]}. Its reason is above."
}

# install_python_packages NAME: makes $cache/NAME a virtual environment with the packages of NAME.txt.
install_python_packages() {
    local list=$dependencies/$1.txt folder=$cache/$1
    if cmp -s "$list" "$folder/installed.txt" && [[ -x $folder/bin/python ]]; then
        return
    fi
    say "Installing the packages of ${list#"$root/"} into $folder"
    python3 -m venv --clear "$folder" &&
        "$folder/bin/python" -m pip install --disable-pip-version-check --no-compile --requirement "$list" &&
        cp "$list" "$folder/installed.txt"
}

# find_downloaded_cuda FILE: prints the path of a file of the toolkit in the cache, if that is whole and current.
find_downloaded_cuda() {
    local matches=("$cache"/cuda/lib/python3*/site-packages/nvidia/cu13/"$1")
    cmp -s "$dependencies/cuda.txt" "$cache/cuda/installed.txt" && [[ -e ${matches[0]} ]] && echo "${matches[0]}"
}

# Whether the path is an nvcc 13 whose toolkit has cuBLAS, which minimal installations leave out.
is_nvcc_13() {
    [[ -x $1 && $("$1" --version) == *"release 13."* && -f $(dirname "$(readlink -f "$1")")/../include/cublas_v2.h ]]
}

# Prints the path of an nvcc 13, if there is one.
find_nvcc() {
    local candidate
    for candidate in "${KVSCOPE_NVCC:-}" "$(command -v nvcc)" "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc"; do
        if is_nvcc_13 "$candidate"; then
            readlink -f "$candidate"
            return
        fi
    done
    find_downloaded_cuda bin/nvcc
}

has_nvidia_gpu() {
    local device
    for device in /sys/bus/pci/devices/*; do
        if grep -qsx 0x10de "$device/vendor" && grep -qs ^0x03 "$device/class"; then
            return
        fi
    done
    nvidia-smi --list-gpus &>/dev/null # WSL and some containers show no PCI device
}

# provide_nvcc REQUIRED: downloads the toolkit if there is none, and it is required (true) or there is a GPU for it.
provide_nvcc() {
    local required=$1
    if [[ -n ${KVSCOPE_NVCC:-} ]] && ! is_nvcc_13 "$KVSCOPE_NVCC"; then
        fail "KVSCOPE_NVCC is $KVSCOPE_NVCC, which is no nvcc 13 with cuBLAS. Correct it or unset it."
    fi
    if find_nvcc >/dev/null || ! { $required || has_nvidia_gpu; }; then
        return 0
    fi
    install_packages pip
    if install_python_packages cuda && find_nvcc >/dev/null; then
        return
    fi
    if $required; then
        fail "Could not get nvcc 13. Install CUDA Toolkit 13, and put its nvcc on PATH or in KVSCOPE_NVCC."
    fi
    say "Could not get nvcc 13, so this build runs on the CPU only."
}

# build_xgrammar WORK [CMAKE_OPTION...]: downloads the source package and installs the library into WORK/installed.
build_xgrammar() {
    local work=$1 recipe=$root/packaging/xgrammar
    # pip asks a source package's build backend for its metadata. Ours answers instead, so none of its Python runs.
    mkdir -p "$work/backend/scikit_build_core" "$work/source" &&
        cp "$recipe/metadata_backend.py" "$work/backend/scikit_build_core/build.py" &&
        python3 -m venv "$work/python" &&
        PYTHONPATH=$work/backend "$work/python/bin/python" -m pip download --disable-pip-version-check --no-deps \
            --no-build-isolation --require-hashes --requirement "$dependencies/xgrammar.txt" --dest "$work" &&
        tar --extract --file "$work"/xgrammar-*.tar.gz --directory "$work/source" --strip-components 1 &&
        CXXFLAGS='' cmake -S "$recipe" -B "$work/build" -G Ninja -DXGRAMMAR_SOURCE="$work/source" \
            -DCMAKE_INSTALL_PREFIX="$work/installed" "${@:2}" &&
        cmake --build "$work/build" --target install
}

# provide_xgrammar [FOLDER CMAKE_OPTION...]: builds XGrammar into the folder, unless the copy there is current. By default
# that is $cache/xgrammar, where CMake looks for it.
provide_xgrammar() {
    local folder=${1:-$cache/xgrammar} stamp work
    stamp=$(cat "$dependencies/xgrammar.txt" "$root"/packaging/xgrammar/{CMakeLists.txt,hooks.cc} | sha256sum)
    if [[ ${KVSCOPE_CMAKE_ARGS:-} == *KVSCOPE_XGRAMMAR* ]] || grep -qsxF "$stamp" "$folder/installed.txt"; then
        return
    fi
    install_packages pip
    say "Building XGrammar into $folder"
    mkdir -p "$(dirname "$folder")"
    work=$(mktemp --directory "$folder.XXXXXX")
    if build_xgrammar "$work" "${@:2}"; then
        echo "$stamp" >"$work/installed/installed.txt"
        rm -rf "$folder"
        mv --no-target-directory "$work/installed" "$folder"
    else
        say "Could not get XGrammar; the reason is above. Without it, JSON Schemas and regular expressions are refused."
    fi
    rm -rf "$work"
}
