// Says what text and tokens a prompt comes to, without running it.
#pragma once

#include "model/model.h"
#include "protocol/command.h"
#include "protocol/event.h"

namespace kvscope {

// Throws an Error if the template refuses the prompt, or if an id has no token.
SpelledPrompt spell(const Model& model, const SpellPrompt& command);

}  // namespace kvscope
