// Translates a constraint into a grammar for XGrammar.
#pragma once

#include "grammar/constraint_check.h"

#include <functional>

namespace kvscope::grammar {

// The grammar's first character, which is no part of the answer, says what may come before the constrained text.
enum class Opening : char {
    Nothing = 'N',
    DroppedSpace = 'S',  // one space, which the answer's text will not have
    Gap = 'G',           // a little white space, after a thinking block
    InsideCall = 'C',    // the marker that opens a block of tool calls
};

// Returns a description of the keyword that a text violates even though it fits the grammar, if there is one.
using AnswerCheck = std::function<std::optional<std::string>(std::string_view)>;

struct Translation {
    ConstraintCheck check;
    std::string ebnf;           // set only if there is no error
    AnswerCheck findViolation;  // empty if the grammar enforces everything
};

// Throws Cancelled.
Translation translate(const Constraint& constraint, const std::stop_token& stop);

}  // namespace kvscope::grammar
