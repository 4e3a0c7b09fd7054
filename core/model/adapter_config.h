// Reads the adapter_config.json of a PEFT adapter.
#pragma once

#include "text/tokenizer/pattern.h"

#include <filesystem>
#include <string>
#include <vector>

namespace kvscope {

inline constexpr const char* adapterConfigName = "adapter_config.json";

// The model that the adapter was trained on, as its config names it. May be empty.
std::string baseModelNameOf(const std::filesystem::path& folder);

class AdapterConfig {
public:
    // Throws an Error that names any option with which the adapter would not be plain LoRA on an unchanged base.
    explicit AdapterConfig(const std::filesystem::path& folder);

    // `module` is a whole name, as in "model.layers.0.self_attn.q_proj".
    int rankOf(const std::string& module) const;
    float scaleOf(const std::string& module) const;

    // Whether the adapter trained a full, untied copy of the module (modules_to_save). `module` has no prefix.
    bool trainsCopyOf(const std::string& module) const;

private:
    // The first pattern that matches a module decides.
    struct ByModule {
        double usual = 0;
        std::vector<std::pair<Pattern, double>> exceptions;
    };

    double valueFor(const std::string& module, const ByModule& values) const;

    std::string file_;
    ByModule ranks_;
    ByModule alphas_;
    bool rankStabilised_ = false;
    std::vector<std::string> copiedModules_;
};

}  // namespace kvscope
