// Lays a script's texts out as chat turns, and maps between their tokens and the script's steps. No widgets.
#pragma once

#include "state/script_steps.h"

namespace kvscope {

// Text i has its prompt in turn 2i and its answer in turn 2i + 1, whose positions are the slots of the text's cache.
struct ScriptView {
    struct Text {
        CallRow end;
        PositionRange shown;            // the slots that the turns spell
        std::vector<ScriptStep> feeds;  // by slot; the call is noValue if it was not recorded
    };

    // The turn of the answer that the step belongs to. It is empty if that part of the run is not laid out.
    std::optional<int> turnOf(ScriptStep step) const;

    // The position at which that answer holds the step's own token. It is empty if a later call wrote over its slot.
    std::optional<int> positionOf(ScriptStep step) const;

    // The step that predicted the token at this position. The first token of a text has its own step.
    ScriptStep stepBefore(int turn, int position) const;

    ScriptSteps steps;
    std::vector<Text> texts;
};

// A run may be far too large to lay out, so only the texts near `focus`, or else the newest, become turns.
Recording recordingOf(ScriptSteps steps, std::optional<ScriptStep> focus);

}  // namespace kvscope
