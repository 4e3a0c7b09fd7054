"""The GGUF settings and tensor shapes of the models that write_models.py imitates.

Every head is tied to the embedding table, so decoding reads as much as with a head of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

Shape = tuple[int, ...]
Setting = int | float | list[int] | list[bool]


@dataclass(frozen=True)
class Layout:
    settings: dict[str, Setting]  # beyond those that a Model names, and without the architecture's prefix
    layers: list[dict[str, Shape]]
    others: dict[str, Shape]  # beyond the embedding table


@dataclass(frozen=True)
class Model:
    architecture: str
    vocabulary: int
    layers: int
    hidden: int
    context: int
    rope_base: float
    layout: Callable[["Model"], Layout]
    splitter: str = ""  # GGUF's name for the pre-tokenizer of a byte-level vocabulary; empty for SentencePiece


def head_settings(heads: int, kv_heads: int | list[int], head_dim: int) -> dict[str, Setting]:
    return {
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head_dim,
        "attention.value_length": head_dim,
    }


def attention(hidden: int, heads: int, kv_heads: int, head_dim: int, head_norms: bool = True) -> dict[str, Shape]:
    queries, keys = heads * head_dim, kv_heads * head_dim
    shapes: dict[str, Shape] = {
        "attn_q": (queries, hidden),
        "attn_k": (keys, hidden),
        "attn_v": (keys, hidden),
        "attn_output": (hidden, queries),
    }
    return shapes | (norms(head_dim, "attn_q_norm", "attn_k_norm") if head_norms else {})


def feed_forward(hidden: int, inner: int, experts: int = 0) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {"ffn_gate": (inner, hidden), "ffn_up": (inner, hidden), "ffn_down": (hidden, inner)}
    if not experts:
        return shapes
    return {f"{name}_exps": (experts, *shape) for name, shape in shapes.items()} | {"ffn_gate_inp": (experts, hidden)}


def norms(width: int, *names: str) -> dict[str, Shape]:
    return dict.fromkeys(names, (width,))


def llama(model: Model, inner: int, heads: int, kv_heads: int, head_dim: int) -> Layout:
    layer = attention(model.hidden, heads, kv_heads, head_dim, head_norms=False) | feed_forward(model.hidden, inner)
    layer |= norms(model.hidden, "attn_norm", "ffn_norm")
    settings = head_settings(heads, kv_heads, head_dim) | {"feed_forward_length": inner}
    return Layout(settings, [layer] * model.layers, norms(model.hidden, "output_norm"))


def gemma_3_1b(model: Model) -> Layout:
    layer = attention(model.hidden, 4, 1, 256) | feed_forward(model.hidden, 6912)
    layer |= norms(model.hidden, "attn_norm", "ffn_norm", "post_attention_norm", "post_ffw_norm")
    settings = head_settings(4, 1, 256) | {"feed_forward_length": 6912, "attention.sliding_window": 512}
    return Layout(settings, [layer] * model.layers, norms(model.hidden, "output_norm"))


def gemma_4_e2b(model: Model) -> Layout:
    hidden, own_width, first_shared = model.hidden, 256, min(15, model.layers)
    slides = [index % 5 != 4 for index in range(model.layers)]
    widths = [6144 if index < first_shared else 12288 for index in range(model.layers)]
    layers = []
    for index in range(model.layers):
        layer = attention(hidden, 8, 1, 256 if slides[index] else 512) | feed_forward(hidden, widths[index])
        layer |= norms(hidden, "attn_norm", "ffn_norm", "post_attention_norm", "post_ffw_norm", "post_norm")
        layer |= {"inp_gate": (own_width, hidden), "proj": (hidden, own_width), "layer_output_scale": (1,)}
        for name in ("attn_k", "attn_v", "attn_k_norm") if index >= first_shared else ():
            del layer[name]
        layers.append(layer)
    settings: dict[str, Setting] = {
        **head_settings(8, 1, 512),
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
        "attention.sliding_window": 512,
        "attention.sliding_window_pattern": slides,
        "attention.shared_kv_layers": model.layers - first_shared,
        "embedding_length_per_layer_input": own_width,
        "feed_forward_length": widths,
        "final_logit_softcapping": 30.0,
        "rope.dimension_count": 512,
        "rope.dimension_count_swa": 256,
        "rope.freq_base_swa": 1e4,
    }
    others = norms(hidden, "output_norm") | {
        "per_layer_token_embd": (model.vocabulary, own_width * model.layers),
        "per_layer_model_proj": (own_width * model.layers, hidden),
        "per_layer_proj_norm": (own_width,),
        "rope_freqs": (256,),
    }
    return Layout(settings, layers, others)


def qwen_3_5_0_8b(model: Model) -> Layout:
    hidden, heads, head_dim, taps = model.hidden, 16, 128, 4
    width = heads * head_dim
    delta_net: dict[str, Shape] = {
        "attn_qkv": (3 * width, hidden),
        "attn_gate": (width, hidden),
        "ssm_conv1d": (3 * width, taps),
        "ssm_alpha": (heads, hidden),
        "ssm_beta": (heads, hidden),
        "ssm_a": (heads,),
        "ssm_dt.bias": (heads,),
        "ssm_norm": (head_dim,),
        "ssm_out": (hidden, width),
    }
    gated_attention = attention(hidden, 8, 2, 256) | {"attn_q": (2 * 8 * 256, hidden)}
    rest = feed_forward(hidden, 3584) | norms(hidden, "attn_norm", "post_attention_norm")
    layers = [(gated_attention if index % 4 == 3 else delta_net) | rest for index in range(model.layers)]
    settings: dict[str, Setting] = {
        **head_settings(8, 2, 256),
        "feed_forward_length": 3584,
        "full_attention_interval": 4,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": taps,
        "ssm.group_count": heads,
        "ssm.inner_size": width,
        "ssm.state_size": head_dim,
        "ssm.time_step_rank": heads,
    }
    return Layout(settings, layers, norms(hidden, "output_norm"))


def lfm2_8b_a1b(model: Model) -> Layout:
    hidden, experts, dense_layers, taps = model.hidden, 32, 2, 3
    kv_heads = [8 if index in (2, 6, 10, 14, 18, 21) else 0 for index in range(model.layers)]
    convolution: dict[str, Shape] = {
        "shortconv.in_proj": (3 * hidden, hidden),
        "shortconv.conv": (hidden, taps),
        "shortconv.out_proj": (hidden, hidden),
    }
    routed = feed_forward(hidden, 1792, experts) | {"exp_probs_b.bias": (experts,)}
    layers = [
        (attention(hidden, 32, 8, 64) if kv_heads[index] else convolution)
        | (feed_forward(hidden, 7168) if index < dense_layers else routed)
        | norms(hidden, "attn_norm", "ffn_norm")
        for index in range(model.layers)
    ]
    settings = head_settings(32, kv_heads, 64) | {
        "expert_count": experts,
        "expert_feed_forward_length": 1792,
        "expert_gating_func": 2,  # sigmoid
        "expert_used_count": 4,
        "feed_forward_length": 7168,
        "leading_dense_block_count": dense_layers,
        "shortconv.l_cache": taps,
    }
    return Layout(settings, layers, norms(hidden, "token_embd_norm"))


MODELS = {
    "gemma-3-1b": Model("gemma3", 262144, 26, 1152, 32768, 1e6, gemma_3_1b),
    "gemma-4-e2b": Model("gemma4", 262144, 35, 1536, 131072, 1e6, gemma_4_e2b),
    "lfm2-8b-a1b": Model("lfm2moe", 65536, 24, 2048, 128000, 1e6, lfm2_8b_a1b, "lfm2"),
    "llama-3-8b": Model(
        "llama", 128256, 32, 4096, 131072, 5e5, partial(llama, inner=14336, heads=32, kv_heads=8, head_dim=128)
    ),
    "qwen3.5-0.8b": Model("qwen35", 248320, 24, 1024, 262144, 1e7, qwen_3_5_0_8b, "qwen35"),
    "smollm2-135m": Model(
        "llama", 49152, 30, 576, 8192, 1e5, partial(llama, inner=1536, heads=9, kv_heads=3, head_dim=64)
    ),
}
