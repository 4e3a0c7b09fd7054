#include "model/model_outline.h"

#include "error.h"
#include "files.h"
#include "gguf/gguf_file.h"
#include "model/config.h"
#include "model/config_types.h"
#include "model/gguf_config.h"
#include "model/gguf_names.h"
#include "model/gguf_tensors.h"
#include "model/safetensors.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

namespace kvscope {
namespace {

// The assembler makes a model's vectors and row scales in earnest, and here no file's size bounds them. The limits are
// on their floats. The largest public models stay below a third of each.
constexpr double mostFloatsInVector = 1 << 26;
constexpr double mostFloatsInAll = 1U << 31U;
constexpr double mostOutlinedBytes = 0x1p50;

// Tensors that have a type and no bytes. A tied head is not among them.
class TensorShapes final : public TensorSource {
public:
    TensorShapes(LoadedForms forms, std::string source) : forms_(std::move(forms)), source_(std::move(source)) {}

    bool contains(const std::string& /*name*/) const override { return false; }

    Tensor get(const std::string& name, const Shape& shape) override {
        static constexpr float anyScale = 1;
        constexpr double floatsWorthOneCall = 1024;
        const LoadedForm form = forms_(name, shape);
        double elements = 1;
        for (const std::int64_t size : shape) {
            elements *= static_cast<double>(size);
        }
        const bool isMatrix = shape.size() == 2 && name.ends_with(".weight");
        const double floats = !isMatrix ? elements : form.hasRowScales ? static_cast<double>(shape[0]) : 0;
        floats_ += floats + floatsWorthOneCall;
        elements_ += elements;
        requireWithinLimits(floats <= mostFloatsInVector && floats_ <= mostFloatsInAll &&
                            elements_ * sizeof(float) <= mostOutlinedBytes);
        copiedBytes_ += form.isCopy ? weightBytes(form.type, static_cast<std::int64_t>(elements)) : 0;
        return {form.type, {}, {&anyScale, form.hasRowScales ? 1U : 0U}};
    }

    std::uint64_t copiedBytes() const override { return copiedBytes_; }

    void requireWithinLimits(bool isWithin) const {
        if (!isWithin) {
            throw Error("{} describes a model that is far larger than any real one. Check its sizes.", source_);
        }
    }

private:
    LoadedForms forms_;
    std::string source_;
    double floats_ = 0;
    double elements_ = 0;
    std::uint64_t copiedBytes_ = 0;
};

ModelOutline outlineOfTensors(ModelSpec spec, TensorSource& tensors) {
    ModelOutline outline{.spec = std::move(spec)};
    outline.weights = checkWeights(outline.spec, tensors);
    outline.copiedBytes = tensors.copiedBytes();
    return outline;
}

ModelOutline outlineOfForms(const ModelSpec& spec, LoadedForms forms, const std::string& source) {
    TensorShapes tensors(std::move(forms), source);
    for (const LayerSpec& layer : spec.layers) {
        // The biases and the scales of a layer's experts are joined into one vector.
        if (const ExpertsSpec* experts = layer.experts()) {
            const int rows = std::max({spec.hidden, experts->width, experts->latentWidth});
            tensors.requireWithinLimits(static_cast<double>(experts->routing.experts) * rows <= mostFloatsInVector);
        }
    }
    return outlineOfTensors(spec, tensors);
}

}  // namespace

ModelOutline outlineFromConfig(const Json& config, const std::string& source) {
    ModelSpec spec = parseModelSpec(config, source);
    const JsonSection root(config, source);
    spec.tiedEmbeddings = spec.tiedEmbeddings && !hasOwnHeadByDefault(root);
    ModelOutline outline = outlineOfForms(spec, loadedFormsOf(root, spec), source);
    outline.isFromConfig = true;
    if (!namedFloatTypeOf(root)) {
        outline.notes.push_back(fmt::format(
            "The config names no dtype that KVScope runs, so the weights that are not quantised count as {}.",
            factsOf(floatTypeOf(root, spec)).name));
    }
    return outline;
}

ModelOutline outlineFromSafetensors(const std::filesystem::path& folder, const std::stop_token& stop) {
    const auto path = folder / "config.json";
    return outlineOfTensors(parseModelSpec(readConfigJson(path), toUtf8(path)), *openSafetensorsForSizes(folder, stop));
}

ModelOutline outlineFromGguf(std::span<const GgufHeader> parts) {
    const std::string& source = parts.front().source();
    GgufTensors tensors;
    for (const GgufHeader& part : parts) {
        tensors.insert(part.tensors().begin(), part.tensors().end());
    }
    const GgufSpec spec = readGgufSpec(parts.front(), tensors);
    const GgufNames names(spec.model, tensors, spec.predictionLayers);
    for (const GgufHeader& part : parts) {
        names.requireKnownTensors(part);
    }
    const bool lacksParts = std::ssize(parts) < ggufPartCount(parts.front());
    std::map<std::string, LoadedForm> latest;  // by what follows "blk.N" in a name
    const auto formOf = [&](const std::string& name, const Shape& shape) {
        const std::string stored = names.placeOf(name).value_or(GgufPlace{name}).name;
        LoadedForm& form = latest[stored.substr(stored.starts_with("blk.") ? stored.find('.', 4) : 0)];
        if (const auto found = tensors.find(stored); found != tensors.end()) {
            const std::optional<std::string> scales = names.scalesOf(stored);
            form = {weightTypeOf(stored, found->second, source),
                    shape.size() == 2 && scales && tensors.contains(*scales)};
        } else if (!lacksParts) {
            throw Error("{} has no tensor {}, which its metadata calls for. Get another conversion of the model.",
                        source, stored);
        }
        return form;
    };
    return outlineOfForms(spec.model, formOf, source);
}

}  // namespace kvscope
