# The report: one summary, and one archive of every check's output. Each is replaced as a whole, so a run that is killed
# leaves both readable, with the checks that did not finish marked.
# shellcheck shell=bash disable=SC2154 # run.sh and plan.sh set the shared variables

title="KVScope GPU kit"
archive_name=gpu-kit-logs.tar.gz
{ command -v tar && command -v gzip; } >/dev/null || archive_name=gpu-kit-logs.txt
largest_log_bytes=400000

declare -A result_of line_of

open_report() {
    local first_line=KVScope
    [[ ! -e $report/summary.txt ]] || first_line=$(head -n 1 -- "$report/summary.txt" 2>&1)
    [[ $first_line == KVScope* ]] ||
        refuse "$report/summary.txt is not from this kit, and would be lost. Choose another folder with --report."
    { mkdir -p -- "$report" && [[ -w $report ]]; } || refuse "Cannot write to $report. Choose a folder with --report."
    report=$(readlink -f -- "$report")
    work=$(mktemp --directory) || refuse "Cannot make a temporary folder. Set TMPDIR to one that can be written."
    trap 'rm -rf "$work"' EXIT
    logs=$work/gpu-kit-logs
    mkdir "$logs"
    run_start=$(milliseconds)
    write_report || refuse "Cannot write to $report. Choose a folder with --report."
}

# note NAME RESULT TIME REMARK
note() {
    result_of[$1]=$2
    printf -v "line_of[$1]" '%-8s %-28s %7s  %s' "$2" "$1" "$3" "$4"
}

announce() {
    note "$1" CUT-OFF "" "it was running when this summary was written"
    write_report
}

# conclude NAME RESULT MILLISECONDS REMARK
conclude() {
    note "$1" "$2" "$(printf '%.1f s' "$3e-3")" "$4"
    echo "${line_of[$1]}"
}

# A flood of errors must not make the archive too large to carry, so a long log keeps its start and its end.
shorten_log() {
    (($(stat --format %s "$1") > largest_log_bytes)) || return 0
    {
        head -c $((largest_log_bytes / 2)) "$1"
        printf '\n[The middle of this log was left out.]\n'
        tail -c $((largest_log_bytes / 2)) "$1"
    } >"$work/shortened" && mv "$work/shortened" "$1"
}

count_of() {
    local name count=0
    for name in "${checks[@]}"; do
        [[ ${result_of[$name]:-} != "$1" ]] || ((++count))
    done
    echo $count
}

print_verdict() {
    local passed failed skipped
    passed=$(count_of ok) failed=$(count_of FAILED) skipped=$(count_of skipped)
    local unfinished=$((${#checks[@]} - passed - failed - skipped))
    echo
    [[ -f $work/cublas-ran ]] || echo "cuBLAS was never seen to run a product, so this run says nothing about it."
    ((unfinished == 0)) || echo "THIS RUN DID NOT FINISH: $unfinished of its ${#checks[@]} checks have no result."
    echo "$passed passed, $failed failed, $skipped skipped, in $((($(milliseconds) - run_start) / 1000)) of $budget s."
}

print_summary() {
    local name
    echo "$title, on $device"
    [[ ! -f $work/machine.txt ]] || cat "$work/machine.txt"
    echo
    for name in "${checks[@]}"; do
        echo "${line_of[$name]:-NOT-RUN  $name}"
    done
    print_speed_table
    print_kernel_times
    print_verdict
}

print_archive() {
    if [[ $archive_name == *.tar.gz ]]; then
        tar --create --gzip --directory "$work" "${logs##*/}"
    else
        (cd "$logs" && tail --verbose -n +1 -- *.txt)
    fi
}

# replace FILE COMMAND...: the command's output becomes that file of the report in one step, or not at all.
replace() {
    local partial=$report/gpu-kit-$$.partial
    if ! { "${@:2}" >"$partial" && mv --no-target-directory "$partial" "$report/$1"; }; then
        rm -f "$partial"
        return 1
    fi
}

write_report() {
    print_summary >"$logs/summary.txt" && replace summary.txt cat "$logs/summary.txt" &&
        replace "$archive_name" print_archive
}

# Ends the run with its exit code.
close_report() {
    local written=true
    write_report || written=false
    print_speed_table
    print_verdict
    $written || { echo "The report in $report could not be written." >&2 && exit 3; }
    echo "The report is in $report."
    (($(count_of FAILED) == 0)) || exit 3
}
