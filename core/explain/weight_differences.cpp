#include "explain/weight_differences.h"

#include "explain/weight_digest.h"
#include "model/stored_names.h"
#include "plain_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>

namespace kvscope {
namespace {

constexpr const char* headWeightName = "lm_head.weight";
constexpr std::array<std::string_view, 2> loraEndings{".lora_A.weight", ".lora_B.weight"};

enum class WeightMatch { Equal, Changed, Resized, Unknown };

struct OwnWeight {
    Tensor tensor;
    Shape shape;
};

using OwnWeights = std::map<std::string, OwnWeight>;

// Notes every tensor that a load asks for. An adapter's matrices are named as in a recording.
class WeightLister final : public TensorSource {
public:
    explicit WeightLister(TensorSource& tensors) : tensors_(tensors) {}

    bool contains(const std::string& name) const override { return tensors_.contains(name); }

    Tensor get(const std::string& name, const Shape& shape) override {
        return (weights[name] = {tensors_.get(name, shape), shape}).tensor;
    }

    std::optional<LowRankUpdate> updateOf(const std::string& module, int rows, int columns) override {
        const auto update = tensors_.updateOf(module, rows, columns);
        if (update) {
            weights[module + std::string(loraEndings[0])] = {update->down, {update->rank, columns}};
            weights[module + std::string(loraEndings[1])] = {update->up, {rows, update->rank}};
        }
        return update;
    }

    OwnWeights weights;

private:
    TensorSource& tensors_;
};

// The name by which WeightLister knows a recorded weight. PEFT names a table's LoRA matrices in a way of their own.
std::string listedNameOf(const RecordedWeight& weight) {
    std::string name = usualTensorName(weight.name);
    if (name.ends_with(".lora_embedding_A") || name.ends_with(".lora_embedding_B")) {
        return name.substr(0, name.rfind('.')).append(loraEndings[name.ends_with('A') ? 0 : 1]);
    }
    return name;
}

// Gives "layers.0.mlp.up_proj" for one of that module's LoRA matrices, and is empty for any other weight.
std::string loraModuleOf(const std::string& name) {
    const bool isLora = name.ends_with(loraEndings[0]) || name.ends_with(loraEndings[1]);
    return isLora ? name.substr(0, name.size() - loraEndings[0].size()) : std::string();
}

// Gives "layers.3." for a weight of that layer, and is empty for one outside the layers.
std::string layerPrefixOf(const std::string& name) {
    const bool isInLayer = name.starts_with("layers.") || name.starts_with("h.");
    return isInLayer ? name.substr(0, name.find('.', name.find('.') + 1) + 1) : std::string();
}

// A double, since a recorded shape may overflow an integer.
double elementCountOf(std::span<const std::int64_t> shape) {
    return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies());
}

std::optional<WeightType> floatTypeNamed(std::string_view dtype) {
    constexpr std::array types{WeightType::F32, WeightType::F16, WeightType::BF16};  // in the order of Precision
    const auto precision = enumNamed<Precision>(precisionNames, dtype);
    return precision ? std::optional(types.at(static_cast<std::size_t>(*precision))) : std::nullopt;
}

// One way in which stored matrices may make up a weight in memory.
using Arrangement = std::vector<DigestPart>;

// Transformers stacks a projection of all experts in one weight. `members` are ours, expert by expert, with
// `partsEach` for each: the gate and the up projection are fused. The result is empty if no arrangement has that shape.
std::vector<Arrangement> arrangementsOfStack(std::span<const OwnWeight* const> members, std::int64_t partsEach,
                                             const Shape& stackShape) {
    const Shape& shape = members.front()->shape;
    const std::int64_t experts = std::ssize(members) / partsEach;
    const std::int64_t rows = shape.size() == 2 ? shape.front() : 1;
    const std::int64_t columns = shape.back();
    std::vector<Arrangement> arrangements;
    const auto add = [&](const Shape& whole, std::int64_t expertStep, std::int64_t partStep, std::int64_t rowStep,
                         std::int64_t columnStep) {
        if (whole != stackShape) {
            return;
        }
        Arrangement& parts = arrangements.emplace_back();
        for (std::int64_t index = 0; index < std::ssize(members); ++index) {
            parts.push_back({.tensor = members[index]->tensor,
                             .rows = rows,
                             .columns = columns,
                             .firstRow = index / partsEach * expertStep + index % partsEach * partStep,
                             .rowStep = rowStep,
                             .columnStep = columnStep});
        }
    };
    if (shape.size() == 1) {
        add({experts, partsEach * columns}, 1, 0, 0, 0);
    } else {
        add({experts, partsEach * rows, columns}, partsEach * rows, rows, 1, 0);
        add({experts, columns, partsEach * rows}, columns, 0, 0, 1);  // gpt-oss keeps each expert transposed
    }
    return arrangements;
}

class WeightComparer {
public:
    WeightComparer(const RecordedModel& recorded, Model& model, const std::stop_token& stop)
        : recorded_(recorded), stop_(stop), tableName_(std::string(model.spec.names.embedding) + ".weight"),
          isConverted_(model.tensors->isConverted()),
          hasOriginalValues_(!isConverted_ && recorded.quantisation.empty() &&
                             std::ranges::none_of(model.weights.types, isQuantised)) {
        WeightLister lister(*model.tensors);
        checkWeights(model.spec, lister);
        own_ = std::move(lister.weights);
        for (const auto& [name, weight] : own_) {
            ownLayers_.insert(layerPrefixOf(name));
            adaptedModules_.insert(loraModuleOf(name));
        }
        for (const RecordedWeight& weight : recorded.weights) {
            const std::string& name = names_.emplace_back(listedNameOf(weight));
            recordedByName_.emplace(name, &weight);
            recordedLayers_.insert(layerPrefixOf(name));
            adaptedModules_.insert(loraModuleOf(name));
        }
        recordedLayers_.erase("");
        adaptedModules_.erase("");
    }

    WeightDifferences compare() {
        WeightDifferences differences;
        const auto note = [&](const std::string& name, WeightMatch match) {
            differences.compared += match == WeightMatch::Equal || match == WeightMatch::Changed ? 1 : 0;
            if (match == WeightMatch::Changed) {
                differences.changed.push_back(name);
            } else if (match != WeightMatch::Equal) {
                (match == WeightMatch::Resized ? differences.resized : differences.uncompared).push_back(name);
            }
        };
        for (std::size_t index = 0; index < names_.size(); ++index) {
            if (const std::string& name = names_[index]; !belongsToOtherMedia(name)) {
                note(recorded_.weights[index].name, loraModuleOf(name).empty() ? baseMatch(name) : loraMatch(name));
            }
        }
        for (const auto& [name, weight] : own_) {
            // A recording whose layers go by names that we do not know says nothing about how many it has.
            const std::string layer = layerPrefixOf(name);
            if (!layer.empty() && !recordedLayers_.empty() && !recordedLayers_.contains(layer)) {
                note(name, WeightMatch::Changed);
            } else if (!loraModuleOf(name).empty() && !recordedByName_.contains(name)) {
                note(name, loneLoraMatch(loraModuleOf(name)));
            }
        }
        return differences;
    }

private:
    bool isTable(const std::string& name) const { return name == tableName_ || name == headWeightName; }

    // A merged adapter changes the weight of its module, and of one that is tied to it.
    bool mayHoldMergedAdapter(const std::string& name) const {
        const auto isAdapted = [&](const std::string& weight) {
            return adaptedModules_.contains(weight.substr(0, weight.rfind('.')));
        };
        return isTable(name) ? isAdapted(tableName_) || isAdapted(headWeightName) : isAdapted(name);
    }

    WeightMatch baseMatch(const std::string& name) {
        const auto [known, isNew] = baseMatches_.try_emplace(name);
        if (isNew) {
            known->second = findBaseMatch(name);
        }
        return known->second;
    }

    WeightMatch findBaseMatch(const std::string& name) const {
        // A tied head is listed only as the table, on either side.
        auto recorded = recordedByName_.find(name);
        if (recorded == recordedByName_.end() && name == headWeightName) {
            recorded = recordedByName_.find(tableName_);
        }
        if (recorded == recordedByName_.end()) {
            return WeightMatch::Unknown;
        }
        const RecordedWeight& weight = *recorded->second;
        if (const std::string layer = layerPrefixOf(name); !layer.empty() && !ownLayers_.contains(layer)) {
            return WeightMatch::Changed;
        }
        const auto own = own_.find(name == headWeightName && !own_.contains(name) ? tableName_ : name);
        if (own == own_.end()) {
            return stackMatch(name, weight);
        }
        const Shape& shape = own->second.shape;
        if (weight.shape == shape) {
            return digestMatch(weight, {wholeOf(own->second)}, hasOriginalValues_ && !mayHoldMergedAdapter(name));
        }
        if ((isTable(name) || name == "embed_tokens_per_layer.weight") && weight.shape.size() == 2 &&
            weight.shape[1] == shape[1]) {
            return isConverted_ ? WeightMatch::Unknown : WeightMatch::Resized;  // a converter may pad the vocabulary
        }
        return shapeMatch(weight, shape.size(), elementCountOf(shape));
    }

    WeightMatch stackMatch(const std::string& name, const RecordedWeight& weight) const {
        const std::string prefix = name.substr(0, name.rfind('.') + 1);
        std::string projection = name.substr(prefix.size());
        const bool isBias = projection.ends_with("_bias");
        projection.resize(projection.size() - (isBias ? std::string_view("_bias").size() : 0));
        const auto parts =
            projection == "gate_up_proj" ? std::vector<std::string>{"gate_proj", "up_proj"} : std::vector{projection};
        std::vector<const OwnWeight*> members;
        while (prefix.ends_with(".experts.")) {
            const auto member =
                own_.find(fmt::format("{}{}.{}.{}", prefix, members.size() / parts.size(),
                                      parts[members.size() % parts.size()], isBias ? "bias" : "weight"));
            if (member == own_.end()) {
                break;
            }
            members.push_back(&member->second);
        }
        if (members.empty()) {
            return WeightMatch::Unknown;
        }
        const std::vector<Arrangement> arrangements = arrangementsOfStack(members, std::ssize(parts), weight.shape);
        if (arrangements.empty()) {
            const Shape& shape = members.front()->shape;
            return shapeMatch(weight, shape.size() + 1, elementCountOf(shape) * static_cast<double>(members.size()));
        }
        return digestMatch(weight, arrangements, hasOriginalValues_, true);
    }

    WeightMatch loraMatch(const std::string& name) {
        const RecordedWeight& weight = *recordedByName_.at(name);
        const std::string module = loraModuleOf(name);
        if (const auto own = own_.find(name); own != own_.end()) {
            const Shape& shape = own->second.shape;
            return weight.shape == shape ? digestMatch(weight, {wholeOf(own->second)}, true)
                                         : shapeMatch(weight, shape.size(), elementCountOf(shape));
        }
        for (const std::string_view ending : loraEndings) {
            const auto half = recordedByName_.find(module + std::string(ending));
            if (half == recordedByName_.end() || !half->second->digest) {
                return WeightMatch::Unknown;
            }
            if (*half->second->digest == WeightDigest{}) {
                return WeightMatch::Equal;  // an adapter that is not trained yet has a matrix of zeros, and adds
                                            // nothing
            }
        }
        return loneLoraMatch(module);
    }

    // Unless the module's own weight is equal, the side without the adapter may have merged it.
    WeightMatch loneLoraMatch(const std::string& module) {
        return baseMatch(module + ".weight") == WeightMatch::Equal ? WeightMatch::Changed : WeightMatch::Unknown;
    }

    // For a weight whose shape is not ours. Packing, sharding and rearranging change a shape too.
    static WeightMatch shapeMatch(const RecordedWeight& weight, std::size_t dimensions, double elements) {
        const bool isPlain = weight.digest && floatTypeNamed(weight.dtype) && weight.shape.size() == dimensions;
        const double recorded = elementCountOf(weight.shape);
        return isPlain && recorded > 0 && recorded != elements ? WeightMatch::Changed : WeightMatch::Unknown;
    }

    static Arrangement wholeOf(const OwnWeight& weight) {
        const std::int64_t columns = weight.shape.back();
        return {{weight.tensor, static_cast<std::int64_t>(elementCountOf(weight.shape)) / columns, columns}};
    }

    // `isProof` says whether another digest shows that the weight was changed. In a stack, only another first number
    // does, since that is the same in any arrangement.
    WeightMatch digestMatch(const RecordedWeight& weight, const std::vector<Arrangement>& arrangements, bool isProof,
                            bool isStack = false) const {
        const auto type = floatTypeNamed(weight.dtype);
        const Arrangement& first = arrangements.front();
        const auto isPacked = [](const DigestPart& part) {
            return isQuantised(part.tensor.type) || !part.tensor.rowScales.empty();
        };
        if (!type || !weight.digest || std::ranges::any_of(first, isPacked)) {
            return WeightMatch::Unknown;
        }
        // A script may have loaded the model in a narrow type, and converted it afterwards.
        for (const WeightType through : {WeightType::F32, WeightType::BF16, WeightType::F16}) {
            if (through != WeightType::F32 && (through == *type || through == first.front().tensor.type)) {
                continue;
            }
            for (const Arrangement& parts : arrangements) {
                const WeightDigest digest = digestOfParts(parts, through, *type, stop_);
                if (digest == *weight.digest) {
                    return WeightMatch::Equal;
                }
                if (digest[0] != (*weight.digest)[0]) {
                    break;
                }
                isProof = isProof && !isStack;
            }
        }
        return isProof ? WeightMatch::Changed : WeightMatch::Unknown;
    }

    const RecordedModel& recorded_;
    const std::stop_token& stop_;
    std::string tableName_;
    bool isConverted_;
    bool hasOriginalValues_;  // a quantiser may also round or rescale the weights that it leaves as floats
    OwnWeights own_;
    std::vector<std::string> names_;  // of the recorded weights, as WeightLister knows them
    std::map<std::string, const RecordedWeight*> recordedByName_;
    std::set<std::string> ownLayers_;
    std::set<std::string> recordedLayers_;
    std::set<std::string> adaptedModules_;  // on either side
    std::map<std::string, WeightMatch> baseMatches_;
};

}  // namespace

WeightDifferences compareWeights(const RecordedModel& recorded, Model& model, const std::stop_token& stop) {
    WeightDifferences differences = WeightComparer(recorded, model, stop).compare();
    model.tensors->requireIntact();
    return differences;
}

}  // namespace kvscope
