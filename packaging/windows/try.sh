#!/usr/bin/env bash
# Tries the Windows packages under Wine, in a fresh prefix. It needs the network.
set -euo pipefail
shopt -s inherit_errexit

root=$(readlink -f "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../..")
# shellcheck source=packaging/trial.sh
source "$root/packaging/trial.sh"

(($# == 0)) || fail "Usage: try.sh"
install_packages trial wine-trial

uninstall_key='HKCU\Software\Microsoft\Windows\CurrentVersion\Uninstall\KVScope'

clean_up() {
    [[ ${WINEPREFIX:-} != "$work"/* ]] || wineserver --kill
}

exits_with() {
    local status=0
    "${@:2}" || status=$?
    ((status == $1))
}

make_prefix() {
    step "Making a fresh Wine prefix"
    # Wine hands the environment on to its programs, which must find their folders and authorities as on Windows.
    unset "${!XDG_@}" HF_HOME HF_HUB_CACHE SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
    export WINEPREFIX=$work/wine WINEDEBUG=-all LC_ALL=C.UTF-8 WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
    mkdir "$WINEPREFIX"
    wineserver --persistent 3>&-
    wine wineboot --init 3>&-
    wine winecfg -v win10
    profile=$WINEPREFIX/drive_c/users/$(id -un)
    installed=$profile/AppData/Local/Programs/KVScope
    conversations=$profile/AppData/Local/kvscope/conversations
    shortcut="$profile/AppData/Roaming/Microsoft/Windows/Start Menu/Programs/KVScope.lnk"
    cli=(wine "$installed/kvscope-cli.exe")
}

try_platform_tests() {
    step "Running the tests of files, locks and streams"
    rm -f "$report/tests.txt"
    # With no console, Qt Test would send its report to a debugger.
    WINEPATH="$installed;$cache/windows/installed/bin" \
        wine "$root/build-package-windows/bin/platform_test.exe" -o "$report/tests.txt,txt"
    expect "the tests to have run" grep -E '^Totals: [1-9][0-9]* passed, 0 failed' "$report/tests.txt"
}

try_command_line() {
    local folder="Мои модели 日本" prompt="Привет, как дела? こんにちは 🙂"
    step "Running the reference models from a folder named $folder"
    cp -R "$root/tests/fixtures/models" "$profile/$folder"
    check_fixtures "$(wine winepath --windows "$profile/$folder")" "${cli[@]}"

    step "Downloading the starter model, and chatting from the command line"
    check_chat "${cli[@]}"
    check_contents "$installed" "${cli[@]}"

    step "Giving a prompt that is not ASCII as an argument, in a file and through a pipe"
    local generate=("${cli[@]}" generate -m "$starter_model" --temp 0 -n 16 --json) answer
    printf '[{"role": "user", "content": "%s"}]' "$prompt" >"$profile/$folder/вопрос.json"
    answer=$("${generate[@]}" --prompt "$prompt")
    echo "$answer"
    expect "the same answer from a file" test "$answer" = "$("${generate[@]}" --messages "$profile/$folder/вопрос.json")"
    expect "the same answer from a pipe" test "$answer" = "$(echo "{\"prompt\": \"$prompt\"}" | "${generate[@]}" --batch -)"
    local tokenize=("${cli[@]}" tokenize -m "$starter_model") text=$prompt$'\r\n\x1a\n.'
    expect "bytes to pass unchanged" test "$text" = "$(printf %s "$text" | "${tokenize[@]}" | "${tokenize[@]}" --decode)"
}

try_lost_weights() {
    step "Cutting a model's file while it answers, as an unplugged disk would"
    cp -R "$root/tests/fixtures/models/llama" "$work/model"
    timeout 60 "${cli[@]}" generate -m "$work/model" --prompt the --ignore-eos --on-full shift -n 2000000000 \
        >"$work/answer" 2>"$work/notes" </dev/null &
    eventually "the answer to begin" test -s "$work/answer"
    truncate --size 5000 "$work"/model/*.safetensors
    expect "exit code 2" exits_with 2 wait $!
    expect "the cause to be named" grep "was cut from" "$work/notes"
}

try_cuda() {
    local emulator=$root/build/emulator
    if [[ ! -f $emulator/libcuda.so.1 ]]; then
        step "Skipping CUDA, since there is no emulator. ./dev build --cuda makes it"
        return
    fi
    step "Running the self-test on the emulated GPU, with driver 535 and with cuBLAS 12 in a toolkit's folder"
    mkdir -p "$work/driver" "$profile/CUDA 12/bin"
    "$root/packaging/windows/bridge_emulator.sh" "$emulator" "$work/driver"
    mv "$work/driver/cublas64_12.dll" "$profile/CUDA 12/bin"
    expect "the self-test to pass" env WINEPATH="$work/driver" CUDA_PATH="$(wine winepath --windows "$profile/CUDA 12")" \
        KVSCOPE_EMU_DRIVER_VERSION=12020 "${cli[@]}" selftest --device cuda >"$work/selftest.txt"
    cat "$work/selftest.txt"
    expect "cuBLAS to be found" grep -q 'Emulated GPU.*CUDA 12.2, cuBLAS' "$work/selftest.txt"
}

try_window() {
    step "Chatting in the window"
    open_window wine "$installed/kvscope.exe" -m $starter_model --prompt "$question Réponds en français."
    wait_for_answer "$conversations"
    take_screenshot window
    expect "the question as it was given" grep -rqF "Réponds en français." "$conversations"

    step "Installing while it runs, which must be refused"
    expect "exit code 2" exits_with 2 wine "$installer" /S
    close_window

    step "Opening a capture by its type"
    cp "$root/resources/tour/tour.kvcap" "$profile/моя запись.kvcap"
    for key in .kvcap KVScope.Capture; do # Wine knows only the types of all users
        wine reg copy "HKCU\\Software\\Classes\\$key" "HKLM\\Software\\Classes\\$key" /s /f
    done
    open_window wine start /wait /unix "$profile/моя запись.kvcap"
    sleep 3
    take_screenshot capture
    close_window
}

try_upgrade() {
    step "Installing again over it"
    cp "$installed/Qt6Core.dll" "$work"
    echo damaged >"$installed/Qt6Core.dll"
    echo "the user's own" >"$installed/notes.txt"
    wine "$installer" /S
    expect "the damaged file replaced" cmp "$work/Qt6Core.dll" "$installed/Qt6Core.dll"
    expect "the Start menu's entry kept" test -f "$shortcut"
}

try_uninstall() {
    step "Uninstalling"
    wine "$installed/uninstall.exe" /S # it goes on in a copy of itself
    patience=60 eventually "its entry to go" not wine reg query "$uninstall_key"
    expect "only the user's own file left" test "$(ls "$installed")" = notes.txt
    expect "no entry in the Start menu" test ! -e "$shortcut"
    expect "no file type" not wine reg query 'HKCU\Software\Classes\.kvcap'
    expect "the conversation kept" test -n "$(ls "$conversations")"
    expect "the settings kept" test -f "$profile/AppData/Roaming/kvscope/kvscope.ini"
}

try_zip() {
    step "Running the zip's programs from a folder named Программы"
    unzip -q "$zip" -d "$profile/Программы"
    check_chat wine "$profile"/Программы/*/kvscope-cli.exe
    open_window wine "$profile"/Программы/*/kvscope.exe
    sleep 5
    take_screenshot portable
    close_window
}

begin_trial windows
installer=$(package_file 'kvscope-*-setup.exe')
zip=$(package_file 'kvscope-*.zip')
start_display
make_prefix

step "Installing ${installer##*/} silently"
wine "$installer" /S
expect "an entry in the Start menu" test -f "$shortcut"
expect "an entry among the installed programs" wine reg query "$uninstall_key"

try_platform_tests
try_command_line
try_lost_weights
try_cuda
try_window
try_upgrade
try_uninstall
try_zip
pass_trial
