# The fault lab: each known mistake must be caught on the GPU, and the next step must be clean.
# shellcheck shell=bash disable=SC2154 # run.sh sets the shared variables

plan_lab() {
    local scenario
    for scenario in cache-overflow bad-token mask-mismatch stale-page empty-cache wrong-position nan; do
        plan lab/$scenario 2 make_mistake $scenario
    done
    plan lab/stale-state 2 make_mistake stale-state qwen3_5
    plan lab/bad-expert 2 make_mistake bad-expert qwen3_moe
}

# make_mistake SCENARIO [MODEL]
make_mistake() {
    "$cli" lab "$1" -m "$kit/models/${2:-llama}" --device "$device" && echo "caught, and the next step was clean"
}
