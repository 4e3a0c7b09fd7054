#include "model/stored_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <span>

namespace kvscope {
namespace {

// Both sides are whole parts of a dotted name.
struct Renaming {
    std::string_view stored;
    std::string_view usual;
};

// These match at the start of a name. The first two are Nemotron-H's, and the others are Inkling's.
constexpr auto outerRenamings = std::to_array<Renaming>({
    {"embeddings", "embed_tokens"},
    {"embedding", "embed_tokens"},
    {"embed", "embed_tokens"},
    {"embed_norm", "embed_tokens.embed_norm"},
    {"unembed", "lm_head"},
    {"attn_res.output_query", "final_input.query"},
});

// These match within a layer, one after another. The first is LFM3's, and the others are Inkling's.
constexpr auto layerRenamings = std::to_array<Renaming>({
    {"self_attn.gate_proj", "self_attn.g_proj"},
    {"controllers.attn", "q_message_gate"},
    {"controllers.k", "k_message_gate"},
    {"controllers.v", "v_message_gate"},
    {"controllers.mlp", "mlp_message_gate"},
    {"down_weight", "down_proj.weight"},
    {"gain_weight", "message_gate_proj.weight"},
    {"forget_weight", "forget_gate_proj.weight"},
    {"attn", "self_attn"},
    {"wq_du", "q_proj.linear"},
    {"wk_dv", "k_proj.linear"},
    {"wv_dv", "v_proj.linear"},
    {"wo_ud", "o_proj.linear"},
    {"gate_attn", "o_proj.gate_proj"},
    {"attn_sink_proj", "sink_proj"},
    {"q_l2_clip", "q_proj.norm"},
    {"wr_du", "relative_position_bias.linear"},
    {"rel_l2_clip", "relative_position_bias.norm"},
    {"rel_logits_proj", "relative_position_bias"},
    {"k_sconv.weight", "k_proj.sconv.conv1d.weight"},
    {"k_sconv.static_w", "k_proj.sconv.static_weight"},
    {"k_sconv.weight_proj", "k_proj.sconv.weight_proj.weight"},
    {"v_sconv.weight", "v_proj.sconv.conv1d.weight"},
    {"v_sconv.static_w", "v_proj.sconv.static_weight"},
    {"v_sconv.weight_proj", "v_proj.sconv.weight_proj.weight"},
    {"attn_sconv", "post_attention_convolution.conv1d"},
    {"mlp_sconv", "post_mlp_convolution.conv1d"},
    {"attn_norm", "input_layernorm"},
    {"q_input_norm", "q_input_layernorm"},
    {"k_input_norm", "k_input_layernorm"},
    {"v_input_norm", "v_input_layernorm"},
    {"mlp_norm", "post_attention_layernorm"},
    {"mlp.gate.bias", "mlp.gate.e_score_correction_bias"},
});

// LFM2's experts are named like its dense blocks.
constexpr auto expertRenamings = std::to_array<Renaming>({{"w1", "gate_proj"}, {"w3", "up_proj"}, {"w2", "down_proj"}});

// Each renaming applies once, and only to a part that starts no later than `lastStart`.
void renameParts(std::string& name, std::span<const Renaming> renamings, std::size_t lastStart = std::string::npos) {
    for (const auto& [stored, usual] : renamings) {
        for (std::size_t start = name.find(stored); start != std::string::npos && start <= lastStart;
             start = name.find(stored, start + 1)) {
            const std::size_t end = start + stored.size();
            if ((start == 0 || name[start - 1] == '.') && (end == name.size() || name[end] == '.')) {
                name.replace(start, stored.size(), usual);
                break;
            }
        }
    }
}

// Inkling keeps the queries of its layers' blends in two lists. Layer 0 blends nothing before its attention.
void moveQueryIntoItsLayer(std::string& name, std::string_view list, std::string_view module, int firstLayer) {
    std::uint16_t index = 0;
    const char* end = name.data() + name.size();
    if (name.starts_with(list) &&
        std::from_chars(name.data() + list.size(), end, index) == std::from_chars_result{end, std::errc()}) {
        name = fmt::format("layers.{}.{}.query", firstLayer + index, module);
    }
}

}  // namespace

std::string usualTensorName(const std::string& name) {
    // PyTorch's wrappers for compiling, sharding and checkpointing may be around any module.
    std::string plain = name;
    for (const std::string_view wrapper : {"_orig_mod.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module."}) {
        if (const std::size_t place = plain.find(wrapper); place != std::string::npos) {
            plain.erase(place, wrapper.size());
        }
    }
    for (const std::string_view prefix : {"model.", "language_model.", "model.", "llm.", "backbone.", "transformer."}) {
        plain.erase(0, plain.starts_with(prefix) ? prefix.size() : 0);
    }
    if (plain.find(".experts.") != std::string::npos) {
        renameParts(plain, expertRenamings);
    } else if (plain.starts_with("layers.")) {
        renameParts(plain, layerRenamings);
    } else {
        renameParts(plain, outerRenamings, 0);
        moveQueryIntoItsLayer(plain, "attn_res.attn_queries.", "attention_input", 1);
        moveQueryIntoItsLayer(plain, "attn_res.mlp_queries.", "mlp_input", 0);
    }
    return plain;
}

bool belongsToOtherMedia(std::string_view name) {
    return std::ranges::any_of(std::array{"vision_", "visual.", "embed_vision.", "audio_tower.", "embed_audio.",
                                          "sound_", "multi_modal_projector.", "mm_projector.", "mlp1.",
                                          "image_newline"},
                               [name](std::string_view start) { return name.starts_with(start); });
}

}  // namespace kvscope
