# Runs the checks one after another, each within its share of the budget.
#
# A check is a function that runs in a process group of its own, with its output going to a log. It passes if it returns
# 0, and the last line that it printed is its remark in the summary.
# shellcheck shell=bash disable=SC2154 # run.sh and report.sh set the shared variables

skipped_status=77
check_group=

milliseconds() {
    date +%s%3N
}

# These two end a check, with a reason.
skip() {
    echo "$*"
    exit $skipped_status
}

fail() {
    echo "$*"
    exit 1
}

# remember NAME VALUE: sets an environment variable for this check and all later ones.
remember() {
    export "$1=$2"
    printf 'export %s=%q\n' "$1" "$2" >>"$work/facts.sh"
}

# watch_over LIMIT: kills the check's processes after LIMIT milliseconds, or as soon as run.sh itself has been killed.
# SIGKILL ends the check's shell even if a program of its is stuck in the driver, so nothing waits for such a one.
watch_over() {
    read -r -t "$(printf %.3f "$1e-3")" -u "$lifeline"
    if (($? > 128)); then
        : >"$work/stopped"
    else
        rm -rf "$work"
    fi
    kill -KILL 0
}

# perform NAME LIMIT: the body of a check's process.
perform() {
    local words
    exec {lifeline_holder}>&-
    watch_over "$2" >/dev/null 2>&1 &
    disown
    export XDG_STATE_HOME=$logs/state/${1/\//-} # KVScope's log, and the captures of faults
    # shellcheck source=/dev/null
    source "$work/facts.sh"
    [[ -z $kernels || $1 == setup/* || -n ${kit_rebuilt:-} ]] || skip "the kernels in $kernels were not compiled"
    read -ra words <<<"${command_of[$1]}"
    "${words[@]}"
}

kill_check() {
    [[ -z $check_group ]] || kill -KILL -- "-$check_group" 2>/dev/null
    check_group=
}

# run_check NAME LIMIT
run_check() {
    local name=$1 limit=$2 log=$logs/${1/\//-}.txt started status=0 remark
    started=$(milliseconds)
    rm -rf "$work/stopped" "$work/scratch"
    mkdir "$work/scratch"
    set -m
    (set +m && perform "$name" "$limit") >"$log" 2>&1 </dev/null &
    check_group=$!
    set +m
    wait $check_group 2>/dev/null || status=$?
    kill_check
    shorten_log "$log"
    remark=$(tail -n 1 "$log" | cut -c 1-240)
    local took=$(($(milliseconds) - started))
    if ((status == 0)); then
        conclude "$name" ok $took "$remark"
    elif ((status == skipped_status)); then
        conclude "$name" skipped $took "$remark"
    elif [[ -f $work/stopped ]] && ((limit == seconds * 1000)); then
        conclude "$name" FAILED $took "stopped after $seconds s"
    elif [[ -f $work/stopped ]]; then
        conclude "$name" FAILED $took "stopped at the end of its share of the budget; --steps $name gives it all"
    else
        conclude "$name" FAILED $took "exit $status: $remark"
    fi
}

# interrupted EXIT_CODE
interrupted() {
    trap '' INT TERM HUP
    disown -a # or bash would report the check's death
    kill_check
    write_report
    echo "Stopped. The report so far is in $report." >&2
    exit "$1"
}

run_checks() {
    local index name step='' step_end now limit
    local run_end=$((run_start + budget * 990 - 1000)) # the rest is kept for the last report
    : >"$work/facts.sh"
    # Only run.sh holds this pipe open for writing, so its reader comes to the end when run.sh dies.
    mkfifo "$work/lifeline" || refuse "Cannot make a pipe in $work. Set TMPDIR to a local folder."
    # shellcheck disable=SC2094 # both ends are wanted
    exec {lifeline_holder}<>"$work/lifeline" {lifeline}<"$work/lifeline"
    trap 'interrupted 129' HUP
    trap 'interrupted 130' INT
    trap 'interrupted 143' TERM
    for index in "${!checks[@]}"; do
        name=${checks[index]}
        if (($(milliseconds) >= run_end)); then
            conclude "$name" FAILED 0 "the budget was spent before it could start"
            continue
        fi
        announce "$name"
        now=$(milliseconds)
        if [[ ${name%%/*} != "$step" ]]; then
            step=${name%%/*}
            step_end=$((now + $(step_share "$index" $((run_end - now)))))
        fi
        limit=$(check_share "$index" $((step_end - now)))
        run_check "$name" $((limit < 1 ? 1 : limit < seconds * 1000 ? limit : seconds * 1000))
    done
}
