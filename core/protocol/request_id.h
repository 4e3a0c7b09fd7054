// Names a request, from its command to its last event.
#pragma once

#include <cstdint>

namespace kvscope {

using RequestId = std::uint64_t;  // no request has the id 0

}  // namespace kvscope
