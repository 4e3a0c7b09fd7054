// GPT-2, with learned positions, layer norms and keys of its own.
#include "model/families/family_draft.h"
#include "model/families/family_readers.h"

#include <fmt/core.h>

#include <cmath>

namespace kvscope::model_families {

ModelSpec readGpt2(const JsonSection& config) {
    requireFlag(config, "scale_attn_by_inverse_layer_idx", false, "it scales every layer's attention alike");
    requireFlag(config, "add_cross_attention", false, "it runs no encoder");
    // Transformers also takes the other families' names for the sizes, and prefers them.
    const char* headsKey = keyOf(config, "num_attention_heads", "n_head");
    ModelSpec model{.family = "GPT-2",
                    .vocabulary = config.whole("vocab_size", 50257, 1, maxConfigCount),
                    .hidden = config.whole(keyOf(config, "hidden_size", "n_embd"), 768, 1, maxWidth / 4),
                    .maxContextTokens =
                        config.whole(keyOf(config, "max_position_embeddings", "n_positions"), 1024, 2, maxConfigCount),
                    .normEpsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-5, 0, 1)),
                    .tiedEmbeddings = config.flag("tie_word_embeddings", true),
                    .layerNorms = true,
                    .learnedPositions = true,
                    .layout = TensorLayout::Gpt2,
                    .names = {.embedding = "wte",
                              .layers = "h",
                              .finalNorm = "ln_f",
                              .mixerNorm = "ln_1",
                              .queryKeyValue = {"attn.c_attn"},
                              .output = "attn.c_proj",
                              .feedForwardNorm = "ln_2",
                              .dense = {{"mlp.c_fc"}, "mlp.c_proj"}}};
    model.layers.resize(config.whole(keyOf(config, "num_hidden_layers", "n_layer"), 12, 1, maxLayers));
    const int heads = config.whole(headsKey, 12, 1, maxHeads);
    const RopeSpec unrotated{.kind = RopeSpec::Kind::None};
    AttentionSpec attention{.heads = heads,
                            .kvHeads = heads,
                            .headDim = model.hidden / heads,
                            .rope = unrotated,
                            .inputBias = true,
                            .outputBias = true};
    if (model.hidden % (2 * heads) != 0 || attention.headDim > maxHeadDim) {
        config.refuse(headsKey, fmt::format("heads of an even size up to {} that fill n_embd", maxHeadDim));
    }
    if (config.flag("scale_attn_weights", true)) {
        attention.scale = 1 / std::sqrt(static_cast<float>(attention.headDim));
    }
    const DenseSpec dense{.width = config.whole("n_inner", 4 * model.hidden, 1, maxWidth),
                          .activation = readActivation(config, "activation_function", "gelu_new"),
                          .gated = false,
                          .bias = true};
    return withLayers(config, {.model = model,
                               .attention = attention,
                               .dense = dense,
                               .windowTokens = readOptionalWindow(config),
                               .slidingRope = unrotated});
}

}  // namespace kvscope::model_families
