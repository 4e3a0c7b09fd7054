#include "model/adapter_config.h"

#include "error.h"
#include "files.h"
#include "model/stored_names.h"
#include "plain_text.h"
#include "support/json_section.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

constexpr std::uint64_t maxConfigBytes = 256 << 10;
constexpr int maxRank = 1 << 14;
constexpr double maxAlpha = 1e9;

constexpr std::string_view mergeRemedy =
    " Merge the adapter into its base with PEFT's merge_and_unload(), and open the merged model.";

std::string readConfigText(const std::filesystem::path& folder) {
    return readTextFile(regularFile(folder / adapterConfigName), maxConfigBytes);
}

// PEFT enables each new variant of LoRA with a use_… or …_config key, so an unknown key of that form is refused.
bool changesTheResults(std::string_view key) {
    if (key.starts_with("use_") || key.ends_with("_config")) {
        // Apart from use_rslora, which is supported, these keys act only in training or through init_lora_weights.
        return !isOneOf(key, {"use_rslora", "astra_config", "corda_config", "eva_config", "loftq_config",
                              "lora_ga_config", "megatron_config", "runtime_config", "velora_config"});
    }
    return isOneOf(key, {"alora_invocation_tokens", "enable_lora", "layer_replication", "lora_bias",
                         "target_parameters", "trainable_token_indices"});
}

void requirePlainLora(const Json& content, const std::string& file) {
    const JsonSection config(content, file, mergeRemedy);
    if (config.find("peft_type") == nullptr && config.find("lora_parameters") != nullptr) {
        throw Error(
            "{} describes an MLX adapter, and KVScope reads PEFT's. Fuse it into its base with mlx_lm.fuse, and "
            "open the result.",
            file);
    }
    if (config.text("peft_type") != "LORA") {
        config.refuse("peft_type", "LORA");
    }
    for (const auto& [key, value] : content.items()) {
        if (changesTheResults(key) && !value.empty() && value != false) {
            config.refuse(key.c_str(), "plain LoRA, without that option");
        }
    }
    // PiSSA, OLoRA, LoftQ and the like change the base's weights before training.
    const Json* start = config.find("init_lora_weights");
    if (start != nullptr && !start->is_boolean() &&
        !isOneOf(config.text("init_lora_weights"), {"gaussian", "eva", "orthogonal", "mica", "nora"})) {
        config.refuse("init_lora_weights", "a method that leaves the base's weights as they are");
    }
}

// Returns the patterns in the file's order, which `Json` does not keep.
std::vector<std::pair<Pattern, double>> readExceptions(const JsonSection& config, const OrderedJson& ordered,
                                                       const char* key,
                                                       double (*readValue)(const JsonSection&, const char*)) {
    std::vector<std::pair<Pattern, double>> exceptions;
    if (const auto section = config.section(key)) {
        for (const auto& entry : ordered[key].items()) {
            const double value = readValue(*section, entry.key().c_str());
            try {
                exceptions.emplace_back(Pattern::regex(fmt::format(R"(^(?:.*\.)?(?:{})$)", entry.key())), value);
            } catch (const Error& error) {
                config.refuse(key, fmt::format("sound patterns, and cannot read {}", error.what()));
            }
        }
    }
    return exceptions;
}

}  // namespace

std::string baseModelNameOf(const std::filesystem::path& folder) {
    const std::string file = toUtf8(folder / adapterConfigName);
    const Json config = parseJson(readConfigText(folder), file);
    return JsonSection(config, file).text("base_model_name_or_path");
}

AdapterConfig::AdapterConfig(const std::filesystem::path& folder) : file_(toUtf8(folder / adapterConfigName)) {
    const std::string text = readConfigText(folder);
    const Json content = parseJson(text, file_);
    const JsonSection config(content, file_);
    requirePlainLora(content, file_);

    const OrderedJson ordered = parseOrderedJson(text, file_);
    const auto readRank = [](const JsonSection& ranks, const char* key) -> double {
        return ranks.whole(key, 0, 1, maxRank);
    };
    const auto readAlpha = [](const JsonSection& alphas, const char* key) {
        return alphas.number(key, NAN, -maxAlpha, maxAlpha);
    };
    ranks_ = {readRank(config, "r"), readExceptions(config, ordered, "rank_pattern", readRank)};
    alphas_ = {readAlpha(config, "lora_alpha"), readExceptions(config, ordered, "alpha_pattern", readAlpha)};
    rankStabilised_ = config.flag("use_rslora", false);

    if (const Json* modules = config.find("modules_to_save")) {
        for (const Json& module : *modules) {
            if (!module.is_string()) {
                config.refuse("modules_to_save", "a list of names");
            }
            copiedModules_.push_back(usualTensorName(module.get<std::string>()));
        }
    }
}

int AdapterConfig::rankOf(const std::string& module) const {
    return static_cast<int>(valueFor(module, ranks_));
}

float AdapterConfig::scaleOf(const std::string& module) const {
    const double rank = rankOf(module);
    return static_cast<float>(valueFor(module, alphas_) / (rankStabilised_ ? std::sqrt(rank) : rank));
}

bool AdapterConfig::trainsCopyOf(const std::string& module) const {
    return std::ranges::find(copiedModules_, module) != copiedModules_.end();
}

double AdapterConfig::valueFor(const std::string& module, const ByModule& values) const {
    for (const auto& [pattern, value] : values.exceptions) {
        try {
            if (!pattern.findAll(module).empty()) {
                return value;
            }
        } catch (const Error&) {
            throw Error("{}: a pattern in rank_pattern or alpha_pattern takes too long to match {}. Simplify it.",
                        file_, module);
        }
    }
    return values.usual;
}

}  // namespace kvscope
