// Matchers that are made of other matchers.
#pragma once

#include "grammar/grammar.h"

#include <functional>

namespace kvscope::grammar {

// Allows what either allows, and drops each of the two at the first token that it did not allow.
std::unique_ptr<TokenMatcher> eitherMatcher(std::unique_ptr<TokenMatcher> first, std::unique_ptr<TokenMatcher> second);

// Calls `make` for its first mask, so that the thread which computes masks also does the compiling.
std::unique_ptr<TokenMatcher> deferredMatcher(std::function<std::unique_ptr<TokenMatcher>()> make);

}  // namespace kvscope::grammar
