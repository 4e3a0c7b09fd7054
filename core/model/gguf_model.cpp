#include "model/gguf_model.h"

#include "cpu/rows.h"
#include "gguf/gguf_file.h"
#include "model/gguf_config.h"
#include "model/gguf_tensors.h"
#include "text/tokenizer/gguf_tokenizer.h"

#include <fmt/format.h>

#include <algorithm>

namespace kvscope {
namespace {

class GgufSource final : public TensorSource {
public:
    explicit GgufSource(const std::filesystem::path& anyPart) {
        parts_.push_back(openFirstGgufPart(anyPart));
        for (int number = 1; number < ggufPartCount(header()); ++number) {
            parts_.push_back(openGgufPart(*parts_.front(), number));
        }
        GgufTensors tensors;
        for (const auto& part : parts_) {
            tensors.insert(part->header.tensors().begin(), part->header.tensors().end());
        }
        spec_ = readGgufSpec(header(), tensors);
        for (const auto& part : parts_) {
            requireKnownTensors(part->header, spec_);
            addTensors(*part);
        }
        readRopeDivisors();
    }

    const GgufHeader& header() const { return parts_.front()->header; }
    const ModelSpec& spec() const { return spec_; }

    bool contains(const std::string& name) const override { return entries_.contains(ggufNameOf(name, spec_)); }

    Tensor get(const std::string& name, const Shape& shape) override {
        const std::string ggufName = ggufNameOf(name, spec_);
        return take(ggufName.empty() ? name : ggufName, shape);
    }

    // An adapter may replace the embedding table and the head, so those two may be unused.
    void requireNoneLeftOver() const override {
        for (const auto& [name, entry] : entries_) {
            if (!entry.taken && name != "token_embd.weight" && name != "output.weight") {
                refuseLeftOverTensor(name, spec_, entry.part->header.source());
            }
        }
    }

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
            if (isGgufVisionTensor(name)) {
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

    Tensor take(const std::string& ggufName, const Shape& shape) {
        const auto found = entries_.find(ggufName);
        if (found == entries_.end()) {
            throw Error("{} has no tensor {}, which its metadata calls for. Get another conversion of the model.",
                        header().source(), ggufName);
        }
        Entry& entry = found->second;
        if (entry.shape != shape) {
            throw Error("{}: {} has the shape [{}], but the model calls for [{}]. Get another conversion of it.",
                        entry.part->header.source(), ggufName, fmt::join(entry.shape, ", "), fmt::join(shape, ", "));
        }
        entry.taken = true;
        return entry.tensor;
    }

    std::vector<double> takeDivisors(const char* ggufName, int headDim) {
        std::vector<float> divisors(headDim / 2);
        const Tensor tensor = take(ggufName, {std::ssize(divisors)});
        widenRow(tensor.bytes.data(), tensor.type, 0, divisors);
        if (!std::ranges::all_of(divisors, [](float divisor) { return divisor > 1e-9F; })) {
            throw Error("{}: {} holds a factor that is not positive. Download the file again.", header().source(),
                        ggufName);
        }
        return {divisors.begin(), divisors.end()};
    }

    void readRopeDivisors() {
        for (LayerSpec& layer : spec_.layers) {
            auto& attention = std::get<AttentionSpec>(layer.mixer);
            if (attention.rope.kind == RopeSpec::Kind::LongRope) {
                attention.rope.divisors = takeDivisors(shortRopeDivisorsTensor, attention.headDim);
                attention.rope.longDivisors = takeDivisors(longRopeDivisorsTensor, attention.headDim);
            } else if (attention.rope.kind != RopeSpec::Kind::None && entries_.contains(ropeDivisorsTensor)) {
                attention.rope.divisors = takeDivisors(ropeDivisorsTensor, attention.headDim);
            }
        }
    }

    std::vector<std::unique_ptr<GgufFile>> parts_;
    ModelSpec spec_;
    std::map<std::string, Entry> entries_;  // by GGUF's names
};

}  // namespace

GgufSummary summariseGguf(const GgufHeader& header) {
    ModelSpec spec = readGgufSpec(header, header.tensors());
    requireKnownTensors(header, spec);
    if (hasGgufTokenizer(header)) {
        requireKnownGgufTokenizer(header);
    }
    return {std::move(spec), weightTypeNameOf(header)};
}

GgufModel openGguf(const std::filesystem::path& file) {
    auto source = std::make_unique<GgufSource>(file);
    ModelConfig config{source->spec(), readGgufGeneration(source->header())};
    return {std::move(config), std::move(source)};
}

}  // namespace kvscope
