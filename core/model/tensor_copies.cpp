#include "model/tensor_copies.h"

#include "error.h"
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

TensorCopies::TensorCopies(std::string source, std::stop_token stop, std::function<std::uint64_t()> measureRoom)
    : source_(std::move(source)), stop_(std::move(stop)), measureRoom_(std::move(measureRoom)) {}

// Measuring reads several of the system's files, and a model's experts may need tens of thousands of small copies.
void TensorCopies::requireRoomFor(std::uint64_t bytes) {
    constexpr std::uint64_t bytesBetweenMeasurements = 256 << 20;
    if (bytes <= knownRoomBytes_) {
        return;
    }
    const std::uint64_t available = measureRoom_();
    if (bytes > available) {
        throw Error("The weights in {} must be rearranged in RAM, which takes {} more, and {} is available. Close "
                    "other programs, or use a GGUF file of the model, which is read in place.",
                    source_, formatBytes(bytes), formatBytes(available));
    }
    knownRoomBytes_ = std::min(available, bytesBetweenMeasurements);
}

// Most of the time goes to page faults in the source and the copy, and threads handle those in parallel.
void TensorCopies::write(std::int64_t rows, std::size_t bytes, const WriteRows& writeRows, std::byte* copy) {
    constexpr std::size_t leastBytesPerThread = 1 << 20;
    const std::size_t worthwhile = bytes / leastBytesPerThread;
    if (worthwhile < 2) {
        writeRows({0, rows}, copy);
        return;
    }
    if (!pool_) {
        pool_ = std::make_unique<ThreadPool>(usableCoreCount());
    }
    const auto tasks = static_cast<int>(std::min<std::size_t>(worthwhile, pool_->size()));
    pool_->run(tasks,
               [&](int task, int /*thread*/) { writeRows({rows * task / tasks, rows * (task + 1) / tasks}, copy); });
}

Tensor TensorCopies::makeOnce(const std::string& name, WeightType type, const Shape& shape,
                              const WriteRows& writeRows) {
    const std::int64_t rows = shape[0];
    const auto bytes = static_cast<std::size_t>(weightBytes(type, rows * shape[1]));
    if (skipsMatrices_ && shape[1] > 1) {
        throwIfCancelled(stop_);
        totalBytes_ += copies_.try_emplace(name).second ? bytes : 0;
        return {type};
    }
    std::unique_ptr<std::byte[]>& copy = copies_[name];
    if (!copy) {
        throwIfCancelled(stop_);
        requireRoomFor(bytes);
        knownRoomBytes_ -= std::min<std::uint64_t>(knownRoomBytes_, bytes);
        auto written = std::make_unique_for_overwrite<std::byte[]>(bytes);
        write(rows, bytes, writeRows, written.get());
        copy = std::move(written);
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
