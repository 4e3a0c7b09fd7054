#include "model/tensor_copies.h"

#include "cpu/thread_pool.h"
#include "error.h"
#include "platform/system.h"
#include "units.h"

#include <algorithm>
#include <cstring>

namespace kvscope {
namespace {

// Rows are copied a band at a time, so that each cache line of a transposed matrix is fetched only once.
template <std::size_t elementBytes>
void gatherElements(const std::byte* stored, ElementStrides strides, std::int64_t columns, RowRange range,
                    std::byte* copy) {
    const std::int64_t bandRows = strides.column == 1 ? 1 : 16;
    for (std::int64_t band = range.first; band < range.end; band += bandRows) {
        for (std::int64_t column = 0; column < columns; ++column) {
            for (std::int64_t row = band; row < std::min(band + bandRows, range.end); ++row) {
                std::memcpy(copy + (row * columns + column) * elementBytes,
                            stored + (row * strides.row + column * strides.column) * elementBytes, elementBytes);
            }
        }
    }
}

}  // namespace

TensorCopies::TensorCopies(std::string source, std::stop_token stop)
    : source_(std::move(source)), stop_(std::move(stop)) {}

void TensorCopies::requireRoomFor(std::uint64_t bytes) const {
    if (const std::uint64_t available = availableMemoryBytes(); bytes > available) {
        throw Error("The weights in {} must be rearranged in RAM, which takes {} more, and {} is available. Close "
                    "other programs, or use a GGUF file of the model, which is read in place.",
                    source_, formatBytes(bytes), formatBytes(available));
    }
}

Tensor TensorCopies::makeOnce(const std::string& name, WeightType type, const Shape& shape,
                              const WriteRows& writeRows) {
    const std::int64_t rows = shape[0];
    const auto bytes = static_cast<std::size_t>(weightBytes(type, rows * shape[1]));
    std::unique_ptr<std::byte[]>& copy = copies_[name];
    if (!copy) {
        throwIfCancelled(stop_);
        requireRoomFor(bytes);
        // Most of the time goes to page faults in the source and the copy, and threads handle those in parallel.
        constexpr std::size_t leastBytesPerThread = 1 << 20;
        const std::size_t worthwhile = bytes / leastBytesPerThread;
        ThreadPool pool(worthwhile < 2 ? 1 : static_cast<int>(std::min<std::size_t>(worthwhile, usableCoreCount())));
        copy = std::make_unique_for_overwrite<std::byte[]>(bytes);
        pool.run(pool.size(), [&](int task, int /*thread*/) {
            writeRows({rows * task / pool.size(), rows * (task + 1) / pool.size()}, copy.get());
        });
        totalBytes_ += bytes;
    }
    return {type, {copy.get(), bytes}};
}

Tensor TensorCopies::gather(const std::string& name, const Tensor& stored, const Shape& shape, ElementStrides strides) {
    const auto gatherRows = stored.type == WeightType::F32 ? gatherElements<4> : gatherElements<2>;
    return makeOnce(name, stored.type, shape, [&](RowRange range, std::byte* copy) {
        gatherRows(stored.bytes.data(), strides, shape[1], range, copy);
    });
}

}  // namespace kvscope
