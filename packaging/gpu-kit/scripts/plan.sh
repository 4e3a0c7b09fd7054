# The checks of a run, and how they share its budget.
# shellcheck shell=bash disable=SC2034 # runner.sh reads the commands

checks=() # in order; each is named STEP/CHECK
declare -A weight_of command_of

# plan NAME WEIGHT FUNCTION [WORD...]: the weight is the check's seconds in a whole run of 510.
plan() {
    checks+=("$1")
    weight_of[$1]=$2
    command_of[$1]=${*:3}
}

# choose_checks LIST: keeps the setup, and what the patterns in LIST name.
choose_checks() {
    local patterns pattern name chosen=()
    local -A wanted=()
    IFS=, read -ra patterns <<<"$1"
    for pattern in "${patterns[@]}"; do
        local matched=false
        for name in "${checks[@]}"; do
            # shellcheck disable=SC2053 # it is a pattern
            if [[ $name == $pattern || ${name%%/*} == "$pattern" ]]; then
                wanted[$name]=yes
                matched=true
            fi
        done
        $matched || refuse "--steps has '$pattern', which names no step and no check. See run.sh --list."
    done
    for name in "${checks[@]}"; do
        [[ -z ${wanted[$name]:-} && $name != setup/* ]] || chosen+=("$name")
    done
    checks=("${chosen[@]}")
}

# weight_from INDEX PREFIX: prints the sum of the weights of the checks from INDEX on whose names start with PREFIX.
weight_from() {
    local name sum=0
    for name in "${checks[@]:$1}"; do
        [[ $name != "$2"* ]] || ((sum += ${weight_of[$name]}))
    done
    echo $sum
}

# step_share INDEX LEFT: prints how much of the run's time LEFT goes to the step that starts at INDEX. A step never
# takes from the later ones, and they inherit what it does not use.
step_share() {
    echo $(($2 * $(weight_from "$1" "${checks[$1]%%/*}/") / $(weight_from "$1" "")))
}

# check_share INDEX LEFT: prints how much of its step's time LEFT the check at INDEX may take. Its weight counts three
# times, because most checks need less than theirs, and the earlier ones teach more.
check_share() {
    local name=${checks[$1]}
    local claim=$((3 * ${weight_of[$name]}))
    echo $(($2 * claim / (claim + $(weight_from $(($1 + 1)) "${name%%/*}/"))))
}
