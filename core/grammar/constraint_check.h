// Checks a schema or regular expression without a model.
#pragma once

#include "protocol/constraint.h"

#include <optional>
#include <stop_token>
#include <vector>

namespace kvscope {

struct ConstraintProblem {
    std::string message;
    std::optional<std::size_t> offset;  // in bytes, of the place in the text that it is about
};

struct ConstraintCheck {
    std::optional<ConstraintProblem> error;
    std::vector<ConstraintProblem> warnings;  // formats and annotations that are not enforced
};

// What compiling it would say, found without a model, for an editor. Any thread may call it. Throws Cancelled.
ConstraintCheck checkConstraint(const Constraint& constraint, const std::stop_token& stop = {});

}  // namespace kvscope
