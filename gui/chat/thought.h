// The thinking block with which a turn may begin, and its title.
#pragma once

#include "chat/thought_block.h"

#include <QString>

namespace kvscope {

struct Turn;

std::optional<Thought> thoughtOf(const Turn& turn);

// "Thought · 120 tokens"
QString titleOf(const Turn& turn, const Thought& thought);

}  // namespace kvscope
