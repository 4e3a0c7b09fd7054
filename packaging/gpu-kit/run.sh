#!/usr/bin/env bash
# Tries KVScope on this machine's GPU, and writes a report. It goes on after a failure, and needs only bash 4.4 and
# coreutils.
# shellcheck source-path=SCRIPTDIR
set -uo pipefail
export LC_ALL=C

kit=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
cli=$kit/bin/kvscope-cli

source "$kit/scripts/plan.sh"
source "$kit/scripts/runner.sh"
source "$kit/scripts/report.sh"
source "$kit/scripts/figures.sh"
source "$kit/scripts/rivals.sh"
source "$kit/steps/setup.sh"
source "$kit/steps/selftest.sh"
source "$kit/steps/fixtures.sh"
source "$kit/steps/speed.sh"
source "$kit/steps/lab.sh"
source "$kit/steps/sanitizer.sh"

usage() {
    cat <<END
Usage: run.sh [--device cuda:N] [--report FOLDER] [--steps LIST] [--budget N] [--seconds N] [--kernels FOLDER]
              [--tiny] [--list]

Runs five steps in this order: selftest, fixtures, speed, lab and sanitizer. Each is made of checks, and after each
check the report's summary.txt and $archive_name are brought up to date.

  --device   The GPU to try; cuda:0 by default.
  --report   Where the report goes; by default a new folder in the current one.
  --steps    Only these steps or checks, such as selftest,speed/8b-BF16 or 'speed/*Q4_K_M'.
  --budget   Seconds for the whole run, which the chosen steps share; 510 by default.
  --seconds  After which any one check is stopped and counts as failed, even with budget to spare.
  --kernels  Compile the kernels in this folder with nvcc, and try those. The kit's own are in $kit/kernels.
  --tiny     Three reference models and a tiny shape, for the emulator. The other engines may then use the CPU.
  --list     Print the names of the checks, and run nothing.

cuBLAS is looked for in NVIDIA's Python packages and in toolkits. KVSCOPE_CUBLAS=PATH names one that is not found.

Exit code 0: nothing failed. 2: bad usage. 3: something failed.
END
}

refuse() {
    echo "run.sh: $*" >&2
    exit 2
}

device=cuda:0
report=gpu-kit-report-$(date +%Y%m%d-%H%M%S)
steps='*'
budget=510
seconds=1800
kernels=
tiny=false
list=false
while (($# > 0)); do
    case $1 in
    --device | --report | --steps | --budget | --seconds | --kernels)
        [[ -n ${2:-} ]] || refuse "$1 needs a value. See run.sh --help."
        printf -v "${1#--}" %s "$2"
        shift
        ;;
    --tiny) tiny=true ;;
    --list) list=true ;;
    -h | --help) usage && exit ;;
    *) refuse "There is no option '$1'. See run.sh --help." ;;
    esac
    shift
done
for option in budget seconds; do
    [[ ${!option} =~ ^[1-9][0-9]{0,6}$ ]] || refuse "--$option is '${!option}', but must be from 1 to 9999999."
done
[[ $device != cuda ]] || device=cuda:0
[[ $device != auto ]] || refuse "--device auto could test the CPU by mistake. Name a GPU, such as cuda:0."
[[ $device =~ ^(cpu|cuda:[0-9]+)$ ]] || refuse "--device is '$device', but must name a GPU, such as cuda:0."
[[ -z $kernels || -f $kernels/cuda/gpu/kernels.cu ]] ||
    refuse "--kernels is '$kernels', which has no cuda/gpu/kernels.cu. Give a folder like $kit/kernels."

plan_setup
plan_selftest
plan_fixtures
plan_speed
plan_lab
plan_sanitizer
choose_checks "$steps"
if $list; then
    printf '%s\n' "${checks[@]}"
    exit
fi

open_report
run_checks
close_report
