// A device's buffers for one step, and how large a model needs them to be.
#pragma once

#include "model/spec.h"

#include <cassert>

namespace kvscope {

// The largest sizes that any of a model's blocks needs, in floats for each token where they are widths.
struct BlockWidths {
    int working = 0;  // all that one block takes from its WorkingRows
    int carried = 0;
    int columns = 0;  // of the widest matrix or table
    int heads = 0;
    int headDim = 0;
    int experts = 0;
    int expertWidth = 0;
    int expertColumns = 0;
};

BlockWidths blockWidthsOf(const ModelSpec& spec);

// Rows are padded to whole cache lines in the sizes, so that every buffer starts at one.
constexpr int paddedWidth(int floats) {
    return (floats + 15) / 16 * 16;
}

// Hands out a block's temporary buffers. A copy hands out the same memory again, so a block that takes its WorkingRows
// by value leaves nothing taken, and the addresses are the same in every step, as a CUDA graph requires.
class WorkingRows {
public:
    WorkingRows() = default;
    WorkingRows(float* memory, int tokens, int width) : next_(memory), tokens_(tokens), widthLeft_(width) {}

    // Returns [tokens, width], with no padding.
    Columns take(int width) {
        widthLeft_ -= paddedWidth(width);
        assert(widthLeft_ >= 0 && "blockWidthsOf counts every buffer that a block takes");
        const Columns taken{next_, width};
        next_ += std::int64_t{tokens_} * paddedWidth(width);
        return taken;
    }

private:
    float* next_ = nullptr;
    int tokens_ = 0;
    int widthLeft_ = 0;
};

struct Workspace {
    Columns hidden;  // the residual stream

    // What else goes with a token from layer to layer: Gemma 4's embedding for each layer, or Inkling's finished blocks
    // followed by those of the loop's previous pass.
    Columns carried;

    Columns output;  // what the head reads: `hidden` itself, unless the model blends its blocks
    WorkingRows working;
};

}  // namespace kvscope
