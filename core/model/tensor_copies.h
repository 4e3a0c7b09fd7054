// Keeps the matrices that had to be copied, because a file does not hold them as the kernels read them.
#pragma once

#include "cpu/thread_pool.h"
#include "model/tensor_source.h"
#include "platform/system.h"

#include <functional>
#include <map>
#include <memory>
#include <stop_token>

namespace kvscope {

struct RowRange {
    std::int64_t first = 0;
    std::int64_t end = 0;
};

// How many elements lie between the starts of two rows, and of two columns, of a stored matrix.
struct ElementStrides {
    std::int64_t row = 0;
    std::int64_t column = 0;
};

class TensorCopies {
public:
    // `copy` is the start of the whole matrix. Called on several threads at once, and must not throw.
    using WriteRows = std::function<void(RowRange, std::byte* copy)>;

    // `source` names the model in errors. `measureRoom` returns the bytes of RAM that are available.
    TensorCopies(std::string source, std::stop_token stop,
                 std::function<std::uint64_t()> measureRoom = availableMemoryBytes);

    // Throws an Error if less RAM than this is available.
    void requireRoomFor(std::uint64_t bytes);

    // Returns the copy with this name, and writes it first if it does not exist yet. Throws an Error or Cancelled.
    Tensor makeOnce(const std::string& name, WeightType type, const Shape& shape, const WriteRows& writeRows);

    // The same for a matrix of floats whose elements lie in `stored` at these strides, such as a transposed one.
    Tensor gather(const std::string& name, const Tensor& stored, const Shape& shape, ElementStrides strides);

    // From now on a matrix is only counted, and has no bytes. A single column, such as row scales, is still written.
    void skipMatrices() { skipsMatrices_ = true; }

    bool contains(const std::string& name) const { return copies_.contains(name); }
    std::uint64_t totalBytes() const { return totalBytes_; }

private:
    void write(std::int64_t rows, std::size_t bytes, const WriteRows& writeRows, std::byte* copy);

    std::string source_;
    std::stop_token stop_;
    std::function<std::uint64_t()> measureRoom_;
    std::uint64_t knownRoomBytes_ = 0;  // may be copied before the room is measured again
    std::unique_ptr<ThreadPool> pool_;  // started by the first large copy
    std::map<std::string, std::unique_ptr<std::byte[]>> copies_;
    std::uint64_t totalBytes_ = 0;
    bool skipsMatrices_ = false;
};

}  // namespace kvscope
