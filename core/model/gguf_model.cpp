#include "model/gguf_model.h"

#include "cpu/rows.h"
#include "gguf/gguf_file.h"
#include "model/gguf_config.h"
#include "model/gguf_names.h"
#include "model/gguf_tensors.h"
#include "model/tensor_placer.h"
#include "text/tokenizer/gguf_tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvscope {
namespace {

using GgufParts = std::vector<std::unique_ptr<GgufFile>>;

GgufParts openAllParts(const std::filesystem::path& anyPart) {
    GgufParts parts;
    parts.push_back(openFirstGgufPart(anyPart));
    for (int number = 1; number < ggufPartCount(parts.front()->header); ++number) {
        parts.push_back(openGgufPart(*parts.front(), number));
    }
    return parts;
}

GgufTensors tensorsOfAll(const GgufParts& parts) {
    GgufTensors tensors;
    for (const auto& part : parts) {
        tensors.insert(part->header.tensors().begin(), part->header.tensors().end());
    }
    return tensors;
}

std::int64_t elementsIn(const Shape& shape) {
    return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

Shape squeezed(Shape shape) {
    std::erase(shape, 1);
    return shape;
}

// The shape of the file's tensor that holds one of ours.
Shape storedShapeOf(const GgufPlace& place, Shape shape) {
    if (place.form == GgufPlace::Form::Transposed || place.form == GgufPlace::Form::ReversedAndTransposed) {
        std::ranges::reverse(shape);
    }
    if (place.storedRows > 0) {
        shape.front() = place.storedRows;
    }
    if (place.experts > 0) {
        shape.insert(shape.begin(), place.experts);
    }
    return shape;
}

class GgufSource final : public TensorSource {
public:
    GgufSource(GgufParts parts, const GgufTensors& tensors, GgufSpec spec)
        : parts_(std::move(parts)), spec_(std::move(spec.model)), names_(spec_, tensors, spec.predictionLayers) {
        for (const auto& part : parts_) {
            names_.requireKnownTensors(part->header);
            addTensors(*part);
        }
        for (LayerSpec& layer : spec_.layers) {
            if (auto* attention = std::get_if<AttentionSpec>(&layer.mixer)) {
                readDivisors(attention->rope);
            }
        }
    }

    const GgufHeader& header() const { return parts_.front()->header; }
    const ModelSpec& spec() const { return spec_; }

    bool contains(const std::string& name) const override {
        const std::optional<GgufPlace> place = names_.placeOf(name);
        return place && entries_.contains(place->name);
    }

    // Matrices are always slices of the mapping. Only small tensors come in a form that has to be undone in a copy.
    Tensor get(const std::string& name, const Shape& shape) override {
        const GgufPlace place = names_.placeOf(name).value_or(GgufPlace{name});
        if (place.form == GgufPlace::Form::Same || place.form == GgufPlace::Form::Reshaped) {
            Tensor tensor = take(place, shape);
            if (shape.size() == 2) {
                tensor.rowScales = takeScale(place);
            }
            return tensor;
        }
        std::vector<float>& values = restored_[name];
        if (std::ssize(values) != elementsIn(shape)) {
            values = restore(place, shape);
        }
        return {WeightType::F32, std::as_bytes(std::span(values))};
    }

    // An adapter may replace the embedding table and the head, so those two may be unused.
    void requireNoneLeftOver() const override {
        for (const auto& [name, entry] : entries_) {
            if (!entry.taken && name != "token_embd.weight" && name != "output.weight" && name != "output.scale") {
                names_.refuseLeftOver(name, entry.part->header.source());
            }
        }
    }

    bool isConverted() const override { return true; }

    void requireIntact() const override {
        for (const auto& part : parts_) {
            part->mapping.requireIntact();
        }
    }

private:
    struct Entry {
        const GgufFile* part = nullptr;
        Shape shape;
        Tensor tensor;
        bool taken = false;
    };

    void addTensors(const GgufFile& part) {
        const std::string& file = part.header.source();
        const std::span<const std::byte> bytes = part.mapping.bytes();
        std::uint64_t expectedBytes = 0;
        for (const auto& [name, tensor] : part.header.tensors()) {
            if (names_.isUnread(name)) {
                continue;
            }
            const WeightType type = weightTypeOf(name, tensor, file);
            const std::uint64_t start = part.header.dataOffset() + tensor.offset;
            const auto size = static_cast<std::uint64_t>(weightBytes(type, tensor.elements));
            expectedBytes = std::max(expectedBytes, start + size);
            if (expectedBytes <= bytes.size() &&
                !entries_.emplace(name, Entry{&part, tensor.shape, {type, bytes.subspan(start, size)}}).second) {
                throw Error("{}: {} is in an earlier part too. Check that all parts belong to the same model.", file,
                            printableName(name));
            }
        }
        if (expectedBytes > bytes.size()) {
            throw Error("{} is cut short: it should have at least {} bytes, but has {}. Download it again.", file,
                        expectedBytes, bytes.size());
        }
    }

    Tensor take(const GgufPlace& place, const Shape& shape) {
        const auto found = entries_.find(place.name);
        if (found == entries_.end()) {
            throw Error("{} has no tensor {}, which its metadata calls for. Get another conversion of the model.",
                        header().source(), place.name);
        }
        Entry& entry = found->second;
        const WeightType type = entry.tensor.type;
        const Shape stored = storedShapeOf(place, shape);
        const int block = factsOf(type).blockWeights;
        const bool isAlike = place.form == GgufPlace::Form::Reshaped ? elementsIn(entry.shape) == elementsIn(stored)
                                                                     : squeezed(entry.shape) == squeezed(stored);
        // A slice must lie within the tensor, and must not cut through a quantised block.
        const bool isWithin = place.storedRows == 0 || place.firstRow + shape.front() <= place.storedRows;
        const bool hasWholeBlocks = shape.back() % block == 0 && (shape.size() > 1 || place.firstRow % block == 0);
        if (!isAlike || !isWithin || !hasWholeBlocks) {
            throw Error("{}: {} has the shape [{}], but the model calls for [{}]{}. Get another conversion of it.",
                        entry.part->header.source(), place.name, fmt::join(entry.shape, ", "), fmt::join(stored, ", "),
                        isAlike && isWithin ? " in a type without blocks" : "");
        }
        entry.taken = true;
        const std::int64_t firstRow = place.expert * std::max(place.storedRows, shape.front()) + place.firstRow;
        const std::int64_t elements = elementsIn(shape);
        return {type, entry.tensor.bytes.subspan(weightBytes(type, elements / shape.front() * firstRow),
                                                 weightBytes(type, elements))};
    }

    std::vector<float> takeFloats(const std::string& ggufName, const Shape& shape) {
        const Tensor tensor = take({ggufName}, shape);
        std::vector<float> values(elementsIn(shape));
        widenRow(tensor.bytes.data(), tensor.type, 0, values);
        return values;
    }

    // NVFP4 and F8_E4M3 reach their size through a scale for each matrix, which the converter leaves out if it is 1.
    std::span<const float> takeScale(const GgufPlace& place) {
        const std::optional<std::string> name = names_.scalesOf(place.name);
        if (!name || !entries_.contains(*name)) {
            return {};
        }
        std::vector<float>& scales = scales_[*name];
        if (scales.empty()) {
            scales = takeFloats(*name, {std::max(place.experts, 1)});
        }
        return std::span(scales).subspan(place.expert, 1);
    }

    std::vector<float> restore(const GgufPlace& place, const Shape& shape) {
        if (place.form == GgufPlace::Form::SplitByLayer) {
            const Shape each(shape.begin() + 1, shape.end());
            std::vector<float> values = takeFloats(place.name, each);
            for (const std::string& name : place.laterNames) {
                std::ranges::copy(takeFloats(name, each), std::back_inserter(values));
            }
            return values;
        }
        std::vector<float> values = takeFloats(place.name, storedShapeOf(place, shape));
        if (place.form == GgufPlace::Form::NegativeExponential) {
            if (!std::ranges::all_of(values, [](float value) { return value <= 0; })) {
                throw Error("{}: {} holds a decay rate that is not negative. Get another conversion of the model.",
                            header().source(), place.name);
            }
            std::ranges::transform(values, values.begin(), [](float value) { return std::log(-value); });
            return values;
        }
        if (place.form == GgufPlace::Form::ReversedAndTransposed) {
            for (auto row = values.begin(); row != values.end(); row += shape.front()) {
                std::reverse(row, row + shape.front());
            }
        }
        return transposed(values, static_cast<int>(shape.back()));
    }

    std::vector<double> takeDivisors(const char* ggufName, std::int64_t pairs) {
        const std::vector<float> divisors = takeFloats(ggufName, {pairs});
        if (!std::ranges::all_of(divisors, [](float divisor) { return divisor > 1e-9F; })) {
            throw Error("{}: {} holds a factor that is not positive. Download the file again.", header().source(),
                        ggufName);
        }
        return {divisors.begin(), divisors.end()};
    }

    void readDivisors(RopeSpec& rope) {
        const std::int64_t pairs = std::ssize(rope.divisors);
        if (rope.kind == RopeSpec::Kind::LongRope) {
            rope.divisors = takeDivisors(shortRopeDivisorsTensor, pairs);
            rope.longDivisors = takeDivisors(longRopeDivisorsTensor, pairs);
        } else if (pairs > 0) {
            rope.divisors = takeDivisors(ropeDivisorsTensor, pairs);
            // Proportional RoPE marks the pairs that it leaves still with 1e30.
            const auto lastTurning = std::find_if(rope.divisors.rbegin(), rope.divisors.rend(),
                                                  [](double divisor) { return divisor < 1e29; });
            rope.stillPairs = static_cast<int>(lastTurning - rope.divisors.rbegin());
        }
    }

    GgufParts parts_;
    ModelSpec spec_;
    GgufNames names_;
    std::map<std::string, Entry> entries_;                // by GGUF's names
    std::map<std::string, std::vector<float>> scales_;    // by GGUF's names
    std::map<std::string, std::vector<float>> restored_;  // by Transformers' names
};

}  // namespace

GgufSummary summariseGguf(const GgufHeader& header) {
    GgufSpec spec = readGgufSpec(header, header.tensors());
    GgufNames(spec.model, header.tensors(), spec.predictionLayers).requireKnownTensors(header);
    if (hasGgufTokenizer(header)) {
        requireKnownGgufTokenizer(header);
    }
    return {std::move(spec.model), weightTypeNameOf(header)};
}

GgufModel openGguf(const std::filesystem::path& file) {
    GgufParts parts = openAllParts(file);
    const GgufTensors tensors = tensorsOfAll(parts);
    GgufSpec spec = readGgufSpec(parts.front()->header, tensors);
    auto source = std::make_unique<GgufSource>(std::move(parts), tensors, std::move(spec));
    ModelConfig config{source->spec(), readGgufGeneration(source->header())};
    return {std::move(config), std::move(source)};
}

}  // namespace kvscope
