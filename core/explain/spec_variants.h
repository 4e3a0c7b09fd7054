// The ways in which a script's model may differ from its files, each as a spec that our engine can run.
#pragma once

#include "explain/script_model.h"
#include "protocol/explanation.h"

namespace kvscope {

struct SpecVariant {
    Cause cause = Cause::Unknown;
    ModelSpec spec;
    std::string mistake;  // what the script's model does, as a sentence
    std::string remedy;
};

// What the recorded config, RoPE tables and cache say, wherever that differs from `files`.
std::vector<SpecVariant> recordedVariantsOf(const ModelSpec& files, const RecordedModel& recorded,
                                            const ScriptModel& script, const RecordedCall& call);

// The usual mistakes that leave no trace in a recording, for logits that first differ after `depth` earlier tokens.
std::vector<SpecVariant> guessedVariantsOf(const ModelSpec& files, int depth);

// Casting a whole model to 16 bits rounds RoPE's frequencies too. If that was done, this has them rounded alike.
std::optional<ModelSpec> withRoundedRope(const ModelSpec& files, const RecordedModel& recorded);

// Gives every attention layer this window, unless it has a narrower one.
ModelSpec withWindowOfAtMost(ModelSpec spec, int windowTokens);

// The first position at which the two specs' windows show a token different keys, and a layer in which they do.
struct WindowEdge {
    int position = 0;
    int layer = 0;
};

std::optional<WindowEdge> firstWindowEdgeBetween(const ModelSpec& left, const ModelSpec& right);

}  // namespace kvscope
