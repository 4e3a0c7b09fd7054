#include "model/safetensors.h"

#include "error.h"
#include "files.h"
#include "hub/model_files.h"
#include "model/bitsandbytes.h"
#include "model/safetensors_file.h"
#include "model/scaled_floats.h"
#include "model/stored_layouts.h"
#include "model/stored_names.h"
#include "model/tensor_copies.h"
#include "support/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <deque>
#include <map>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

constexpr const char* storedHeadName = "lm_head.weight";

std::set<std::string> shardsListedIn(const fs::path& indexPath) {
    const Json index = readJsonFile(indexPath);
    const auto map = index.find("weight_map");
    if (map == index.end() || !map->is_object()) {
        throw Error("{} has no weight_map. Download the file again.", toUtf8(indexPath));
    }
    std::set<std::string> shards;
    for (const Json& shard : *map) {
        if (!shard.is_string() || shard.get_ref<const std::string&>().find_first_of("/\\:") != std::string::npos) {
            throw Error("{} lists the shard {}, which is not the name of a file in its folder.", toUtf8(indexPath),
                        shard.dump().substr(0, 200));
        }
        shards.insert(shard.get<std::string>());
    }
    for (const std::string& shard : shards) {
        if (!isPresent(indexPath.parent_path() / pathFromUtf8(shard))) {
            throw Error("{} is missing: it is one of the {} shards that {} lists. Download it into that folder.", shard,
                        shards.size(), toUtf8(indexPath));
        }
    }
    return shards;
}

// Finds the shards of a folder that has no index, by their file names. The result is empty if there are none.
std::set<std::string> unlistedShardsIn(const fs::path& folder) {
    std::map<std::string, std::set<std::string>> found;  // by the name of each checkpoint's first shard
    for (const fs::path& path : pathsIn(folder)) {
        const std::string name = toUtf8(path.filename());
        if (const auto shard = hub::parseShardName(name)) {
            found[shard->with(1)].insert(name);
        }
    }
    if (found.empty()) {
        return {};
    }
    const auto& [firstName, names] = *found.begin();
    const hub::ShardName series = *hub::parseShardName(firstName);
    if (found.size() > 1) {
        throw Error("{} has no model.safetensors.index.json, and holds the shards of more than one checkpoint: {} and "
                    "{}. Move those of the other out of it.",
                    toUtf8(folder), *names.begin(), *found.rbegin()->second.begin());
    }
    const std::size_t first = names.contains(series.with(0)) ? 0 : 1;
    for (std::size_t number = first; number - first < series.count; ++number) {
        if (!names.contains(series.with(number))) {
            throw Error("{} is missing: it is one of the {} shards of the model in {}. Download it into that folder.",
                        series.with(number), series.count, toUtf8(folder));
        }
    }
    return names;
}

// Returns model.safetensors, or else the shards that the index lists, or else the shards found by their numbered names.
// Throws an Error that says what is missing, or what the folder holds instead.
std::set<std::string> weightFilesIn(const fs::path& folder) {
    if (isPresent(folder / "model.safetensors")) {
        return {"model.safetensors"};
    }
    if (isPresent(folder / "model.safetensors.index.json")) {
        return shardsListedIn(folder / "model.safetensors.index.json");
    }
    if (std::set<std::string> shards = unlistedShardsIn(folder); !shards.empty()) {
        return shards;
    }
    for (const auto& [file, format] : {std::pair{"quantize_config.json", "GPTQ"}, {"quant_config.json", "AWQ"}}) {
        if (isPresent(folder / file)) {
            throw Error("{} is quantised with {}, as its {} shows, and KVScope does not run that. Use a GGUF, "
                        "bitsandbytes 4-bit or unquantised version of the model.",
                        toUtf8(folder), format, file);
        }
    }
    if (isPresent(folder / "pytorch_model.bin") || isPresent(folder / "pytorch_model.bin.index.json")) {
        throw Error("{} holds its weights as a PyTorch pickle (pytorch_model.bin), which can run code and is not "
                    "read. Get the safetensors version, or save it again with Transformers.",
                    toUtf8(folder));
    }
    throw Error("{} has neither model.safetensors nor model.safetensors.index.json. Download the model's weights "
                "into it.",
                toUtf8(folder));
}

// Buffers that older libraries saved, and heads that only training or drafting uses: none bears on the logits.
bool isHarmlessLeftover(std::string_view name) {
    const auto starts = [name](std::string_view start) { return name.starts_with(start); };
    const auto ends = [name](std::string_view end) { return name.ends_with(end); };
    return belongsToOtherMedia(name) || scalesActivations(name) || name.find("rotary_emb") != std::string_view::npos ||
           std::ranges::any_of(std::array{"v_head.", "multiple_choice_head.", "mtp.", "markov_head."}, starts) ||
           std::ranges::any_of(std::array{".attn.bias", ".attn.masked_bias", "position_ids", "._extra_state"}, ends);
}

// Returns the prefix, including its last dot, that a wrapper such as DistributedDataParallel put before every name.
std::string_view commonPrefixOf(const std::deque<SafetensorsFile>& files) {
    std::optional<std::string_view> common;
    bool isWholeModel = false;  // for a lone module, the common prefix would include the module's own name
    for (const SafetensorsFile& file : files) {
        for (const StoredTensor& tensor : file.tensors()) {
            if (isHarmlessLeftover(tensor.name)) {  // it may belong to the wrapper, and lack the prefix
                continue;
            }
            const std::string_view known = common.value_or(tensor.name);
            common = known.substr(0, std::ranges::mismatch(known, tensor.name).in1 - known.begin());
            for (const char* finalNorm : {".norm.weight", ".ln_f.weight", ".embedding_norm.weight"}) {
                isWholeModel = isWholeModel || tensor.name.ends_with(finalNorm);
            }
        }
    }
    return common && isWholeModel ? common->substr(0, common->rfind('.') + 1) : std::string_view();
}

// GPT-2's projections are Conv1D modules, whose weights are [inputs, outputs].
bool isStoredTransposed(std::string_view name) {
    return name.starts_with("h.") &&
           (name.ends_with(".c_attn.weight") || name.ends_with(".c_proj.weight") || name.ends_with(".c_fc.weight"));
}

class Safetensors final : public TensorSource {
public:
    Safetensors(const fs::path& folder, const std::stop_token& stop) : folder_(toUtf8(folder)), copies_(folder_, stop) {
        for (const std::string& file : weightFilesIn(folder)) {
            files_.emplace_back(folder / pathFromUtf8(file));
        }
        const std::string_view prefix = commonPrefixOf(files_);
        for (const SafetensorsFile& file : files_) {
            for (const StoredTensor& tensor : file.tensors()) {
                add(usualTensorName(tensor.name.substr(tensor.name.starts_with(prefix) ? prefix.size() : 0)), tensor);
            }
        }
        findTable();
    }

    void requireRoomForCopies() { copies_.requireRoomFor(sizes().copiedBytes); }
    void skipCopies() { copies_.skipMatrices(); }

    SafetensorsSizes sizes() const {
        SafetensorsSizes sizes;
        for (const auto& [name, tensor] : tensors_) {
            if (isHarmlessLeftover(name)) {
                continue;
            }
            const std::uint64_t copied = copyBytesOf(name);
            const std::uint64_t replaced = copied > 0 ? bytesWithScalesOf(name) : 0;
            sizes.copiedBytes += copied;
            sizes.replacedBytes += replaced;
            // A copy takes away its scales' bytes here, and the loop adds them when it comes to those tensors.
            const std::uint64_t loaded = tensor.bytes.size() + copied - replaced;
            sizes.expertBytes += name.find(".experts.") != std::string::npos ? loaded : 0;
            sizes.tableBytes += name == "embed_tokens_per_layer.weight" ? loaded : 0;
            if (const auto type = scaledTypeOf(tensors_, name); type && hasFourBitFloats(*type)) {
                sizes.scaledType = factsOf(*type).name;
            } else if (type && sizes.scaledType.empty()) {
                sizes.scaledType = "FP8";
            }
        }
        return sizes;
    }

    bool contains(const std::string& name) const override {
        return tensors_.contains(name) || !storedPartsOf(tensors_, name).empty();
    }

    Tensor get(const std::string& name, const Shape& shape) override {
        if (const auto parts = scaledPartsOf(tensors_, name);
            !parts.empty() && shape.size() == 2 && !isStoredTransposed(name)) {
            return madeFrom(parts, name, takeScaledFloats(tensors_, name, shape, copies_));
        }
        if (const std::vector<std::string> parts = storedPartsOf(tensors_, name); !parts.empty()) {
            return madeFrom(parts, name, takeFromParts(tensors_, name, shape, copies_));
        }
        const auto found = tensors_.find(name);
        if (found == tensors_.end()) {
            throw Error("The weights in {} have no tensor {}, which config.json calls for. Check that both belong to "
                        "the same model.",
                        folder_, name == storedHeadName && headIsTable_ ? tableName_ : name);
        }
        unused_.erase(name);
        if (isPacked4Bit(tensors_, name)) {  // GPT-2's weights were transposed before they were quantised
            unused_.erase(unused_.lower_bound(name + '.'), unused_.lower_bound(name + '/'));  // its scales and state
            return repack4Bit(tensors_, name, shape, copies_);
        }
        const StoredTensor& stored = found->second;
        const Tensor tensor = stored.asFloats();
        if (!isStoredTransposed(name)) {
            stored.requireShape(stored.shape, shape);
            return tensor;
        }
        stored.requireShape(stored.shape, {shape[1], shape[0]});
        return copies_.gather(name, tensor, shape, {.row = 1, .column = shape[0]});
    }

    void requireNoneLeftOver() const override {
        const auto unused =
            std::ranges::find_if_not(unused_, [this](const auto& name) { return isOfSharedCache(name); });
        if (unused != unused_.end()) {
            const StoredTensor& tensor = tensors_.at(*unused);
            throw Error("{} has the tensor {}, for which the model in config.json has no place, and the results would "
                        "be wrong without it. Check that both belong to the same model, and that it writes text.",
                        tensor.file, tensor.name);
        }
    }

    std::uint64_t copiedBytes() const override { return copies_.totalBytes(); }

    void requireIntact() const override {
        for (const SafetensorsFile& file : files_) {
            file.requireIntact();
        }
    }

private:
    void add(std::string name, const StoredTensor& tensor) {
        if (name.ends_with(".weight_packed")) {  // compressed-tensors' name for 4-bit codes
            name.erase(name.rfind('_'));
        }
        if (name.ends_with(".qweight")) {
            throw Error("{}: {} is quantised with GPTQ or AWQ, which KVScope does not run. Use a GGUF, bitsandbytes "
                        "4-bit or unquantised version of the model.",
                        tensor.file, tensor.name);
        }
        const auto [known, isNew] = tensors_.emplace(name, tensor);
        if (isHarmlessLeftover(name)) {
            return;
        }
        if (!isNew && !std::ranges::equal(known->second.bytes, tensor.bytes)) {
            throw Error("{} in {} and {} in {} are the same weight with different values. Save the model again.",
                        known->second.name, known->second.file, tensor.name, tensor.file);
        }
        unused_.insert(name);
    }

    // Counts the parts as used. If `tensor` is a copy, their pages are released, or they would count as memory in use
    // beside it.
    Tensor madeFrom(const std::vector<std::string>& parts, const std::string& name, const Tensor& tensor) {
        for (const std::string& part : parts) {
            unused_.erase(part);
            if (copies_.contains(name)) {
                for (const SafetensorsFile& file : files_) {
                    file.release(tensors_.at(part));
                }
            }
        }
        return tensor;
    }

    // Gemma 4's files keep key and value projections in the layers that read another layer's cache. Those are the
    // layers whose queries were asked for, and whose keys were not.
    bool isOfSharedCache(const std::string& name) const {
        const std::size_t module = std::min(name.find(".self_attn.k_"), name.find(".self_attn.v_"));
        const auto wasTaken = [&](const char* projection) {
            const std::string weight = fmt::format("{}.self_attn.{}.weight", name.substr(0, module), projection);
            return tensors_.contains(weight) && !unused_.contains(weight);
        };
        return module != std::string::npos && wasTaken("q_proj") && !wasTaken("k_proj");
    }

    // A model whose table and head are tied saves just one of them, which may be the head. If they are not tied, the
    // head is asked for too, and the error then names the table.
    void findTable() {
        tableName_ = tensors_.contains("wpe.weight") ? "wte.weight" : "embed_tokens.weight";
        headIsTable_ = !tensors_.contains(tableName_) && tensors_.contains(storedHeadName);
        if (headIsTable_) {
            tensors_[tableName_] = tensors_.extract(storedHeadName).mapped();
        }
        // An adapter may bring its own table and head.
        unused_.erase(tableName_);
        unused_.erase(storedHeadName);
    }

    // Returns 0 for a stored tensor that is read in place.
    std::uint64_t copyBytesOf(const std::string& name) const {
        if (isPacked4Bit(tensors_, name)) {
            return repackedBytesOf(tensors_, name);
        }
        if (scaledTypeOf(tensors_, name)) {
            return scaledCopyBytesOf(tensors_, name);
        }
        return isStoredTransposed(name) || isStackToCopy(tensors_, name) ? tensors_.at(name).bytes.size() : 0;
    }

    std::uint64_t bytesWithScalesOf(const std::string& name) const {
        std::uint64_t bytes = tensors_.at(name).bytes.size();
        std::vector<std::string> parts = scaledPartsOf(tensors_, name);
        parts.push_back(name + ".absmax");  // bitsandbytes' scales
        for (const std::string& part : parts) {
            bytes += part != name && tensors_.contains(part) ? tensors_.at(part).bytes.size() : 0;
        }
        return bytes;
    }

    std::string folder_;
    std::deque<SafetensorsFile> files_;
    StoredTensors tensors_;
    std::set<std::string> unused_;  // the tensors that affect the results and have not been requested yet
    std::string tableName_;
    bool headIsTable_ = false;
    TensorCopies copies_;
};

}  // namespace

std::unique_ptr<TensorSource> openSafetensors(const fs::path& folder, const std::stop_token& stop) {
    auto tensors = std::make_unique<Safetensors>(folder, stop);
    tensors->requireRoomForCopies();
    return tensors;
}

std::unique_ptr<TensorSource> openSafetensorsForSizes(const fs::path& folder, const std::stop_token& stop) {
    auto tensors = std::make_unique<Safetensors>(folder, stop);
    tensors->skipCopies();
    return tensors;
}

SafetensorsSizes measureSafetensors(const fs::path& folder) {
    return Safetensors(folder, {}).sizes();
}

}  // namespace kvscope
