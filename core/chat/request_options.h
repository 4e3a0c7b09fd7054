// The keys of a JSON request that say how to answer: sampling, limits and the answer's format.
#pragma once

#include "chat/request_fields.h"
#include "protocol/options.h"

namespace kvscope {

// Takes those keys out of `fields`. Throws an Error for a bad value, and for a setting that KVScope does not have,
// unless its value is the one that does nothing.
AnswerOptions takeAnswerOptions(RequestFields& fields);

}  // namespace kvscope
