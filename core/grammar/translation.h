// From a constraint to the grammar that XGrammar follows.
#pragma once

#include "grammar/constraint_check.h"

#include <functional>

namespace kvscope::grammar {

// The grammar's first character, which is no part of the answer, says what may come before the constrained text.
enum class Opening : char {
    Nothing = 'N',
    DroppedSpace = 'S',  // one space, which the answer's text will not have
    Gap = 'G',           // a little white space, after a thinking block
};

// Says which keyword a text that fits the grammar still breaks, if any.
using AnswerCheck = std::function<std::optional<std::string>(std::string_view)>;

struct Translation {
    ConstraintCheck check;
    std::string ebnf;           // if there is no error
    AnswerCheck findViolation;  // empty if the grammar enforces everything
};

// Throws Cancelled.
Translation translate(const Constraint& constraint, const std::stop_token& stop);

}  // namespace kvscope::grammar
