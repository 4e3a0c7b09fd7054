"""Makes seeds and a dictionary for each fuzz target and runs it, for `./dev fuzz`, which builds first."""

import argparse
import json
import math
import os
import platform
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"
SEPARATOR = b"\n=====\n"  # between the files of one input, as fuzz_targets.cpp takes them apart
WORDS = [b"null", b"true", b"[]", b"{}", b'""', b"-1", b"1e39", b"2147483647", b"9223372036854775807", b"\\ud83d"]


def compact(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def template_seeds() -> Iterator[bytes]:
    yield from (FIXTURES / "templates/snippets.txt").read_bytes().splitlines()
    yield from (file.read_bytes() for file in FIXTURES.glob("templates/own/*.jinja"))


def tokenizer_seeds() -> Iterator[bytes]:
    config = compact({"bos_token": "<s>", "added_tokens_decoder": {"9": {"content": "<t>"}}, "chat_template": "a"})
    others = [config, b'{"eos_token":{"content":"ab"}}', b'{"<u>":10}', b"ab <t> a"]
    for file in FIXTURES.glob("tokenizers/*/tokenizer.json"):
        tokenizer = json.loads(file.read_bytes())
        # With whole tables, few mutations would reach anything else.
        spellings = ["<unk>", "<s>", "a", "b", "ab", "▁", "Ġ", "<0x0A>", "<0xE6>"]
        tokenizer["model"] |= {"vocab": {text: index for index, text in enumerate(spellings)}, "merges": [["a", "b"]]}
        tokenizer["added_tokens"] = tokenizer.get("added_tokens", [])[:3]
        yield SEPARATOR.join([compact(tokenizer), *others])
    for file in FIXTURES.glob("tokenizers/*/tokenizer.model"):
        yield SEPARATOR.join([file.read_bytes(), *others])
    tables = compact({"a": 0, "b": 1, "ab": 2, "Ġ": 3, "<|endoftext|>": 4}) + b"\n#version: 0.2\na b\n"
    for name in ("GPT2Tokenizer", "Qwen2Tokenizer"):
        yield SEPARATOR.join([tables, compact(json.loads(config) | {"tokenizer_class": name}), *others[1:]])


def config_seeds() -> Iterator[bytes]:
    sampling = {"eos_token_id": [1, 2], "do_sample": True, "temperature": 0.6, "top_k": 5, "top_p": 0.9}
    generation = compact(sampling | {"suppress_tokens": [3], "bad_words_ids": [[4]], "stop_strings": ["a"]})
    for file in FIXTURES.glob("models/*/config.json"):
        yield compact(json.loads(file.read_bytes())) + SEPARATOR + generation


def safetensors_seeds() -> Iterator[bytes]:
    matrices = ["embed_tokens", "lm_head", *(f"layers.0.self_attn.{part}_proj" for part in "qkvo")]
    matrices += [f"layers.0.mlp.{part}_proj" for part in ("gate", "up", "down")]
    norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
    shapes = {name: [2, 2] for name in matrices} | {name: [2] for name in norms}
    for dtype, size, index in (("F32", 4, b""), ("BF16", 2, b'{"weight_map":{"a":"shard"}}')):
        header = {
            f"{name}.weight": {"dtype": dtype, "shape": shape, "data_offsets": [0, math.prod(shape) * size]}
            for name, shape in shapes.items()
        }
        yield SEPARATOR.join([index, compact(header), bytes(16)])
    yield SEPARATOR + struct.pack("<Q", 19) + b'{"__metadata__":{}}'


def adapter_seeds() -> Iterator[bytes]:
    data = bytearray(512)

    def tensor(dtype: str, shape: list[int], content: bytes = b"") -> dict[str, object]:
        size = math.prod(shape) * {"U8": 1, "BF16": 2, "F32": 4}[dtype]
        start = len(data) if content else 0
        data.extend(content)
        return {"dtype": dtype, "shape": shape, "data_offsets": [start, start + size]}

    shapes = {"embed_tokens": [2, 64], "norm": [64]}
    shapes |= {f"layers.0.{part}_layernorm": [64] for part in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{part}_proj": [64, 2] if part == "o" else [2, 64] for part in "qkvo"}
    shapes |= {f"layers.0.mlp.{part}_proj": [64, 2] if part == "down" else [2, 64] for part in ("gate", "up", "down")}
    plain = {f"{name}.weight": tensor("BF16", shape) for name, shape in shapes.items()}

    # One FP4 weight keeps to whole blocks; the other does not, and has double quantisation.
    magnitudes = [twelfths / 12 for twelfths in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
    values = tensor("F32", [16], struct.pack("<16f", *magnitudes, *(-value for value in magnitudes)))
    packed = dict(plain)
    for module, nested in (("up", {}), ("down", {"nested_blocksize": 256, "nested_offset": 0.5})):
        name = f"layers.0.mlp.{module}_proj"
        state = compact({"shape": shapes[name], "blocksize": 64} | nested)
        parts = {"": tensor("U8", [64, 1]), ".absmax": tensor("U8" if nested else "F32", [2]), ".quant_map": values}
        parts[".quant_state.bitsandbytes__fp4"] = tensor("U8", [len(state)], state)
        if nested:
            parts[".nested_absmax"] = tensor("F32", [1])
            parts[".nested_quant_map"] = tensor("F32", [256], bytes(1024))
        packed |= {f"{name}.weight{suffix}": part for suffix, part in parts.items()}

    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "use_rslora": True, "rank_pattern": {"q_proj": 1}}
    config |= {"alpha_pattern": {".*tokens": 2}, "modules_to_save": ["lm_head"], "base_model_name_or_path": "a/b"}
    updates = {"lm_head.weight": [2, 64]}
    updates |= {"model.embed_tokens.lora_embedding_A": [2, 2], "model.embed_tokens.lora_embedding_B": [64, 2]}
    query = "model.layers.0.self_attn.q_proj"
    updates |= {f"{query}.lora_A.weight": [1, 64], f"{query}.lora_B.weight": [2, 1]}
    adapter = {f"base_model.model.{name}": tensor("F32", shape) for name, shape in updates.items()}
    yield SEPARATOR.join([b"", b"", compact(packed), data])
    for base in (plain, packed):
        yield SEPARATOR.join([compact(config), compact(adapter), compact(base), data])


def gguf_text(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def gguf_value(value: object) -> bytes:
    """Its type in four bytes, and then the value."""
    if isinstance(value, list):
        items = [gguf_value(item) for item in value]
        return struct.pack("<I4sQ", 9, items[0][:4], len(items)) + b"".join(item[4:] for item in items)
    if isinstance(value, str):
        return struct.pack("<I", 8) + gguf_text(value)
    number, code = {bool: (7, "?"), int: (4, "I"), float: (6, "f")}[type(value)]
    return struct.pack(f"<I{code}", number, value)


def gguf_seeds() -> Iterator[bytes]:
    """The fixtures are too large. These are one block wide, and all their tensors share the same data."""
    tokens = ["<unk>", "<s>", "<|end|>", "a", "b", "ab", "▁", "Ġ", "<0x0A>", "[PAD9]"]
    vocabulary = {"tokens": tokens, "token_type": [2, 3, 4, 1, 1, 1, 1, 1, 6, 5], "scores": [-1.0] * len(tokens)}
    vocabulary |= {"merges": ["a b"]}
    sizes = {"block_count": 1, "context_length": 64, "embedding_length": 32, "feed_forward_length": 32}
    sizes |= {"attention.head_count": 2, "attention.head_count_kv": 2, "attention.sliding_window": 8}
    numbers = {"attention.layer_norm_rms_epsilon": 1e-5, "attention.layer_norm_epsilon": 1e-5, "rope.freq_base": 1e4}
    shapes = {"token_embd": [32, len(tokens)], "rope_freqs": [8]}
    shapes |= {name: [32] for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")}
    shapes |= {f"blk.0.attn_{part}": [32, 32] for part in ("q", "k", "v", "output")}
    shapes |= {f"blk.0.ffn_{part}": [32, 32] for part in ("gate", "up", "down")}
    for index, family in enumerate(["llama", "gemma", "gemma2", "gemma3", "phi3", "qwen2", "qwen3", "gpt2"]):
        scaling = {"rope.scaling.type": ["linear", "yarn", "longrope"][index % 3], "rope.scaling.factor": 2.0}
        kind = {"model": ["llama", "gpt2"][index % 2], "pre": "qwen2", "bos_token_id": 1, "add_bos_token": True}
        values: dict[str, object] = {"general.architecture": family, "general.file_type": 7, "split.count": 1}
        values |= {"general.sampling.temp": 0.5, "tokenizer.chat_template": "{{ bos_token }}"}
        values |= {f"{family}.{key}": value for part in (sizes, numbers, scaling) for key, value in part.items()}
        values |= {f"tokenizer.ggml.{key}": value for part in (vocabulary, kind) for key, value in part.items()}
        header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(values))
        header += b"".join(gguf_text(key) + gguf_value(value) for key, value in values.items())
        for name, shape in shapes.items():
            tensor_type = 8 if len(shape) == 2 else 0  # Q8_0, or F32
            header += gguf_text(f"{name}.weight") + struct.pack(
                f"<I{len(shape)}QIQ", len(shape), *shape, tensor_type, 0
            )
        yield header + b"\x3c" * 2048


def capture_seeds() -> Iterator[bytes]:
    for file in FIXTURES.glob("captures/*.kvcap"):
        header, *steps = file.read_bytes().splitlines()
        for step in steps[:1] + steps[-1:]:
            yield re.sub(rb'"steps": ?\d+', b'"steps":1', header) + b"\n" + step


def recording_seeds() -> Iterator[bytes]:
    records = [json.loads(line) for line in (FIXTURES / "recordings/version-1.kvrec").read_bytes().splitlines()]
    for record in records:
        # Whole lists would make the seed longer than an input may be.
        if record.get("type") == "model":
            record["weights"] = record["weights"][:1]
        for entry in record.get("logits", []):
            entry |= {"ids": entry["ids"][:2], "logits": entry["logits"][:2]}
    lines = [compact(record) + b"\n" for record in records]
    yield from (b"".join(lines[:count]) for count in range(1, len(lines) + 1))
    yield b"".join(lines).replace(b"999", b"9").replace(b"DynamicCache", b"StaticCache").replace(b"null,null]", b"3,2]")
    yield b"".join(lines[:2]).decode().encode("utf-16")


def conversation_seeds() -> Iterator[bytes]:
    for file in FIXTURES.glob("conversations/*.json"):
        yield file.read_bytes()
        yield compact(json.loads(file.read_bytes()) | {"messages": [], "shown": [], "draft": "```a"})


def npy_seeds() -> Iterator[bytes]:
    for version, length, dtype, order in ((1, "<H", "<f4", False), (2, "<I", ">f2", True), (1, "<H", "<f8", True)):
        header = str({"descr": dtype, "fortran_order": order, "shape": (1, 2, 3)}).encode()
        yield b"\x93NUMPY" + bytes([version, 0]) + struct.pack(length, len(header)) + header + bytes(48)


def input_seeds() -> Iterator[bytes]:
    conversations = json.loads((FIXTURES / "templates/conversations.json").read_bytes())
    yield from map(compact, conversations.values())
    for text in ("[1, 2,3]", '{"conversations":[{"from":"human","value":[{"type":"text","text":"😀"}]}]}'):
        yield from (text.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be"))
    yield b"tensor([[1, 50]], device='cuda:0')"
    yield b'[{"id": [1e2], "instruction": "a", "history": [["b", "c"]]},\n{"body": {"prompt": "a", "stop": ["b"]}}]'


def server_seeds() -> Iterator[bytes]:
    text = {"type": "text", "text": "a"}
    schema = {"type": "json_schema", "name": "x", "schema": {"type": "object"}}
    function = {"name": "f", "description": "d", "parameters": {}}
    call = {"name": "f", "arguments": "{}"}
    sampling = {"n": 2, "seed": -2, "stop": ["b"], "logit_bias": {"5": -100}, "presence_penalty": 1, "top_p": 0.5}
    chat = {
        "messages": [
            {"role": "user", "content": [text]},
            {"role": "assistant", "reasoning": "r", "tool_calls": [{"id": "c", "function": call}]},
            {"role": "tool", "tool_call_id": "c", "content": "b"},
        ],
        "tools": [{"type": "function", "function": function}],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [{"function": call}]}},
        "response_format": {"type": "json_schema", "json_schema": schema},
        "logprobs": True,
        "top_logprobs": 2,
        "stream_options": {"include_usage": True},
    }
    use = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    anthropic = {
        "system": [text],
        "messages": [
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "r"}, use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [text]}, text]},
        ],
        "tools": [{"name": "f", "input_schema": {}, "input_examples": [{}]}],
        "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 1},
        "output_config": {"effort": "low", "format": schema},
        "max_tokens": 1,
    }
    response = {
        "instructions": "s",
        "input": [
            {"role": "user", "content": [text]},
            {"type": "reasoning", "summary": [text]},
            {"type": "function_call", "call_id": "c", "namespace": "n", **call},
            {"type": "function_call_output", "call_id": "c", "output": "b"},
        ],
        "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function", **function}]}],
        "reasoning": {"effort": "none"},
        "text": {"format": schema},
        "include": ["message.output_text.logprobs"],
        "truncation": "auto",
    }
    completion = {"prompt": ["a", [1, 2]], "echo": True, "logprobs": 1}
    tokens = {"content": "a", "with_pieces": True, "tokens": [1]}
    for body in (chat | sampling, anthropic, response, completion | sampling, tokens):
        yield from (compact({"stream": stream, **body}) for stream in (False, True))


def schema_seeds() -> Iterator[bytes]:
    yield from map(compact, json.loads((FIXTURES / "schemas.json").read_bytes()).values())


def regex_seeds() -> Iterator[bytes]:
    yield from (rb"^(?!.*\.\.)(?=\w)[^\s\x00-\u001f]{2,9}$", "(?<a>é|\\d+?)*(?:[a-z\\-].){3}".encode())


# Each target's seeds, and the sources whose short string literals are its dictionary.
TARGETS: dict[str, tuple[Callable[[], Iterator[bytes]], str]] = {
    "template": (template_seeds, "text/jinja/*.cpp"),
    "tokenizer": (tokenizer_seeds, "text/tokenizer/*.cpp"),
    "config": (config_seeds, "model/families/*.cpp"),
    "safetensors": (safetensors_seeds, "model/s[at]*.cpp"),
    "adapter": (adapter_seeds, "model/[ab]*.cpp"),
    "gguf": (gguf_seeds, "**/gguf_*.cpp"),
    "capture": (capture_seeds, "capture/*.cpp"),
    "recording": (recording_seeds, "capture/script_run_*.cpp"),
    "npy": (npy_seeds, "diagnose/npy.cpp"),
    "input": (input_seeds, "text/chat/*.cpp"),
    "server": (server_seeds, "server/wire/*.cpp"),
    "conversation": (conversation_seeds, "chat/conversation_reader.cpp"),
    "schema": (schema_seeds, "grammar/[fs]*"),
    "regex": (regex_seeds, "grammar/regex_syntax.cpp"),
}


def dictionary(sources: str) -> str:
    words = set(WORDS)
    files = list((ROOT / "core").glob(sources))
    if not files:
        sys.exit(f"No source in core/ matches {sources}. Correct the pattern in TARGETS.")
    for file in files:
        words.update(re.findall(rb'(?<!include )"([^"\s\\]{1,40})"', file.read_bytes()))
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in sorted(words))


def survives(build: Path, target: str, seconds: int) -> bool:
    seeds, sources = TARGETS[target]
    folder = build / "fuzz" / target
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    if next(seeds(), None) is None:
        sys.exit(f"The target {target} has no seeds. Check that its fixtures are where this script looks.")
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    (folder / "dictionary").write_text(dictionary(sources), encoding="ascii")
    # The sanitizers crash at random under the wide address randomisation of recent kernels.
    launcher = ["setarch", platform.machine(), "-R"]
    if subprocess.run([*launcher, "true"], capture_output=True, check=False).returncode != 0:
        launcher = []
    command = [*launcher, str(build / "bin/kvscope-fuzz"), f"--target={target}", str(corpus)]
    command += [f"-dict={folder}/dictionary", f"-artifact_prefix={folder}/", f"-max_total_time={seconds}"]
    command += ["-max_len=8192", "-timeout=25", "-malloc_limit_mb=512", "-print_final_stats=1", "-print_funcs=0"]
    # Every run writes its files anew, which is quickest in memory.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as scratch:
        return subprocess.run(command, env=os.environ | {"TMPDIR": scratch}, check=False).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build-fuzz", help="the folder of the fuzz preset's build")
    parser.add_argument("target", nargs="?", default="all", choices=["all", *TARGETS])
    parser.add_argument("seconds", nargs="?", default=300, type=int)
    arguments = parser.parse_args()
    chosen = list(TARGETS) if arguments.target == "all" else [arguments.target]
    if failed := [target for target in chosen if not survives(arguments.build, target, arguments.seconds)]:
        sys.exit(f"Fuzzing failed: {', '.join(failed)}. The inputs are under {arguments.build}/fuzz.")


if __name__ == "__main__":
    main()
