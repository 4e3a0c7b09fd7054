#include "model/scaled_floats.h"

#include "cpu/blocks.h"
#include "cpu/rows.h"
#include "error.h"
#include "model/stored_layouts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace kvscope {
namespace {

constexpr std::string_view mxfp4Ending = "_blocks";
constexpr std::int64_t fp8BlockSide = factsOf(WeightType::F8_B128).blockWeights;
constexpr std::int64_t mxfp4RunWeights = 32;  // that share a scale
constexpr std::int64_t nvfp4RunWeights = 16;

std::int64_t runsIn(std::int64_t count, std::int64_t run) {
    return (count + run - 1) / run;
}

// A matrix that is stored alone counts as having no expert.
PlaceInStack storedPlaceOf(const StoredTensors& tensors, const std::string& name) {
    return placeInStack(tensors, name).value_or(PlaceInStack{.stack = name, .expert = noValue});
}

// Transformers' own FP8 calls its scales `_scale_inv`, though weights are multiplied by them like all the others.
std::string scalesNameOf(const StoredTensors& tensors, const std::string& codes) {
    if (codes.ends_with(mxfp4Ending)) {
        return codes.substr(0, codes.size() - mxfp4Ending.size()) + "_scales";
    }
    return codes + (tensors.contains(codes + "_scale_inv") ? "_scale_inv" : "_scale");
}

// NVFP4 has one more scale, for the whole matrix. ModelOpt multiplies by it, and compressed-tensors divides by it.
std::string outerScaleNameOf(const StoredTensors& tensors, const std::string& codes) {
    return codes + (tensors.contains(codes + "_global_scale") ? "_global_scale" : "_scale_2");
}

// Whether a matrix with rows of this length has to be widened to F16.
bool breaksBlocks(WeightType type, std::int64_t columns) {
    return columns % factsOf(type).blockWeights != 0;
}

// ModelOpt shapes its scales for broadcasting.
Shape gridShapeOf(const StoredTensor& scales) {
    const Shape& shape = scales.shape;
    return shape.size() == 4 && shape[1] == 1 && shape[3] == 1 ? Shape{shape[0], shape[2]} : shape;
}

// Checkpoints keep weights 2i and 2i + 1 in the low and high nibbles of byte i. A block pairs the halves of a run.
template <std::int64_t RunWeights>
void regroupRun(const std::byte* stored, std::byte* run) {
    constexpr std::int64_t halfBytes = RunWeights / 4;
    for (std::int64_t i = 0; i < halfBytes; ++i) {
        const std::byte first = stored[i];
        const std::byte second = stored[halfBytes + i];
        run[2 * i] = (first & std::byte{0x0F}) | second << 4;
        run[2 * i + 1] = first >> 4 | (second & std::byte{0xF0});
    }
}

// A matrix's codes and scales, all checked against its shape.
class ScaledMatrix {
public:
    ScaledMatrix(const StoredTensors& tensors, const std::string& name, const Shape& shape)
        : tensors_(tensors), place_(storedPlaceOf(tensors, name)), stored_(tensors.at(place_.stack)),
          type_(*scaledTypeOf(tensors, place_.stack)), rows_(shape[0]), columns_(shape[1]),
          storedRows_(rows_ * place_.parts) {
        place_.isTransposed = place_.isTransposed && type_ == WeightType::F8_E4M3;
        const StoredTensor& scales = part(scalesNameOf(tensors, place_.stack));
        if (type_ == WeightType::F8_E4M3) {
            codes_ = ownBytesOf(stored_, "F8_E4M3", {storedRows_, columns_});
            readGrid(scales);
        } else if (type_ == WeightType::MXFP4) {
            runs_ = wholeRunsOf(mxfp4RunWeights);
            codes_ = ownBytesOf(stored_, "U8", {storedRows_, runs_, mxfp4RunWeights / 2});
            runScales_ = ownBytesOf(scales, "U8", {storedRows_, runs_});
        } else {
            runs_ = wholeRunsOf(nvfp4RunWeights);
            codes_ = ownBytesOf(stored_, "U8", {storedRows_, runs_ * nvfp4RunWeights / 2});
            runScales_ = ownBytesOf(scales, "F8_E4M3", {storedRows_, runs_});
            const std::string outer = outerScaleNameOf(tensors, place_.stack);
            readWholeScale(part(outer));
            grid_[0] = outer.ends_with("_global_scale") ? 1 / grid_[0] : grid_[0];
        }
    }

    Tensor take(const std::string& name, TensorCopies& copies) const {
        Tensor tensor;
        if (breaksBlocks(type_, columns_)) {
            tensor = copies.makeOnce(name, WeightType::F16, {rows_, columns_},
                                     [this](RowRange rows, std::byte* copy) { widen(rows, copy); });
        } else if (type_ == WeightType::F8_E4M3 && !place_.isTransposed && !place_.isInterleaved) {
            tensor = {type_, {codes_ + storedRowOf(0) * columns_, static_cast<std::size_t>(rows_ * columns_)}};
        } else {
            tensor = copies.makeOnce(name, type_, {rows_, columns_},
                                     [this](RowRange rows, std::byte* copy) { repack(rows, copy); });
        }
        if (tensor.type != WeightType::F8_B128 && tensor.type != WeightType::MXFP4) {
            tensor.rowScales = rowScales(name, copies);
        }
        return tensor;
    }

private:
    const StoredTensor& part(const std::string& name) const {
        const auto found = tensors_.find(name);
        if (found == tensors_.end()) {
            throw Error("{}: a tensor of scales is missing, without which {} cannot be read. Download the model again.",
                        stored_.file, stored_.name);
        }
        return found->second;
    }

    std::int64_t wholeRunsOf(std::int64_t runWeights) const {
        if (columns_ % runWeights != 0) {
            throw Error(
                "{}: {} is in {}, which has runs of {} weights, but config.json calls for rows of {}. Check that "
                "both belong to the same model.",
                stored_.file, stored_.name, factsOf(type_).name, runWeights, columns_);
        }
        return columns_ / runWeights;
    }

    std::int64_t ownIndex() const { return std::max(place_.expert, 0); }

    // The shape of a tensor that holds something of this shape for the matrix, or for each expert of its stack.
    Shape storedShapeOf(Shape own) const {
        if (place_.isTransposed) {
            std::ranges::reverse(own);
        }
        if (place_.expert != noValue) {
            own.insert(own.begin(), std::max(stored_.shape.empty() ? 0 : stored_.shape[0], ownIndex() + 1));
        }
        return own;
    }

    // For a tensor whose elements have a byte each.
    const std::byte* ownBytesOf(const StoredTensor& tensor, std::string_view type, const Shape& own) const {
        tensor.requireShape(tensor.shape, storedShapeOf(own));
        const std::int64_t count = place_.expert != noValue ? tensor.shape[0] : 1;
        std::int64_t ownBytes = 1;
        for (const std::int64_t size : own) {
            ownBytes *= size;
        }
        const std::int64_t bytes = std::ssize(tensor.bytes);
        if (tensor.type != type || bytes % count != 0 || bytes / count != ownBytes) {
            throw Error("{}: {} takes {} bytes of {}, but should have one byte of {} for each element. Download the "
                        "file again.",
                        tensor.file, tensor.name, bytes, tensor.type, type);
        }
        return tensor.bytes.data() + ownIndex() * ownBytes;
    }

    void widenGrid(const StoredTensor& scales, std::int64_t index) {
        const Tensor floats = scales.asFloats();
        grid_.resize(runsIn(storedRows_, gridRowWeights_) * gridColumns_);
        widenRow(floats.bytes.data(), floats.type, index * std::ssize(grid_), grid_);
    }

    // A stack has one for each expert, or one for them all.
    void readWholeScale(const StoredTensor& scale) {
        const auto withoutOnes = [](Shape shape) {
            std::erase(shape, 1);
            return shape;
        };
        const bool isShared = withoutOnes(scale.shape).empty();
        if (!isShared && withoutOnes(scale.shape) != withoutOnes(storedShapeOf({}))) {
            throw Error("{}: {} has the shape [{}], which does not fit the weights [{}]. KVScope reads one scale for a "
                        "matrix, and in FP8 also one for each row or each block of 128 by 128. Use a GGUF or "
                        "unquantised version of the model.",
                        scale.file, scale.name, fmt::join(scale.shape, ", "), fmt::join(stored_.shape, ", "));
        }
        gridRowWeights_ = storedRows_;
        widenGrid(scale, isShared ? 0 : ownIndex());
    }

    void readGrid(const StoredTensor& scales) {
        const Shape shape = gridShapeOf(scales);
        if (shape == storedShapeOf({runsIn(storedRows_, fp8BlockSide), runsIn(columns_, fp8BlockSide)})) {
            gridRowWeights_ = fp8BlockSide;
            gridColumns_ = runsIn(columns_, fp8BlockSide);
            type_ = gridColumns_ > 1 ? WeightType::F8_B128 : type_;
        } else if (shape != storedShapeOf({storedRows_, 1}) && shape != storedShapeOf({storedRows_})) {
            readWholeScale(scales);
            return;
        }
        widenGrid(scales, ownIndex());
    }

    std::int64_t storedRowOf(std::int64_t row) const {
        return place_.isInterleaved ? row * place_.parts + place_.part : place_.part * rows_ + row;
    }

    float scaleOf(std::int64_t row, std::int64_t gridColumn) const {
        const std::int64_t gridRow = storedRowOf(row) / gridRowWeights_;
        return grid_[place_.isTransposed ? gridColumn * (std::ssize(grid_) / gridColumns_) + gridRow
                                         : gridRow * gridColumns_ + gridColumn];
    }

    // A widened row with several scales takes the largest as its own, which keeps its weights in the range of F16.
    float rowScaleOf(std::int64_t row) const {
        if (type_ != WeightType::F8_B128) {
            return scaleOf(row, 0);
        }
        float largest = 0;
        for (std::int64_t gridColumn = 0; gridColumn < gridColumns_; ++gridColumn) {
            largest = std::max(largest, std::abs(scaleOf(row, gridColumn)));
        }
        return std::isnormal(largest) ? largest : 1;
    }

    std::span<const float> rowScales(const std::string& name, TensorCopies& copies) const {
        const std::int64_t count = grid_.size() == 1 ? 1 : rows_;
        const Tensor scales =
            copies.makeOnce(name + " scales", WeightType::F32, {count, 1}, [this](RowRange rows, std::byte* copy) {
                for (std::int64_t row = rows.first; row < rows.end; ++row) {
                    const float scale = rowScaleOf(row);
                    std::memcpy(copy + row * sizeof scale, &scale, sizeof scale);
                }
            });
        return {reinterpret_cast<const float*>(scales.bytes.data()), static_cast<std::size_t>(count)};
    }

    void copyEightBitFloats(std::int64_t row, std::int64_t column, std::byte* codes) const {
        const std::int64_t count = std::min<std::int64_t>(factsOf(type_).blockWeights, columns_ - column);
        if (!place_.isTransposed) {
            std::memcpy(codes, codes_ + storedRowOf(row) * columns_ + column, count);
            return;
        }
        const std::byte* first = codes_ + column * storedRows_ + storedRowOf(row);
        for (std::int64_t i = 0; i < count; ++i) {
            codes[i] = first[i * storedRows_];
        }
    }

    // A block's scales have no sign, so that of a stored scale goes to its codes.
    void writeNvfp4Block(std::int64_t row, std::int64_t firstRun, std::byte* block) const {
        constexpr std::int64_t blockRuns = 4;
        constexpr std::int64_t runBytes = nvfp4RunWeights / 2;
        for (std::int64_t i = 0; i < std::min(blockRuns, runs_ - firstRun); ++i) {
            const std::int64_t run = storedRowOf(row) * runs_ + firstRun + i;
            std::byte* codes = block + blockRuns + i * runBytes;
            regroupRun<nvfp4RunWeights>(codes_ + run * runBytes, codes);
            block[i] = runScales_[run] & std::byte{0x7F};
            if (block[i] != runScales_[run]) {
                std::for_each_n(codes, runBytes, [](std::byte& pair) { pair ^= std::byte{0x88}; });
            }
        }
    }

    // Writes the block that starts at this column, as far as the row goes.
    void writeBlock(std::int64_t row, std::int64_t column, std::byte* block) const {
        if (type_ == WeightType::MXFP4) {
            const std::int64_t run = storedRowOf(row) * runs_ + column / mxfp4RunWeights;
            block[0] = runScales_[run];
            regroupRun<mxfp4RunWeights>(codes_ + run * (mxfp4RunWeights / 2), block + 1);
        } else if (type_ == WeightType::NVFP4) {
            writeNvfp4Block(row, column / nvfp4RunWeights, block);
        } else if (type_ == WeightType::F8_B128) {
            const float scale = scaleOf(row, column / fp8BlockSide);
            std::memcpy(block, &scale, sizeof scale);
            copyEightBitFloats(row, column, block + sizeof scale);
        } else {
            copyEightBitFloats(row, column, block);
        }
    }

    void repack(RowRange rows, std::byte* copy) const {
        const WeightTypeFacts facts = factsOf(type_);
        std::byte* block = copy + weightBytes(type_, rows.first * columns_);
        for (std::int64_t row = rows.first; row < rows.end; ++row) {
            for (std::int64_t column = 0; column < columns_; column += facts.blockWeights, block += facts.blockBytes) {
                writeBlock(row, column, block);
            }
        }
    }

    // F16 holds FP8's codes, and NVFP4's times their runs' scales, exactly. A block's scale relative to its row's
    // rounds them to 11 bits, of which FP8 has 4.
    void widen(RowRange rows, std::byte* copy) const {
        const std::int64_t blockWeights = factsOf(type_).blockWeights;
        std::array<std::byte, factsOf(WeightType::F8_B128).blockBytes> block{};  // the largest of these types
        std::array<float, fp8BlockSide> weights{};
        std::array<std::uint16_t, fp8BlockSide> halves{};
        for (std::int64_t row = rows.first; row < rows.end; ++row) {
            const float rowScale = rowScaleOf(row);
            for (std::int64_t column = 0; column < columns_; column += blockWeights) {
                writeBlock(row, column, block.data());
                if (type_ == WeightType::F8_B128) {
                    const float scale = scaleOf(row, column / fp8BlockSide) / rowScale;
                    std::memcpy(block.data(), &scale, sizeof scale);
                }
                const auto ofBlock = std::span(weights).first(blockWeights);
                widenBlocks(reinterpret_cast<const std::uint8_t*>(block.data()), type_, ofBlock);
                narrowRowToHalf(ofBlock, halves.data());
                std::memcpy(copy + weightBytes(WeightType::F16, row * columns_ + column), halves.data(),
                            weightBytes(WeightType::F16, std::min(blockWeights, columns_ - column)));
            }
        }
    }

    const StoredTensors& tensors_;
    PlaceInStack place_;
    const StoredTensor& stored_;
    WeightType type_;
    std::int64_t rows_;
    std::int64_t columns_;
    std::int64_t storedRows_;  // with those of the projection that it is fused with
    const std::byte* codes_ = nullptr;

    // The 4-bit types have a byte of scale for each run of a row.
    const std::byte* runScales_ = nullptr;
    std::int64_t runs_ = 0;

    // The scales that are plain floats, in their stored order: [storedRows_ / gridRowWeights_, gridColumns_].
    std::vector<float> grid_;
    std::int64_t gridRowWeights_ = 1;
    std::int64_t gridColumns_ = 1;
};

}  // namespace

std::optional<WeightType> scaledTypeOf(const StoredTensors& tensors, const std::string& codes) {
    const auto found = tensors.find(codes);
    if (found == tensors.end()) {
        return std::nullopt;
    }
    if (found->second.type == "F8_E4M3") {
        return codes.ends_with("_scale") ? std::nullopt : std::optional(WeightType::F8_E4M3);
    }
    if (found->second.type == "U8" && codes.ends_with(mxfp4Ending)) {
        return WeightType::MXFP4;
    }
    const bool isNvfp4 = tensors.contains(codes + "_scale") || tensors.contains(outerScaleNameOf(tensors, codes));
    return found->second.type == "U8" && isNvfp4 ? std::optional(WeightType::NVFP4) : std::nullopt;
}

std::vector<std::string> scaledPartsOf(const StoredTensors& tensors, const std::string& name) {
    const std::string codes = storedPlaceOf(tensors, name).stack;
    const std::optional<WeightType> type = scaledTypeOf(tensors, codes);
    if (!type) {
        return {};
    }
    std::vector<std::string> parts{codes, scalesNameOf(tensors, codes)};
    if (type == WeightType::NVFP4) {
        parts.push_back(outerScaleNameOf(tensors, codes));
    }
    return parts;
}

Tensor takeScaledFloats(const StoredTensors& tensors, const std::string& name, const Shape& shape,
                        TensorCopies& copies) {
    return ScaledMatrix(tensors, name, shape).take(name, copies);
}

std::uint64_t scaledCopyBytesOf(const StoredTensors& tensors, const std::string& codes) {
    const StoredTensor& stored = tensors.at(codes);
    const std::int64_t bytes = std::ssize(stored.bytes);
    WeightType type = scaledTypeOf(tensors, codes).value_or(WeightType::F32);
    if (!isQuantised(type) || stored.shape.size() < 2) {
        return 0;
    }
    if (type != WeightType::F8_E4M3) {  // a byte holds two weights
        const bool widens = type == WeightType::NVFP4 && stored.shape.back() % (factsOf(type).blockWeights / 2) != 0;
        return weightBytes(widens ? WeightType::F16 : type, 2 * bytes);
    }
    const std::size_t columnAxis = stored.shape.size() - (isTransposedStack(tensors, codes) ? 2 : 1);
    const auto scales = tensors.find(scalesNameOf(tensors, codes));
    const Shape grid = scales != tensors.end() ? gridShapeOf(scales->second) : Shape();
    if (grid.size() == stored.shape.size() && grid[columnAxis] > 1) {  // only the scales of blocks have several columns
        type = WeightType::F8_B128;
    }
    if (breaksBlocks(type, stored.shape[columnAxis])) {
        return weightBytes(WeightType::F16, bytes);
    }
    return type == WeightType::F8_B128 || isStackToCopy(tensors, codes) ? weightBytes(type, bytes) : 0;
}

bool scalesActivations(std::string_view storedName) {
    return std::ranges::any_of(std::array{".input_scale", "_input_scale", ".input_global_scale", "activation_scale",
                                          ".q_scale", ".k_scale", ".v_scale"},
                               [storedName](std::string_view ending) { return storedName.ends_with(ending); });
}

}  // namespace kvscope
