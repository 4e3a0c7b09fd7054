// What Transformers calls a family's modules, where families differ. The defaults are Llama's and Qwen's.
#pragma once

#include <vector>

namespace kvscope {

// The modules of a dense feed-forward block. One name for both projections holds their rows concatenated, or is the
// only projection of a block that is not gated.
struct DenseNames {
    std::vector<const char*> gateAndUp{"mlp.gate_proj", "mlp.up_proj"};
    const char* down = "mlp.down_proj";
};

// Names from `mixerNorm` on follow a layer's prefix.
struct ModuleNames {
    const char* embedding = "embed_tokens";
    const char* layers = "layers";
    const char* finalNorm = "norm";

    const char* mixerNorm = "input_layernorm";
    std::vector<const char*> queryKeyValue{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
    const char* queryNorm = "self_attn.q_norm";
    const char* keyNorm = "self_attn.k_norm";
    const char* output = "self_attn.o_proj";
    const char* mixerPostNorm = "post_attention_layernorm";

    const char* feedForwardNorm = "post_attention_layernorm";
    DenseNames dense;
    const char* feedForwardPostNorm = "post_feedforward_layernorm";

    const char* router = "mlp.gate";
    const char* selectionBias = "mlp.gate.e_score_correction_bias";  // a tensor, not a module
    const char* experts = "mlp.experts";  // whatever a file stores, expert 3 has "3.gate_proj", "up_proj", "down_proj"
    DenseNames sharedExpert{{"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"},
                            "mlp.shared_expert.down_proj"};
};

}  // namespace kvscope
