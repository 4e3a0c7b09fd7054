// How a linear's rows are cut into the panels that threads take, and how a panel is computed for any type of weight.
#pragma once

#include "cpu/matrix_product.h"

#include <cstdint>

namespace kvscope {

inline constexpr int tokensPerStagingTask = 8;  // neighbouring tokens' rounded blocks lie together

// The stride for rows of inputs. It is an odd number of cache lines, so that a tile's rows do not all compete for the
// same cache sets.
int stagedStride(int columns);

// The size of the results of any panel that has at most this many tokens.
std::uint64_t panelBytes(int tokens);

// Cuts rows into panels of nearly one size. A few tokens are bound by memory, which likes long panels, and a prompt
// reuses short ones.
class PanelCut {
public:
    // Panels start at multiples of `unitRows`. If the rows suffice, there are at least `leastCount` of them, and their
    // number is a multiple of `countStep`.
    PanelCut(int rows, int unitRows, int tokens, int leastCount, int countStep);

    int count() const { return count_; }

    // Returns `whole` with the rows of panel `index`.
    Panel panel(Panel whole, int index) const;

private:
    int rows_;
    int unitRows_;
    int units_;
    int count_;
};

// Computes the panel with the linear's weight, row scales and bias. The caller applies its adapter.
void multiplyByLinear(const Linear& linear, Panel panel);

}  // namespace kvscope
