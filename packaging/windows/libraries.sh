#!/usr/bin/env bash
# libraries.sh CACHE: cross-builds the libraries of packaging/dependencies/windows.txt into CACHE/installed.
# Each is built again only when its tarball, its options or the toolchain change. A build that was stopped carries on.
set -euo pipefail

recipe=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
root=$recipe/../..
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

(($# == 1)) || fail "Usage: libraries.sh CACHE"
cache=$(realpath --canonicalize-missing "$1")
prefix=$cache/installed
unset CFLAGS CPPFLAGS CXXFLAGS LDFLAGS # they may be tuned to this machine

# Debian strips wintab and SQLite from Qt's source. The rest is left out to shorten the build.
qt_features_off=(
    tabletevent sql concurrent dbus network opengl printsupport vulkan xml pkg_config freetype gif jpeg
    calendarwidget columnview dial graphicsview lcdnumber mdiarea pdf textodfwriter wizard
)

# Prints the options that a library is configured with, one to a line.
options_of() {
    case $1 in
    qtbase)
        printf '%s\n' -DBUILD_SHARED_LIBS=ON -DQT_HOST_PATH=/usr -DQT_HOST_PATH_CMAKE_DIR=/usr/lib/x86_64-linux-gnu/cmake \
            -DQT_QMAKE_TARGET_MKSPEC=win32-g++ -DINPUT_opengl=no -DFEATURE_system_pcre2=OFF
        printf -- '-DFEATURE_%s=OFF\n' "${qt_features_off[@]}"
        ;;
    cli11) printf '%s\n' -DCLI11_BUILD_{DOCS,EXAMPLES,TESTS}=OFF ;;
    curl)
        printf '%s\n' -DCURL_USE_SCHANNEL=ON -DHTTP_ONLY=ON -DENABLE_UNICODE=ON -DUSE_{LIBIDN2,NGHTTP2}=OFF \
            -DCURL_{BROTLI,USE_LIBPSL,USE_LIBSSH2,USE_PKGCONFIG,ZLIB,ZSTD}=OFF \
            -DBUILD_{CURL_EXE,EXAMPLES,LIBCURL_DOCS,MISC_DOCS}=OFF
        ;;
    fmt) printf '%s\n' -DFMT_{DOC,TEST}=OFF ;;
    highway) printf '%s\n' -DHWY_ENABLE_{CONTRIB,EXAMPLES,TESTS}=OFF ;;
    nettle) printf '%s\n' --enable-fat --disable-{documentation,openssl,public-key,static} ;; # a DLL, for the LGPL
    nlohmann-json) printf '%s\n' -DJSON_BuildTests=OFF ;;
    pcre2) printf '%s\n' -DPCRE2_{SUPPORT_JIT,STATIC_PIC}=ON -DPCRE2_BUILD_{PCRE2GREP,TESTS}=OFF ;;
    sentencepiece) printf '%s\n' -DSPM_ENABLE_{SHARED,TCMALLOC}=OFF ;;
    spdlog) printf '%s\n' -DSPDLOG_FMT_EXTERNAL=ON -DSPDLOG_BUILD_EXAMPLE=OFF ;;
    esac
}

# download POOL_PATH SHA256 FILE
download() {
    local mirror
    if sha256sum --check --status <<<"$2  $3" 2>/dev/null; then
        return
    fi
    mirror=$(debian_mirror)
    /usr/lib/apt/apt-helper -o APT::Sandbox::User="$(id -un)" download-file "$mirror/pool/main/$1" "$3" "SHA256:$2" ||
        fail "Could not get $1 from $mirror; the reason is above."
}

# unpack POOL_PATH SHA256 TAR_OPTION...
unpack() {
    local tarball=$cache/sources/${1##*/}
    download "$1" "$2" "$tarball"
    tar --extract --file "$tarball" "${@:3}"
}

# apply_patches SOURCE: all of Debian's, but the one that turns static libraries off.
apply_patches() {
    local name
    while read -r name; do
        if [[ $name != disable-static-library.patch ]]; then
            patch --directory "$1" --strip 1 --batch --input "debian/patches/$name"
        fi
    done <"$1/debian/patches/series"
}

# build_with_cmake WORK OPTION...
build_with_cmake() {
    cmake -S "$1/source" -B "$1/build" -G Ninja --toolchain "$recipe/toolchain.cmake" -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_{INSTALL_PREFIX,FIND_ROOT_PATH}="$prefix" -DBUILD_{SHARED_LIBS,TESTING}=OFF "${@:2}"
    cmake --build "$1/build" --target install --parallel "$(nproc)"
}

# build_with_autoconf WORK OPTION...
build_with_autoconf() (
    cd "$1/source"
    ./configure --host=x86_64-w64-mingw32 CC=x86_64-w64-mingw32-gcc-posix --prefix="$prefix" --libdir="$prefix/lib" "${@:2}"
    make --jobs "$(nproc)" all-here # in one go, the installation would not wait for the DLL
    make install-here
)

# install_boost_headers SOURCE: Asio and Beast need no compiled library. Each part of Boost has its own include folder.
install_boost_headers() {
    mkdir -p "$prefix/include"
    cp --recursive --target-directory "$prefix/include" "$1"/libs/{*,numeric/*}/include/boost
    rm -rf "$1/libs" # the licence at the top covers every part
}

# keep_notices SOURCE FOLDER: the licences of a library and of the code that it bundles.
keep_notices() (
    rm -rf "$2"
    mkdir -p "$2"
    cd "$1"
    find . -type d \( -name 'test*' -o -name examples -o -name 'doc*' -o -name tools -o -name util \) -prune -o -type f \
        \( -iname '*licen[cs]e*' -o -iname 'copying*' -o -name qt_attribution.json -o -path './LICENSES/*' \) \
        -exec cp --parents --target-directory "$2" {} +
)

# provide NAME POOL_PATH SHA256
provide() {
    local name=$1 work=$cache/work/$1 options patches stamp
    read -ra patches <<<"$(sed -n "s/^+$name //p" "$dependencies/windows.txt")"
    local hashes=$3${patches[1]:-}
    mapfile -t options < <(options_of "$name")
    stamp=$({
        echo "$hashes ${options[*]}"
        x86_64-w64-mingw32-g++-posix --version
        grep -v '^#' "$recipe/toolchain.cmake"
    } | sha256sum)
    if grep -qsxF "$stamp" "$prefix/stamps/$name"; then
        return
    fi
    say "Building $name for Windows"
    if ! grep -qsxF "$hashes" "$work/unpacked"; then
        rm -rf "$work"
        mkdir -p "$work/source"
        unpack "$2" "$3" --directory "$work/source" --strip-components 1
        if ((${#patches[@]} > 0)); then
            unpack "${patches[@]}" --directory "$work/source"
            apply_patches "$work/source"
        fi
        echo "$hashes" >"$work/unpacked"
    fi
    if [[ $name == boost ]]; then
        install_boost_headers "$work/source"
    elif [[ -f $work/source/CMakeLists.txt ]]; then
        build_with_cmake "$work" "${options[@]}"
    else
        build_with_autoconf "$work" "${options[@]}"
    fi
    if [[ $name == highway ]]; then
        # The option that installs this header would also compile the sorting library, which takes minutes.
        install -D --mode 644 {"$work/source","$prefix/include"}/hwy/contrib/math/math-inl.h
    fi
    keep_notices "$work/source" "$prefix/notices/$name"
    echo "$stamp" >"$prefix/stamps/$name"
    rm -rf "$work"
}

mkdir -p "$cache/sources" "$prefix/stamps"
while read -r -u 3 name path hash; do
    if [[ $name == [a-z]* ]]; then
        provide "$name" "$path" "$hash"
    fi
done 3<"$dependencies/windows.txt"
