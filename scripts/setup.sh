# shellcheck shell=bash
# The part of ./dev that installs what is missing: Debian packages, Python tools, PyTorch, XGrammar and nvcc.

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

# unpack_conda_packages NAME: makes $cache/NAME a folder with the packages of NAME.txt.
unpack_conda_packages() {
    install_packages pip
    install_python_packages conda || return
    rm -rf "${cache:?}/$1"
    "$cache/conda/bin/python" "$root/scripts/unpack_conda.py" "$dependencies/$1.txt" "$cache/$1"
}

# Makes $cache/pytorch a Python with PyTorch and the current Transformers, unless the copy there is current. Each older
# release gets a folder inside it, for PYTHONPATH.
provide_pytorch() {
    local folder=$cache/pytorch version=3.11 stamp list
    stamp=$(cat "$dependencies"/{pytorch,transformers*}.txt | sha256sum)
    if grep -qsxF "$stamp" "$folder/installed.txt"; then
        return
    fi
    say "Installing PyTorch and Transformers into $folder"
    unpack_conda_packages pytorch || return
    local install=("$cache/conda/bin/python" -m pip install --disable-pip-version-check --quiet --no-compile --no-deps
        --only-binary :all: --python-version "$version")
    "${install[@]}" --requirement "$dependencies/transformers.txt" --target "$folder/lib/python$version/site-packages" ||
        return
    for list in "$dependencies"/transformers-*.txt; do
        "${install[@]}" --requirement "$list" --target "$folder/$(basename "$list" .txt)" || return
    done
    echo "$stamp" >"$folder/installed.txt"
}

has_downloaded_nvcc() {
    cmp -s "$dependencies/cuda.txt" "$cache/cuda/installed.txt"
}

# Makes $cache/cuda the toolkit that the packages are built with, unless the copy there is current.
download_nvcc() {
    if has_downloaded_nvcc; then
        return
    fi
    say "Downloading nvcc 12.8 into $cache/cuda"
    # CUDA 12 declares sinpi and cospi otherwise than glibc 2.41 does under _GNU_SOURCE, which g++ defines.
    unpack_conda_packages cuda &&
        echo "INCLUDES += -U_GNU_SOURCE -D_DEFAULT_SOURCE \$(_SPACE_)" >>"$cache/cuda/bin/nvcc.profile" &&
        cp "$dependencies/cuda.txt" "$cache/cuda/installed.txt"
}

# Prints the path of nvcc 12.8, the one that the packages are built with.
release_nvcc() {
    if [[ -n ${KVSCOPE_NVCC:-} && $("$KVSCOPE_NVCC" --version) == *"release 12.8,"* ]]; then
        echo "$KVSCOPE_NVCC"
        return
    fi
    download_nvcc >&2 || fail "Could not get nvcc 12.8. Install CUDA Toolkit 12.8, and name its nvcc in KVSCOPE_NVCC."
    echo "$cache/cuda/bin/nvcc"
}

# try_nvcc PATH: sets `nvcc` if this one works here and suits this machine's driver, and otherwise says why not.
try_nvcc() {
    local objection
    if objection=$(cmake -DNVCC="$1" -P "$root/cmake/CudaCheck.cmake" 2>&1); then
        nvcc=$(readlink -f "$1")
    else
        say "$(tail -n +2 <<<"$objection" | tr -s '\n ' ' ' | sed 's/^ //; s/ $//')."
        return 1
    fi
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

# provide_nvcc REQUIRED: sets `nvcc` to the one to build with, or to nothing. It downloads one if this machine has none
# that will do, and one is required (true) or there is a GPU for it.
provide_nvcc() {
    local required=$1 downloaded=$cache/cuda/bin/nvcc candidate tried=
    # shellcheck disable=SC2034 # the caller reads it
    nvcc=
    if [[ -n ${KVSCOPE_NVCC:-} ]]; then
        try_nvcc "$(command -v "$KVSCOPE_NVCC" || echo "$KVSCOPE_NVCC")" || fail "Correct KVSCOPE_NVCC, or unset it."
        return
    fi
    # The downloaded one comes first, so that a build folder does not change its compiler after ./dev gpu-kit.
    for candidate in "$(has_downloaded_nvcc && echo "$downloaded")" "$(command -v nvcc)" \
        "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc"; do
        if [[ -x $candidate && ! $candidate -ef $tried ]] && try_nvcc "$candidate"; then
            return
        fi
        tried=$candidate
    done
    if ! { $required || has_nvidia_gpu; } || { ! has_downloaded_nvcc && download_nvcc && try_nvcc "$downloaded"; }; then
        return 0
    fi
    if $required; then
        fail "Could not get an nvcc that works. Install CUDA Toolkit 12 or 13, and put its nvcc on PATH or in KVSCOPE_NVCC."
    fi
    say "Could not get an nvcc that works, so this build runs on the CPU only."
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
    if ! build_xgrammar "$work" "${@:2}"; then
        rm -rf "$work"
        fail "Could not get XGrammar, which KVScope needs. The reason is above."
    fi
    echo "$stamp" >"$work/installed/installed.txt"
    rm -rf "$folder"
    mv --no-target-directory "$work/installed" "$folder"
    rm -rf "$work"
}
