#include "model/config_types.h"

#include "error.h"
#include "model/quantisation_config.h"
#include "model/stored_names.h"
#include "text/tokenizer/pattern.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <set>

namespace kvscope {
namespace {

// A config's list of modules. An entry is a name, a glob, a regular expression after "re:", or the class "Linear". A
// name or a glob may give any run of whole parts of a module's name, as "self_attn" and "model.layers.3" do.
class ModuleList {
public:
    void add(const std::string& entry) {
        if (entry == "Linear") {
            holdsAll_ = true;
        } else if (entry.starts_with("re:")) {
            expressions_.push_back(Pattern::regex(fmt::format(R"(\A(?:{}))", entry.substr(3))));
        } else if (entry.find('*') != std::string::npos) {
            globs_.push_back(Pattern::regex(expressionOfGlob(usualTensorName(entry))));
        } else {
            names_.insert(usualTensorName(entry));
        }
    }

    // Returns whether the section has that list.
    bool addAll(const JsonSection& section, const char* key) {
        constexpr std::size_t mostPatterns = 4096;
        const Json* entries = section.find(key);
        if (entries == nullptr) {
            return false;
        }
        for (const Json& entry : *entries) {
            if (!entry.is_string() || globs_.size() + expressions_.size() >= mostPatterns) {
                section.refuse(key, fmt::format("a list of modules, with at most {} patterns", mostPatterns));
            }
            try {
                add(entry.get<std::string>());
            } catch (const Error& error) {
                section.refuse(key, fmt::format("a list of modules without {}", error.what()));
            }
        }
        return true;
    }

    bool holdsAll() const { return holdsAll_; }

    // Regular expressions are matched against `storedNames`, which are the module's names with a checkpoint's prefixes.
    bool names(const std::string& module, std::span<const std::string> storedNames) const {
        const std::string dotted = module + '.';
        for (std::size_t start = 0; start < dotted.size(); start = dotted.find('.', start) + 1) {
            for (auto end = dotted.find('.', start); end != std::string::npos; end = dotted.find('.', end + 1)) {
                if (names_.contains(dotted.substr(start, end - start))) {
                    return true;
                }
            }
        }
        const auto anyFinds = [](std::span<const Pattern> patterns, const std::string& name) {
            return std::ranges::any_of(patterns, [&](const Pattern& one) { return !one.findAll(name).empty(); });
        };
        return anyFinds(globs_, module) ||
               std::ranges::any_of(storedNames, [&](const std::string& name) { return anyFinds(expressions_, name); });
    }

private:
    static std::string expressionOfGlob(std::string_view glob) {
        std::string body;
        for (const char character : glob) {
            body += character == '*' ? ".*" : fmt::format(R"(\x{{{:02x}}})", static_cast<unsigned char>(character));
        }
        return fmt::format(R"((?:\A|\.){}(?:\.|\z))", body);
    }

    bool holdsAll_ = false;
    std::set<std::string> names_;
    std::vector<Pattern> globs_;
    std::vector<Pattern> expressions_;
};

WeightType typeOfModelOptAlgorithm(const JsonSection& section) {
    const std::string algorithm = section.text("quant_algo");
    return algorithm.ends_with("NVFP4") ? WeightType::NVFP4
           : algorithm == "FP8_PB_WO"   ? WeightType::F8_B128
                                        : WeightType::F8_E4M3;
}

// This follows what scaled_floats and bitsandbytes make of a stored matrix. They widen one whose rows are not whole
// blocks.
LoadedForm formOfQuantised(WeightType type, std::int64_t columns) {
    const int blockWeights = factsOf(type).blockWeights;
    if (type == WeightType::F8_B128 && columns <= blockWeights) {
        return formOfQuantised(WeightType::F8_E4M3, columns);
    }
    const bool isBitsandbytes = type == WeightType::NF4 || type == WeightType::FP4;
    if (columns % blockWeights != 0) {
        return {isBitsandbytes ? WeightType::F32 : WeightType::F16, !isBitsandbytes, true};
    }
    return {type, type == WeightType::F8_E4M3 || type == WeightType::NVFP4, type != WeightType::F8_E4M3};
}

class ConfigForms {
public:
    ConfigForms(const JsonSection& config, const ModelSpec& spec)
        : floatType_(floatTypeOf(config, spec)), names_(spec.names), isGpt2_(spec.layout == TensorLayout::Gpt2),
          storedPrefixes_(config.find("text_config") != nullptr
                              ? std::vector<std::string>{"model.language_model.", "language_model.model."}
                              : std::vector<std::string>{"model.", "backbone.", "transformer."}) {
        if (const auto quantisation = quantisationSectionOf(config)) {
            read(*quantisation);
        }
    }

    LoadedForm operator()(const std::string& name, const Shape& shape) {
        constexpr std::string_view ending = ".weight";
        if (shape.size() != 2 || !name.ends_with(ending)) {
            return {floatType_};
        }
        const std::string module = asOfFirstExpert(name.substr(0, name.size() - ending.size()));
        if (module != lastModule_) {
            lastModule_ = module;
            lastType_ = quantisedTypeOf(module);
        }
        return lastType_ ? formOfQuantised(*lastType_, shape[1])
                         : LoadedForm{.type = floatType_, .isCopy = isGpt2_ && name.starts_with("h.")};
    }

private:
    void read(const JsonSection& quantisation) {
        const std::string method = quantisationMethodOf(quantisation);
        bool listsExceptions = false;
        for (const char* key :
             {"ignore", "exclude_modules", "ignored_layers", "modules_to_not_convert", "llm_int8_skip_modules"}) {
            listsExceptions = exceptions_.addAll(quantisation, key) || listsExceptions;
        }
        // A list of exceptions names the head if it was left alone. Transformers' FP8 never converts it.
        sparesHead_ = method == "fp8" || (!listsExceptions && method != "compressed-tensors");
        if (method == "bitsandbytes") {
            targets_[quantisation.text("bnb_4bit_quant_type") == "nf4" ? WeightType::NF4 : WeightType::FP4].add(
                "Linear");
        } else if (method == "fp8") {
            const bool hasBlocks = quantisation.find("weight_block_size") != nullptr;
            targets_[hasBlocks ? WeightType::F8_B128 : WeightType::F8_E4M3].add("Linear");
        } else if (method == "mxfp4") {
            targets_[WeightType::MXFP4].add("experts");
        } else if (method == "compressed-tensors") {
            readGroups(quantisation);
        } else if (const auto layers = quantisation.section("quantized_layers");
                   layers && quantisation.text("quant_algo") == "MIXED_PRECISION") {
            for (const auto& layer : quantisation.find("quantized_layers")->items()) {
                targets_[typeOfModelOptAlgorithm(layers->requiredSection(layer.key().c_str()))].add(layer.key());
            }
        } else {
            targets_[typeOfModelOptAlgorithm(quantisation)].add("Linear");
        }
    }

    void readGroups(const JsonSection& quantisation) {
        for (const JsonSection& group : membersOf(quantisation, "config_groups")) {
            if (const auto weights = group.section("weights")) {
                const WeightType type = weights->whole("num_bits", 8, 1, 64) == 4 ? WeightType::NVFP4
                                        : weights->text("strategy") == "block"    ? WeightType::F8_B128
                                                                                  : WeightType::F8_E4M3;
                targets_[type].addAll(group, "targets");
            }
        }
    }

    // A layer's experts must all be stored alike, so the first stands for the others.
    static std::string asOfFirstExpert(std::string module) {
        constexpr std::string_view experts = ".experts.";
        if (const std::size_t place = module.find(experts); place != std::string::npos) {
            const std::size_t number = place + experts.size();
            module.replace(number, module.find('.', number) - number, "0");
        }
        return module;
    }

    std::optional<WeightType> quantisedTypeOf(const std::string& module) const {
        const bool isTable = module == names_.embedding || module == "wpe" || module == "embed_tokens_per_layer";
        const bool isHead = module == "lm_head";
        std::vector<std::string> storedNames{module};
        for (const std::string& prefix : storedPrefixes_) {
            storedNames.push_back(isHead ? "language_model.lm_head" : prefix + module);
        }
        if (isTable || exceptions_.names(module, storedNames)) {
            return std::nullopt;
        }
        for (const auto& [type, modules] : targets_) {
            if (modules.names(module, storedNames)) {
                return type;
            }
        }
        const auto general = std::ranges::find_if(targets_, [](const auto& one) { return one.second.holdsAll(); });
        const bool isSpared = isHead ? sparesHead_ : module.ends_with(std::string(".") + names_.router);
        return general != targets_.end() && !isSpared ? std::optional(general->first) : std::nullopt;
    }

    WeightType floatType_;
    ModuleNames names_;
    bool isGpt2_;
    std::vector<std::string> storedPrefixes_;
    std::map<WeightType, ModuleList> targets_;
    ModuleList exceptions_;
    bool sparesHead_ = true;

    // The assembler asks for one projection of all experts in a row, so this saves matching each of them.
    std::string lastModule_;
    std::optional<WeightType> lastType_;
};

}  // namespace

LoadedForms loadedFormsOf(const JsonSection& config, const ModelSpec& spec) {
    return ConfigForms(config, spec);
}

std::optional<WeightType> namedFloatTypeOf(const JsonSection& config) {
    const std::string name = config.text("dtype", config.text("torch_dtype"));
    if (const auto text = config.section("text_config"); text && name.empty()) {
        return namedFloatTypeOf(*text);
    }
    return name == "bfloat16"  ? std::optional(WeightType::BF16)
           : name == "float16" ? std::optional(WeightType::F16)
           : name == "float32" ? std::optional(WeightType::F32)
                               : std::nullopt;
}

WeightType floatTypeOf(const JsonSection& config, const ModelSpec& spec) {
    return namedFloatTypeOf(config).value_or(spec.layout == TensorLayout::Gpt2 ? WeightType::F32 : WeightType::BF16);
}

}  // namespace kvscope
