#include "model/tensor_copies.h"

#include "cpu/thread_pool.h"
#include "error.h"
#include "platform/system.h"
#include "units.h"

#include <algorithm>

namespace kvscope {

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

}  // namespace kvscope
