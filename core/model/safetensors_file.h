// One memory-mapped safetensors file, and its tensors as they are stored.
#pragma once

#include "model/tensor_source.h"
#include "platform/mapped_file.h"

#include <map>

namespace kvscope {

struct StoredTensor {
    // Throws an Error unless the tensor is BF16, F16 or F32, with as many bytes as its shape needs.
    Tensor asFloats() const;

    // Throws an Error if `actual`, the tensor's shape before any quantisation, is not what config.json calls for.
    void requireShape(const Shape& actual, const Shape& expected) const;

    std::string file;
    std::string name;
    std::string type;  // "BF16", "U8"
    Shape shape;
    std::span<const std::byte> bytes;
};

using StoredTensors = std::map<std::string, StoredTensor>;

class SafetensorsFile {
public:
    // Every tensor's place is checked against the file's size here, so that no later read can fall outside it.
    explicit SafetensorsFile(const std::filesystem::path& path);

    const std::vector<StoredTensor>& tensors() const { return tensors_; }
    void release(const StoredTensor& tensor) const { mapping_.release(tensor.bytes); }
    void requireIntact() const { mapping_.requireIntact(); }

private:
    MappedFile mapping_;
    std::vector<StoredTensor> tensors_;
};

}  // namespace kvscope
