# shellcheck shell=bash
# What the scripts that try the packages share: steps, a display, and the checks of an installed KVScope.

# shellcheck source=scripts/setup.sh
source "${root:?}/scripts/setup.sh"

starter_model=HuggingFaceTB/SmolLM2-135M-Instruct
question="What is the capital of France?"

# begin_trial NAME: sets `work`, a folder that goes at the end, and `report`, which keeps the log and the screenshots.
begin_trial() {
    report=$root/dist/trial-$1
    mkdir -p "$report"
    work=$(mktemp --directory)
    exec 3>&2 >"$report/log.txt" 2>&1
    passed=false
    trap end_trial EXIT
}

# A trial has passed only if it gets here: one that is killed has no failed command to show for it.
pass_trial() {
    passed=true
}

end_trial() {
    set +e
    if ! $passed; then
        [[ -z ${display_pid:-} ]] || take_screenshot failure
        echo "FAILED. The end of $report/log.txt:" >&3
        tail -n 15 "$report/log.txt" >&3
    fi
    clean_up
    [[ -z ${display_pid:-} ]] || kill "$display_pid"
    rm -rf --one-file-system "$work"
    $passed || exit 1
    echo "Passed. The log and the screenshots are in $report." >&3
}

step() {
    echo "== $*"
    printf '%4d s  %s\n' $SECONDS "$*" >&3
}

# expect WHAT COMMAND...
expect() {
    "${@:2}" || fail "Expected $1."
}

not() {
    ! "$@"
}

# eventually WHAT COMMAND...: within `patience` seconds.
eventually() {
    local end=$((SECONDS + ${patience:-300}))
    until "${@:2}"; do
        ((SECONDS < end)) || fail "Gave up waiting for $1."
        sleep 0.5
    done
}

# package_file PATTERN: the newest such file in dist/, checked against its sum.
package_file() {
    local file
    file=$(find "$root/dist" -maxdepth 1 -name "$1" -printf '%T@ %f\n' | sort --numeric-sort | tail -n 1 | cut -d ' ' -f 2)
    [[ -n $file ]] || fail "dist/ has no $1. Run ./dev package first."
    (cd "$root/dist" && grep -F "  $file" SHA256SUMS | sha256sum --check >&2) || fail "$file does not have its sum."
    echo "$root/dist/$file"
}

start_display() {
    Xvfb -displayfd 4 -screen 0 1600x1000x24 -nolisten tcp -noreset 4>"$work/display" &
    display_pid=$!
    eventually "Xvfb to start" test -s "$work/display"
    DISPLAY=:$(<"$work/display")
    export DISPLAY
}

take_screenshot() {
    xwd -root -silent | xwdtopnm -quiet | pnmtopng >"$report/$1.png"
}

find_window() {
    xdotool search --onlyvisible --name 'KVScope$'
}

# open_window COMMAND...
open_window() {
    "$@" &
    window_pid=$!
    eventually "the window" window_is_open
}

window_is_open() {
    kill -0 "$window_pid" || fail "The program ended without a window."
    find_window
}

# wait_for_answer CONVERSATIONS_FOLDER
wait_for_answer() {
    eventually "an answer in the window" grep -rqsE '"role":"assistant","content":"[^"].*"finish":"(eos|length)"' "$1"
}

# With Ctrl+Q, which shows that the keyboard works.
close_window() {
    xdotool windowfocus --sync "$(find_window | head -n 1)" sleep 1 key ctrl+q
    patience=60 eventually "the window to close" not find_window
    expect "the window to end with exit code 0" wait "$window_pid"
}

# check_chat CLI...
check_chat() {
    local answer
    answer=$("$@" chat -m $starter_model --temp 0 <<<"$question")
    echo "$answer"
    expect "Paris in the answer" grep -q Paris <<<"$answer"
}

# check_fixtures FOLDER CLI...: FOLDER is a copy of tests/fixtures/models, as the program names it. They run on
# the CPU, unless `device` is cuda.
check_fixtures() {
    local fixtures=$root/tests/fixtures/models reference name model tolerance count=0
    for reference in "$fixtures"/{*,*/*}/reference_logits.npy; do
        name=$(dirname "${reference#"$fixtures/"}")
        [[ -f $fixtures/$name.gguf ]] && model=$name.gguf || model=$name
        [[ ${device:-cpu} == cpu ]] && tolerance=0.01 || tolerance=0.05
        [[ ! $name =~ -q[0-9]|[nf][fp]4 ]] || tolerance=0.08
        expect "$name within $tolerance of Transformers" "${@:2}" compare -m "$1/$model" --device "${device:-cpu}" \
            --tokens "$(<"$fixtures/$name/reference_tokens.txt")" --logits "$1/$name/reference_logits.npy" \
            --tolerance $tolerance
        ((++count))
    done
    step "  $count reference models match"
}

# check_contents FOLDER CLI...: what every package must hold, and must not.
check_contents() {
    local machine
    machine=$("${@:2}" env)
    echo "$machine"
    expect "the CUDA back end" not grep -q CPU-only <<<"$machine"
    expect "no emulator" not grep -rqF "Emulated GPU" "$1" --exclude='*.md'
    expect "none of NVIDIA's libraries" test -z "$(find "$1" -iname '*cublas*' -o -iname 'libcuda*' -o -iname 'nvcuda*')"
    expect "third-party notices" test -n "$(find "$1" -path '*/third-party/xgrammar/LICENSE')"
    expect "an answer that fits a pattern" test "$("${@:2}" generate -m $starter_model --prompt "$question" \
        --regex 'Lyon|Nice' --temp 0 | tr -d '\n' | sed -E 's/^(Lyon|Nice)$/fits/')" = fits
}
