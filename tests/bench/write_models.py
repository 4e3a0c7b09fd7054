"""Writes GGUF files with a real model's shapes and random weights, which KVScope and llama.cpp both run.

Needs numpy and gguf. It writes BF16, and with llama.cpp's llama-quantize, Q8_0 and Q4_K_M too. --blocks writes one
quantised type from random bytes instead, which needs no llama.cpp and takes seconds for an 8B model.
"""

import argparse
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from harness import run
from numpy.typing import NDArray


@dataclass(frozen=True)
class Shapes:
    architecture: str
    vocabulary: int
    layers: int
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    head_dim: int
    context: int
    rope_base: float
    window: int = 0


MODELS = {
    "gemma-3-1b": Shapes("gemma3", 262144, 26, 1152, 6912, 4, 1, 256, 32768, 1e6, window=512),
    "llama-3-8b": Shapes("llama", 128256, 32, 4096, 14336, 32, 8, 128, 131072, 5e5),
    "smollm2-135m": Shapes("llama", 49152, 30, 576, 1536, 9, 3, 64, 8192, 1e5),
}

# Where a block's fp16 scales lie, and the values that give random codes a mean near 0 and a deviation near 1.
BLOCK_SCALES = {
    "Q8_0": {0: 1 / 74},
    "Q4_0": {0: 1 / 4.6},
    "Q4_K": {0: 1 / 260, 2: 7.5 / 260},
    "Q6_K": {208: 1 / 1370},
}


def tensor_shapes(model: Shapes) -> dict[str, tuple[int, ...]]:
    """The head is tied to the embedding table, so decoding reads as much as with a head of its own."""
    hidden, queries, keys = model.hidden, model.heads * model.head_dim, model.kv_heads * model.head_dim
    layer: dict[str, tuple[int, ...]] = {
        "attn_norm": (hidden,),
        "attn_q": (queries, hidden),
        "attn_k": (keys, hidden),
        "attn_v": (keys, hidden),
        "attn_output": (hidden, queries),
        "ffn_norm": (hidden,),
        "ffn_gate": (model.inner, hidden),
        "ffn_up": (model.inner, hidden),
        "ffn_down": (hidden, model.inner),
    }
    if model.architecture == "gemma3":
        layer |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (model.head_dim,))
        layer |= dict.fromkeys(["post_attention_norm", "post_ffw_norm"], (hidden,))
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (model.vocabulary, hidden), "output_norm": (hidden,)}
    return shapes | {f"blk.{index}.{name}": shape for index in range(model.layers) for name, shape in layer.items()}


def add_settings(writer: gguf.GGUFWriter, model: Shapes) -> None:
    writer.add_block_count(model.layers)
    writer.add_embedding_length(model.hidden)
    writer.add_feed_forward_length(model.inner)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.kv_heads)
    writer.add_key_length(model.head_dim)
    writer.add_value_length(model.head_dim)
    writer.add_context_length(model.context)
    writer.add_rope_freq_base(model.rope_base)
    writer.add_layer_norm_rms_eps(1e-6)
    if model.window:
        writer.add_sliding_window(model.window)


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """A word for every row of the table, so that loading it costs about what a real one does."""
    kinds = gguf.TokenType
    tokens = {"<unk>": kinds.UNKNOWN, "<s>": kinds.CONTROL, "</s>": kinds.CONTROL}
    tokens |= {f"<0x{byte:02X}>": kinds.BYTE for byte in range(256)}
    tokens["▁"] = kinds.NORMAL
    for number in range(size - len(tokens)):
        tokens["▁" * (number % 2) + np.base_repr(number // 2, 36).lower()] = kinds.NORMAL
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_token_scores([-float(rank) for rank in range(size)])


@cache
def random_blocks(kind: str, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    blocks = np.random.default_rng(0).integers(256, size=(shape[0], shape[1] // block_weights, block_bytes), dtype="u1")
    for offset, scale in BLOCK_SCALES[kind].items():
        blocks[..., offset : offset + 2] = np.array([scale * shape[1] ** -0.5], np.float16).view(np.uint8)
    return blocks.reshape(shape[0], -1)


def write_model(model: Shapes, path: Path, blocks: str | None = None) -> None:
    writer = gguf.GGUFWriter(path, model.architecture)
    add_settings(writer, model)
    add_vocabulary(writer, model.vocabulary)
    generator = np.random.default_rng(0)
    for name, shape in tensor_shapes(model).items():
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
            continue
        if blocks:
            kind = gguf.GGMLQuantizationType[blocks]
            writer.add_tensor(f"{name}.weight", random_blocks(blocks, shape), raw_dtype=kind)
            continue
        weights = generator.standard_normal(shape, np.float32)
        weights *= shape[1] ** -0.5
        upper_halves = np.ascontiguousarray(weights.view(np.uint16)[:, 1::2])
        writer.add_tensor(f"{name}.weight", upper_halves.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("folder", type=Path)
    types = parser.add_mutually_exclusive_group()
    types.add_argument("--quantize", type=Path, help="the path of llama-quantize")
    types.add_argument("--blocks", choices=BLOCK_SCALES, help="the type of every matrix, in place of BF16")
    parser.add_argument("--layers", type=int, help="fewer than the model has, for a quick trial")
    parser.add_argument("--vocabulary", type=int, help="likewise; at least 260")
    options = parser.parse_args()
    model = MODELS[options.model]
    model = replace(model, layers=options.layers or model.layers, vocabulary=options.vocabulary or model.vocabulary)

    options.folder.mkdir(parents=True, exist_ok=True)
    original = options.folder / f"{options.model}-{options.blocks or 'BF16'}.gguf"
    write_model(model, original, options.blocks)
    print(original)
    for mix in ("Q8_0", "Q4_K_M") if options.quantize else ():
        quantised = options.folder / f"{options.model}-{mix}.gguf"
        run(options.quantize, original, quantised, mix)
        print(quantised)


if __name__ == "__main__":
    main()
