// Checks a schema or regular expression without a model.
#pragma once

#include "protocol/constraint.h"

#include <optional>
#include <stop_token>
#include <vector>

namespace kvscope {

struct ConstraintProblem {
    std::string message;
    std::optional<std::size_t> offset;  // the byte offset of the problem in the constraint's text
};

struct ConstraintCheck {
    std::optional<ConstraintProblem> error;
    std::vector<ConstraintProblem> warnings;  // formats and annotations that are not enforced
};

// Returns the error and warnings that compiling would give, for an editor. It is thread-safe. Throws Cancelled.
ConstraintCheck checkConstraint(const Constraint& constraint, const std::stop_token& stop = {});

}  // namespace kvscope
