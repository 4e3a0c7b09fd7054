#!/usr/bin/env bash
# bundle.sh FOLDER QT_PLUGINS: makes an installed KVScope run from anywhere. It copies in Qt's plugins, the libraries
# that it needs, and their licences.
set -euo pipefail
shopt -s inherit_errexit

recipe=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")

fail() {
    echo "bundle.sh: $*" >&2
    exit 2
}

(($# == 2)) || fail "Usage: bundle.sh FOLDER QT_PLUGINS"
cd "$1"
qt_plugins=$2
notices=share/doc/kvscope/third-party

# None for Wayland, whose desktops also speak X11. Qt draws a title bar there only if it can load the machine's own
# graphics driver, which may need newer libraries than these.
plugins=(
    platforms/libq{offscreen,xcb}.so
    platforminputcontexts/lib{compose,ibus}platforminputcontextplugin.so
)

# Prints the Debian package that has a file. It may know the file by its path under /usr, or without that.
package_of() {
    local file found
    file=$(realpath "$1")
    found=$(dpkg-query --search "$file" 2>/dev/null || dpkg-query --search "${file#/usr}" 2>/dev/null) ||
        fail "$1 is from no Debian package, so its licence is unknown."
    echo "${found%%: *}"
}

originals=("${plugins[@]/#/$qt_plugins/}")
listing=$(LD_LIBRARY_PATH='' "$recipe/../needed_libraries.sh" bin/* "${originals[@]}")
mapfile -t libraries <<<"$listing"
mkdir -p lib
install --mode 644 "${libraries[@]}" lib
for plugin in "${plugins[@]}"; do
    install -D --mode 644 "$qt_plugins/$plugin" "plugins/$plugin"
done

# shellcheck disable=SC2016 # the loader expands $ORIGIN
{
    patchelf --set-rpath '$ORIGIN/../lib' bin/*
    patchelf --set-rpath '$ORIGIN' lib/*
    patchelf --set-rpath '$ORIGIN/../../lib' plugins/*/*
}
printf '[Paths]\nPrefix = ..\nPlugins = plugins\n' >bin/qt.conf

packages=$(for file in "${libraries[@]}" "${originals[@]}"; do package_of "$file"; done | sort --unique)
for package in $packages; do
    install --mode 644 "/usr/share/doc/${package%:*}/copyright" "$notices/${package%:*}.txt"
    dpkg-query --show --showformat '${Package}: source package ${source:Package} ${source:Version}\n' "$package"
done >"$notices/sources.txt"
cp --recursive --dereference /usr/share/common-licenses "$notices" # the notices refer to them
