// Weights in the shapes of real models, for the emulator's launch-only mode.
#pragma once

#include "arena.h"
#include "model/tensor_source.h"

#include <map>

namespace kvscope::test {

// BF16 zeros that take no memory.
class HollowTensors final : public TensorSource {
public:
    bool contains(const std::string& /*name*/) const override { return false; }

    Tensor get(const std::string& name, const Shape& shape) override {
        const std::int64_t bytes = weightBytes(WeightType::BF16, shape.size() == 1 ? shape[0] : shape[0] * shape[1]);
        const std::size_t offset = offsets_.try_emplace(name, offsets_.size() * 64).first->second;
        return {WeightType::BF16, std::span(zeros_.data() + offset, bytes)};
    }

private:
    emulator::Mapping zeros_{std::size_t{2} << 30};
    std::map<std::string, std::size_t> offsets_;  // tensors at one address would count as tied
};

}  // namespace kvscope::test
