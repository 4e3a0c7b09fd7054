// Formats quantities for people to read.
#pragma once

#include <cstdint>
#include <string>

namespace kvscope {

// "512 B", "22.5 KiB", "1.2 GiB".
std::string formatBytes(std::uint64_t bytes);

}  // namespace kvscope
