#include "model/adapter.h"

#include "error.h"
#include "files.h"
#include "model/adapter_config.h"
#include "model/gguf_names.h"
#include "model/safetensors_file.h"
#include "model/stored_names.h"

#include <fmt/format.h>

#include <array>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

constexpr const char* headName = "lm_head.weight";
constexpr std::int64_t maxVocabulary = 1 << 24;

fs::path weightsFileIn(const fs::path& folder) {
    if (isPresent(folder / "adapter_model.safetensors")) {
        return folder / "adapter_model.safetensors";
    }
    if (isPresent(folder / "adapter_model.bin")) {
        throw Error("{} holds its weights as a PyTorch pickle (adapter_model.bin), which can run code and is not read. "
                    "Get the safetensors version, or save it again with PEFT.",
                    toUtf8(folder));
    }
    throw Error("{} has no adapter_model.safetensors. Download the adapter's weights into it.", toUtf8(folder));
}

bool removeSuffix(std::string& text, std::string_view suffix) {
    const bool hasIt = text.ends_with(suffix);
    text.resize(text.size() - (hasIt ? suffix.size() : 0));
    return hasIt;
}

std::string moduleOf(const std::string& tensorName) {
    return tensorName.substr(0, tensorName.rfind('.'));
}

// One module's pair of low-rank matrices.
struct StoredUpdate {
    std::string wholeModuleName;
    const StoredTensor* down = nullptr;
    const StoredTensor* up = nullptr;
};

// What the adapter has saved in place of one of the base's tensors.
struct Replacement {
    const StoredTensor* trained = nullptr;  // a trained copy that only this module uses
    const StoredTensor* shared = nullptr;   // the base's tensor, perhaps resized; a module tied to it changes too
};

class AdaptedTensors final : public TensorSource {
public:
    AdaptedTensors(const fs::path& folder, std::unique_ptr<TensorSource> base, BaseFormat format, const ModelSpec& spec)
        : config_(folder), file_(weightsFileIn(folder)), base_(std::move(base)), format_(format),
          tableName_(std::string(spec.names.embedding) + ".weight"), baseTableShape_{spec.vocabulary, spec.hidden},
          paddingRows_(spec.paddingRows), tied_(spec.tiedEmbeddings && !base_->contains(headName)) {
        for (const StoredTensor& tensor : file_.tensors()) {
            add(tensor);
        }
        if (unused_.empty()) {
            throw Error("{} holds no tensor of a text model, so it would change nothing. Save the adapter again.",
                        toUtf8(weightsFileIn(folder)));
        }
        for (const auto& [module, update] : updates_) {
            if (format == BaseFormat::Gguf && ggufReordersModule(spec, module)) {
                throw Error("{} changes {}, whose weights a GGUF file holds in another order. Use the base's "
                            "safetensors, or merge the adapter into the base before converting it.",
                            toUtf8(folder), module);
            }
        }
        for (const std::string& name : tableNames()) {
            if (config_.trainsCopyOf(moduleOf(name)) && replacementOf(name).trained == nullptr) {
                throw Error(
                    "{} lists {} in modules_to_save, but the adapter's weights lack it. Save the adapter again.",
                    toUtf8(folder / adapterConfigName), moduleOf(name));
            }
        }
    }

    int vocabulary() const {
        for (const std::string& name : tableNames()) {
            if (const StoredTensor* table = savedFor(name)) {
                const std::int64_t rows = table->shape.size() == 2 ? table->shape[0] - paddingOf(name) : 0;
                if (rows >= 1 && rows <= maxVocabulary && table->shape[1] == baseTableShape_[1]) {
                    table->asFloats();
                    return static_cast<int>(rows);
                }
            }
        }
        return static_cast<int>(baseTableShape_[0]);
    }

    bool contains(const std::string& name) const override {
        return base_->contains(name) || (name == headName && savedFor(name) != savedFor(tableName_));
    }

    Tensor get(const std::string& name, const Shape& shape) override {
        const bool isTable = name == tableName_ || name == headName;
        const bool isReplaceable = isTable || (shape.size() == 1 && format_ == BaseFormat::Safetensors);
        if (const StoredTensor* saved = isReplaceable ? savedFor(name) : nullptr) {
            std::erase_if(unused_, [&](const auto& entry) { return entry.first == name || entry.second == saved; });
            const Tensor replacement = floatsOf(*saved, shape);
            if (!isTable && base_->contains(name)) {
                base_->get(name, shape);  // or the base would count its own as left over
            }
            return replacement;
        }
        return isTable ? baseTable(tied_ ? tableName_ : name, shape[0]) : base_->get(name, shape);
    }

    std::optional<LowRankUpdate> updateOf(const std::string& module, int rows, int columns) override {
        const auto found = updates_.find(module);
        if (found == updates_.end()) {
            return std::nullopt;
        }
        unused_.erase(module);
        const auto& [wholeName, down, up] = found->second;
        if (down == nullptr || up == nullptr) {
            const StoredTensor& alone = down != nullptr ? *down : *up;
            throw Error("{}: {} lacks its {} matrix. Save the adapter again.", alone.file, alone.name,
                        down != nullptr ? 'B' : 'A');
        }
        const int rank = config_.rankOf(wholeName);
        if (down->shape.size() == 2 && down->shape[0] != rank) {
            throw Error("{}: {} has the rank {}, but {} gives it {}. Check that both belong to the same adapter.",
                        down->file, down->name, down->shape[0], adapterConfigName, rank);
        }
        return LowRankUpdate{floatsOf(*down, {rank, columns}), floatsOf(*up, {rows, rank}), rank,
                             config_.scaleOf(wholeName)};
    }

    void requireNoneLeftOver() const override {
        base_->requireNoneLeftOver();
        if (unused_.empty()) {
            return;
        }
        const auto& [name, tensor] = *unused_.begin();
        if (base_->contains(name)) {
            throw Error(
                "{}: {} would replace the base's {}, and on this base an adapter can replace only {}. Merge the "
                "adapter into its base with PEFT's merge_and_unload(), and open the merged model.",
                tensor->file, tensor->name, name,
                format_ == BaseFormat::Gguf ? "the embeddings and the head"
                                            : "the embeddings, the head, norms and biases");
        }
        throw Error("{}: {} has no place in this base, and the results would be wrong without it. Check that the "
                    "adapter is plain LoRA, and was trained on this base.",
                    tensor->file, tensor->name);
    }

    bool isConverted() const override { return base_->isConverted(); }
    std::uint64_t copiedBytes() const override { return base_->copiedBytes(); }

    void requireIntact() const override {
        base_->requireIntact();
        file_.requireIntact();
    }

private:
    std::array<std::string, 2> tableNames() const { return {tableName_, headName}; }

    int paddingOf(const std::string& table) const { return table == tableName_ ? paddingRows_ : 0; }

    void add(const StoredTensor& tensor) {
        constexpr std::string_view wrapper = "base_model.model.";
        std::string name = tensor.name.substr(tensor.name.starts_with(wrapper) ? wrapper.size() : 0);
        if (belongsToOtherMedia(usualTensorName(name))) {
            return;
        }
        if (name.find(".experts.") != std::string::npos) {
            throw Error(
                "{}: {} changes routed experts, and KVScope applies no adapter to those. Merge the adapter into "
                "its base with PEFT's merge_and_unload(), and open the merged model.",
                tensor.file, tensor.name);
        }
        if (removeSuffix(name, ".lora_A.weight") || removeSuffix(name, ".lora_embedding_A")) {
            addHalfOfUpdate(name, &StoredUpdate::down, tensor);
        } else if (removeSuffix(name, ".lora_B.weight") || removeSuffix(name, ".lora_embedding_B")) {
            addHalfOfUpdate(name, &StoredUpdate::up, tensor);
        } else {
            addReplacement(usualTensorName(name), tensor);
        }
    }

    void addHalfOfUpdate(const std::string& wholeModuleName, const StoredTensor* StoredUpdate::* half,
                         const StoredTensor& tensor) {
        const std::string module = usualTensorName(wholeModuleName);
        StoredUpdate& update = updates_[module];
        if (update.*half != nullptr) {
            throw Error("{}: {} and {} are the same matrix under two names. Save the adapter again.", tensor.file,
                        (update.*half)->name, tensor.name);
        }
        update.wholeModuleName = wholeModuleName;
        update.*half = &tensor;
        unused_.emplace(module, &tensor);
    }

    // PEFT wraps the modules that it changes, and the wrappers' names may appear in the tensors' names.
    void addReplacement(const std::string& storedName, const StoredTensor& tensor) {
        std::string module = moduleOf(storedName);
        const std::string parameter = storedName.substr(module.size());
        const bool isWrapped = removeSuffix(module, ".base_layer") || removeSuffix(module, ".original_module");
        const bool isCopy = !isWrapped && (removeSuffix(module, ".modules_to_save") || config_.trainsCopyOf(module));
        const std::string name = module + parameter;
        (isCopy ? replacements_[name].trained : replacements_[name].shared) = &tensor;
        unused_.emplace(name, &tensor);
    }

    Replacement replacementOf(const std::string& name) const {
        const auto found = replacements_.find(name);
        return found != replacements_.end() ? found->second : Replacement{};
    }

    // Returns the adapter's replacement for a tensor, or null if the base's tensor is used.
    const StoredTensor* savedFor(const std::string& name) const {
        const auto [trained, shared] = replacementOf(name);
        if (trained != nullptr || shared != nullptr) {
            return trained != nullptr ? trained : shared;
        }
        const bool isTiedTable = tied_ && (name == tableName_ || name == headName);
        return isTiedTable ? replacementOf(name == headName ? tableName_ : headName).shared : nullptr;
    }

    // Transformers shrinks a table by dropping its last rows, but grows one with random rows.
    Tensor baseTable(const std::string& name, std::int64_t rows) {
        const std::int64_t baseRows = baseTableShape_[0] + paddingOf(name);
        if (rows > baseRows) {
            throw Error("{} has {} tokens and its base has {}, but it lacks a resized {}. Save the adapter with both "
                        "tables in modules_to_save, or give the resized base.",
                        file_.tensors().front().file, rows, baseRows, name);
        }
        const Tensor table = base_->get(name, {baseRows, baseTableShape_[1]});
        return {table.type, table.bytes.first(weightBytes(table.type, rows * baseTableShape_[1])), table.rowScales};
    }

    static Tensor floatsOf(const StoredTensor& tensor, const Shape& shape) {
        if (tensor.shape != shape) {
            throw Error("{}: {} has the shape [{}], but this base calls for [{}]. Give the base that the adapter was "
                        "trained on.",
                        tensor.file, tensor.name, fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
        }
        return tensor.asFloats();
    }

    AdapterConfig config_;
    SafetensorsFile file_;
    std::unique_ptr<TensorSource> base_;
    BaseFormat format_;
    std::string tableName_;
    Shape baseTableShape_;
    int paddingRows_;
    bool tied_;
    std::map<std::string, StoredUpdate> updates_;        // by module
    std::map<std::string, Replacement> replacements_;    // by tensor
    std::map<std::string, const StoredTensor*> unused_;  // the updates and replacements not yet requested
};

}  // namespace

std::unique_ptr<TensorSource> applyAdapter(const fs::path& folder, std::unique_ptr<TensorSource> base,
                                           BaseFormat format, ModelSpec& spec) {
    auto tensors = std::make_unique<AdaptedTensors>(folder, std::move(base), format, spec);
    spec.vocabulary = tensors->vocabulary();
    return tensors;
}

}  // namespace kvscope
