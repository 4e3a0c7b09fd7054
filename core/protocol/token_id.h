// The type of a token's id.
#pragma once

#include <cstdint>

namespace kvscope {

using TokenId = std::int32_t;

}  // namespace kvscope
