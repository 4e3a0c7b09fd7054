"""Writes GGUF files with a real model's shapes and random weights, which KVScope and llama.cpp both run.

Needs numpy and gguf. It writes BF16, and with llama.cpp's llama-quantize, Q8_0 and Q4_K_M too. --blocks writes
quantised blocks from random bytes instead, which needs no llama.cpp and takes seconds for an 8B model.
"""

import argparse
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from harness import run
from model_shapes import MODELS, Layout, Model, Shape
from numpy.typing import NDArray

# Where a block's fp16 scales lie, and the values that give random codes a mean near 0 and a deviation near 1.
BLOCK_SCALES = {
    "Q8_0": {0: 1 / 74},
    "Q4_0": {0: 1 / 4.6},
    "Q4_K": {0: 1 / 260, 2: 7.5 / 260},
    "Q6_K": {208: 1 / 1370},
}
MIX = "Q4_K_M"


def add_settings(writer: gguf.GGUFWriter, model: Model, layout: Layout) -> None:
    writer.add_block_count(model.layers)
    writer.add_embedding_length(model.hidden)
    writer.add_context_length(model.context)
    writer.add_rope_freq_base(model.rope_base)
    writer.add_layer_norm_rms_eps(1e-6)
    for key, value in layout.settings.items():
        add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}[type(value)]
        add(f"{model.architecture}.{key}", value)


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


def add_byte_level_vocabulary(writer: gguf.GGUFWriter, size: int, splitter: str) -> None:
    """As add_vocabulary. Each word has one merge, as in real vocabularies of this kind."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and chr(byte) != " "]
    tokens = [chr(byte) for byte in printable] + [chr(256 + at) for at in range(256 - len(printable))]
    space = chr(256 + ord(" "))
    words = (start + np.base_repr(number, 36).lower() for number in count() for start in ("", space))
    tokens += islice((word for word in words if len(word) > 1), size - len(tokens) - 1)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list([*tokens, "<|endoftext|>"])
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.CONTROL])
    writer.add_token_merges([f"{word[:-1]} {word[-1]}" for word in tokens[256:]])
    writer.add_bos_token_id(size - 1)
    writer.add_eos_token_id(size - 1)


def with_more_bits(names: list[str]) -> list[str]:
    """Of one tensor's names in every layer, those of the first and last eighth, and every third between."""
    eighth = len(names) // 8
    return [name for at, name in enumerate(names) if not eighth <= at < len(names) * 7 // 8 or (at - eighth) % 3 == 2]


def types_of(shapes: dict[str, Shape], matrices: str) -> dict[str, str]:
    """Gives each tensor the type that llama-quantize would, when it is asked for `matrices`."""

    def named(*parts: str) -> list[str]:
        return [name for name in shapes if any(part in name for part in parts)]

    types = dict.fromkeys(shapes, "Q4_K" if matrices == MIX else matrices)
    if matrices == MIX:
        wider = with_more_bits(named("attn_v", "attn_qkv")) + with_more_bits(named("ffn_down"))
        types |= dict.fromkeys(wider + named("token_embd"), "Q6_K")
    types |= dict.fromkeys(named("per_layer_model_proj"), "BF16")
    vectors = [name for name, shape in shapes.items() if len(shape) == 1]
    return types | dict.fromkeys(vectors + named("ffn_gate_inp", "ssm_conv1d", "shortconv.conv"), "F32")


def vector_of(model: Model, name: str, size: int) -> NDArray[Any]:
    if name == "rope_freqs":
        return np.where(np.arange(size) < size // 4, 1, 1e30)
    if name.endswith("ssm_a"):
        return -np.geomspace(0.01, 1, size)  # some heads remember for long, and some do not
    if name.endswith("attn_q_norm") and model.architecture == "gemma4":
        return np.full(size, size**-0.5)  # its attention has no scale of its own
    return np.full(size, 0 if name.endswith(".bias") else 1)


def random_matrix(generator: np.random.Generator, shape: Shape, kind: str) -> NDArray[np.uint8]:
    """The rows have a length near 1, so activations keep their size from layer to layer."""
    if kind in ("F32", "BF16"):
        weights = generator.standard_normal(shape, np.float32)
        weights *= shape[-1] ** -0.5
        return (weights if kind == "F32" else np.ascontiguousarray(weights.view(np.uint16)[..., 1::2])).view(np.uint8)
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    size = int(np.prod(shape)) // block_weights * block_bytes
    words = generator.integers(2**64, size=size // 8 + 1, dtype=np.uint64)
    blocks = words.view(np.uint8)[:size].reshape(-1, block_bytes)
    for offset, scale in BLOCK_SCALES[kind].items():
        blocks[:, offset : offset + 2] = np.array([scale * shape[-1] ** -0.5], np.float16).view(np.uint8)
    return blocks


def write_model(model: Model, path: Path, matrices: str) -> None:
    layout = model.layout(model)
    shapes: dict[str, Shape] = {"token_embd": (model.vocabulary, model.hidden), **layout.others}
    shapes |= {f"blk.{at}.{name}": shape for at, layer in enumerate(layout.layers) for name, shape in layer.items()}
    types = types_of(shapes, matrices)

    writer = gguf.GGUFWriter(path, model.architecture)
    add_settings(writer, model, layout)
    if model.splitter:
        add_byte_level_vocabulary(writer, model.vocabulary, model.splitter)
    else:
        add_vocabulary(writer, model.vocabulary)
    for name, shape in shapes.items():
        kind = gguf.GGMLQuantizationType[types[name]]
        size = int(np.prod(gguf.quant_shape_to_byte_shape(shape, kind)))
        stored_name = name if name.endswith((".bias", "ssm_a")) else f"{name}.weight"
        writer.add_tensor_info(stored_name, shape, np.dtype(np.float32), size, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    generator = np.random.default_rng(0)
    for name, shape in shapes.items():  # one at a time, so that a model need not fit in memory
        if len(shape) == 1:
            writer.write_tensor_data(vector_of(model, name, shape[0]).astype(np.float32))
        else:
            writer.write_tensor_data(random_matrix(generator, shape, types[name]))
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("folder", type=Path)
    types = parser.add_mutually_exclusive_group()
    types.add_argument("--quantize", type=Path, help="the path of llama-quantize")
    types.add_argument("--blocks", choices=[*BLOCK_SCALES, MIX], help="the matrices' type, in place of BF16")
    parser.add_argument("--layers", type=int, help="fewer than the model has, for a quick trial")
    parser.add_argument("--vocabulary", type=int, help="likewise; at least 260")
    options = parser.parse_args()
    model = MODELS[options.model]
    model = replace(model, layers=options.layers or model.layers, vocabulary=options.vocabulary or model.vocabulary)
    if options.blocks and options.blocks.startswith(("Q4_K", "Q6_K")) and model.hidden % 256:
        parser.error(f"{options.model}'s rows are not whole blocks of {options.blocks}; use --quantize")

    options.folder.mkdir(parents=True, exist_ok=True)
    original = options.folder / f"{options.model}-{options.blocks or 'BF16'}.gguf"
    write_model(model, original, options.blocks or "BF16")
    print(original)
    for mix in ("Q8_0", "Q4_K_M") if options.quantize else ():
        quantised = options.folder / f"{options.model}-{mix}.gguf"
        run(options.quantize, original, quantised, mix)
        print(quantised)


if __name__ == "__main__":
    main()
