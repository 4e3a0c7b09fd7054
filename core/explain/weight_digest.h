// Computes a recording's digest, which docs/kvrec.md defines, from the values in a model's files.
#pragma once

#include "model/tensor_source.h"

#include <array>
#include <stop_token>

namespace kvscope {

using WeightDigest = std::array<std::uint64_t, 2>;

// A stored matrix of floats that is all or a part of a weight in memory. Its element (r, c) lies in that weight's row
// `firstRow + r * rowStep + c * columnStep`, counted from 0.
struct DigestPart {
    Tensor tensor;
    std::int64_t rows = 0;
    std::int64_t columns = 0;
    std::int64_t firstRow = 0;
    std::int64_t rowStep = 1;
    std::int64_t columnStep = 0;
};

// Each value is rounded to `through` and then to `type`, to the nearest and with ties to even, as PyTorch does.
// Neither type is quantised. Throws Cancelled.
WeightDigest digestOfParts(std::span<const DigestPart> parts, WeightType through, WeightType type,
                           const std::stop_token& stop);

}  // namespace kvscope
