#!/usr/bin/env bash
# Tries a Linux package, or the README's commands, in a fresh Debian 12 root. It needs root and the network.
set -euo pipefail
shopt -s inherit_errexit

root=$(readlink -f "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../..")
# shellcheck source=packaging/trial.sh
source "$root/packaging/trial.sh"

[[ $* =~ ^(deb|tarball|source)$ ]] || fail "Usage: try.sh deb|tarball|source. The last builds the last commit."
((EUID == 0)) || fail "debootstrap and chroot need root. Run this with sudo."
install_packages trial linux-trial

conversations=home/user/.local/share/kvscope/conversations

# as USER COMMAND...: in the root. Of this machine's environment it gets the display and the network's settings.
as() {
    local name variables=()
    for name in $(compgen -e); do
        case $name in
        DISPLAY | *_proxy | *_PROXY | HF_ENDPOINT | HF_HUB_*_TIMEOUT | PIP_CERT | PIP_INDEX_URL) variables+=("$name=${!name}") ;;
        esac
    done
    # shellcheck disable=SC2016 # the inner shell expands them
    unshare --mount --pid --kill-child sh -ec '
        mount --bind "$0" "$0"
        mount -t proc proc "$0/proc"
        mount --rbind /dev "$0/dev"
        mount --rbind /sys "$0/sys"
        chroot "$0" "$@"
        exit' "$system" env -i PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive "${variables[@]}" \
        runuser -u "$1" -- env --chdir /home/user "${@:2}" 3>&-
}

clean_up() {
    [[ -z ${window_pid:-} ]] || pkill --signal KILL --parent "$window_pid"
}

add_packages() {
    as root apt-get install --yes --no-install-recommends "$@"
}

make_root() {
    step "Making a fresh Debian 12 root"
    system=$work/root
    debootstrap --variant=minbase bookworm "$system" "$(debian_mirror)"
    cp /etc/hosts "$system/etc"
    # The authorities that this machine has added, such as a proxy's, count once ca-certificates is installed there.
    [[ ! -d /usr/local/share/ca-certificates ]] || cp -R --dereference --parents /usr/local/share/ca-certificates "$system"
    chroot "$system" useradd --create-home user
    as root apt-get update
    expect "no compiler" not as root sh -c 'command -v cc || command -v c++'
}

# try_programs FOLDER: with those in the root's FOLDER/bin, as a user who is not root.
try_programs() {
    step "Chatting with the starter model from the command line"
    check_chat as user "$1/bin/kvscope-cli"

    step "Running the reference models"
    cp -R "$root/tests/fixtures/models" "$system/tmp/models"
    check_fixtures /tmp/models as user "$1/bin/kvscope-cli"

    step "Chatting in the window"
    open_window as user "$1/bin/kvscope" -m $starter_model --prompt "$question"
    wait_for_answer "$system/$conversations"
    take_screenshot window
    close_window
}

# Every file outside the folders that change by themselves.
system_files() {
    find "$system"/{etc,opt,usr} | sort
}

try_deb() {
    local package
    package=$(package_file 'kvscope_*.deb')
    step "Checking ${package##*/} with lintian, appstreamcli and desktop-file-validate"
    lintian --allow-root --fail-on error "$package"
    dpkg-deb --extract "$package" "$work/files"
    desktop-file-validate "$work"/files/usr/share/applications/*.desktop
    appstreamcli validate --no-net "$work"/files/usr/share/metainfo/*.xml

    make_root
    step "Installing it"
    cp "$package" "$system/tmp/kvscope.deb"
    add_packages /tmp/kvscope.deb
    expect "still no compiler" not as root sh -c 'command -v cc || command -v c++'
    try_programs /usr
    check_contents "$work/files" as user kvscope-cli

    step "Opening a capture by its type"
    add_packages libglib2.0-bin desktop-file-utils shared-mime-info
    cp "$root/resources/tour/tour.kvcap" "$system/tmp/a capture.kvcap"
    expect "the type of a capture" grep -q application/x-kvscope-capture \
        <<<"$(as user gio info --attributes standard::content-type "/tmp/a capture.kvcap")"
    open_window as user sh -c 'gio open "/tmp/a capture.kvcap" | cat' # the pipe lasts as long as the window
    sleep 3
    take_screenshot capture
    close_window

    step "Removing it"
    as root apt-get purge --yes kvscope
    expect "nothing of it left" not grep -i kvscope <(system_files)
    expect "the user's conversation kept" test -n "$(ls "$system/$conversations")"
}

try_tarball() {
    local package folder=/home/user/Мои\ программы/kvscope
    package=$(package_file 'kvscope-*.tar.xz')
    expect "one top folder" test "$(tar --list --file "$package" | cut -d / -f 1 | sort --unique | wc -l)" = 1

    make_root
    step "Unpacking ${package##*/} as a user, with no Qt installed"
    add_packages ca-certificates fontconfig-config libx11-data xkb-data xz-utils # as on any desktop
    expect "no Qt" not grep -i libqt <(system_files)
    system_files >"$work/before"
    as user mkdir -p "$folder"
    as user tar --extract --xz --directory "$folder" --strip-components 1 <"$package"
    try_programs "$folder"
    check_contents "$system$folder" as user "$folder/bin/kvscope-cli"

    step "Downloading with the authorities where Fedora keeps them"
    install -D "$system/etc/ssl/certs/ca-certificates.crt" "$system/etc/pki/tls/certs/ca-bundle.crt"
    mv "$system/etc/ssl/certs" "$work/certs"
    as user env HF_HOME=/tmp/hub "$folder/bin/kvscope-cli" tokenize -m $starter_model <<<"Hello"
    mv "$work/certs" "$system/etc/ssl/certs"
    rm -r "$system/etc/pki"

    if [[ -f $root/build/emulator/libcuda.so.1 ]]; then
        step "Running the reference models on the emulated GPU, with driver 535"
        device=cuda check_fixtures "$root/tests/fixtures/models" env XDG_STATE_HOME="$work/state" \
            LD_LIBRARY_PATH="$root/build/emulator" KVSCOPE_EMU_DRIVER_VERSION=12020 "$system$folder/bin/kvscope-cli"
    else
        step "Skipping CUDA, since there is no emulator. ./dev build --cuda makes it"
    fi

    step "Running on an emulated processor of 2003, with nothing beyond SSE2"
    check_fixtures "$root/tests/fixtures/models" env XDG_STATE_HOME="$work/state" \
        qemu-x86_64 -cpu Opteron_G1 "$system$folder/bin/kvscope-cli"

    step "Removing it"
    as user rm -r "$folder"
    expect "the system as it was" diff "$work/before" <(system_files)
    expect "the user's conversation kept" test -n "$(ls "$system/$conversations")"
}

try_source() {
    make_root
    step "Cloning the last commit, as a user who may use sudo"
    add_packages git sudo
    echo 'user ALL=(ALL) NOPASSWD: ALL' >"$system/etc/sudoers.d/user"
    git -c safe.directory="$root" -C "$root" bundle create "$system/tmp/kvscope.bundle" HEAD
    as user git clone --bare /tmp/kvscope.bundle /tmp/kvscope.git
    as user git clone file:///tmp/kvscope.git

    step "./dev run"
    patience=3600 open_window as user env --chdir kvscope ./dev run --prompt "$question"
    wait_for_answer "$system/$conversations"
    take_screenshot window
    close_window

    step "./dev test"
    as user env --chdir kvscope --unset DISPLAY ./dev test
}

begin_trial "$1"
start_display
"try_$1"
pass_trial
