"""Measures the peak resident memory of one answer, against the size of the weights and of the cache. Needs Linux.

The cache is counted as the keys, values, recurrent state and checkpoints that the last step's record names. What a
layer holds besides, such as a chunk under way or the state that a step is writing, is part of the excess, as are the
program, the tokenizer and the working memory. Weights that are never read, such as most rows of a table of per-layer
embeddings, may not be resident, so the excess can be negative.
"""

import argparse
import json
import tempfile
from pathlib import Path

from harness import add_models, engine_options, make_parser, print_table, run, token_list


def weight_bytes(options: argparse.Namespace, model: str) -> int:
    place = Path(model) if Path(model).exists() else Path(run(options.cli, "pull", model).output.strip())
    return sum(file.stat().st_size for file in (place.glob("*.safetensors") if place.is_dir() else [place]))


def measure(options: argparse.Namespace, model: str) -> list[str]:
    weights = weight_bytes(options, model)
    sizes = ["--tokens", token_list(options.prompt), "-n", options.decode, "--ignore-eos"]
    sizes += ["--chunk", options.chunk] if options.chunk else []
    with tempfile.NamedTemporaryFile() as trace:
        peak = run(options.cli, "generate", *engine_options(options, model), *sizes, "--trace", trace.name).peak_bytes
        layers = json.loads(Path(trace.name).read_bytes().splitlines()[-1])["layers"]
    cache = sum(layer["bytes"] + layer.get("state_bytes", 0) * len(layer.get("checkpoints", [])) for layer in layers)
    sliding = sum(layer["bytes"] for layer in layers if layer["kind"] == "sliding")
    megabytes = [f"{size / 1e6:.1f}" for size in (weights, cache, sliding, peak)]
    return [Path(model).name, *megabytes, f"{peak / (weights + cache) - 1:.1%}"]


def main() -> None:
    parser = make_parser(__doc__, threads=2, prompt=512, decode=16)
    parser.add_argument("--chunk", type=int, help="prompt tokens in one step; default: the device's own")
    add_models(parser)
    options = parser.parse_args()
    print_table(
        ["Model", "Weights' files, MB", "Cache, MB", "Of it sliding, MB", "Peak, MB", "Excess"],
        [measure(options, model) for model in options.models],
    )


if __name__ == "__main__":
    main()
