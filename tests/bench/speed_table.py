"""Prints the speed and the peak memory of a recurrent model, one that shares its cache, and one with experts.

It writes whichever of their Q4_K_M files FOLDER lacks, which needs numpy, gguf and 9 GB. It then checks that each is a
fair test, and runs compare_llama_cpp.py and peak_memory.py.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness import engine_options, make_parser, run, token_list

MODELS = ("qwen3.5-0.8b", "gemma-4-e2b", "lfm2-8b-a1b")
CHECKED_TOKENS = 64
MOST_SHARE = 0.75  # of the tokens, for a layer's busiest expert


def run_script(name: str, *words: object) -> None:
    if subprocess.run([sys.executable, Path(__file__).with_name(name), *map(str, words)]).returncode != 0:
        sys.exit(f"{name} failed.")


def check_answer(options: argparse.Namespace, file: Path) -> None:
    """A value that is not finite fails the run. A few favoured experts would stay in the processor's cache."""
    sizes = ["--tokens", token_list(8), "-n", CHECKED_TOKENS, "--ignore-eos", "--temp", 1, "--seed", 0]
    with tempfile.NamedTemporaryFile() as trace:
        run(options.cli, "generate", *engine_options(options, file), *sizes, "--trace", trace.name)
        steps = [json.loads(line)["layers"] for line in Path(trace.name).read_bytes().splitlines()]
    loads = [
        Counter(expert for layers in steps for expert in layers[index]["experts"]["ids"])
        for index, layer in enumerate(steps[0])
        if "experts" in layer
    ]
    if not loads:
        return
    share = max(max(load.values()) for load in loads) / len(steps)
    fewest = min(len(load) for load in loads)
    print(
        f"{file.stem}: {len(steps)} tokens use {fewest} or more experts in each layer. The busiest has {share:.0%}.\n"
    )
    if share > MOST_SHARE:
        sys.exit("The routing is too uneven for a fair comparison.")


def main() -> None:
    # Only the first repeat touches new state slots, and the median of three leaves that out.
    parser = make_parser(__doc__, threads=2, rounds=2, repeats=3)
    parser.add_argument("llama_bench", type=Path, help="the path of llama-bench")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    files = [options.folder / f"{model}-Q4_K_M.gguf" for model in MODELS]
    for model, file in zip(MODELS, files, strict=True):
        if not file.is_file():
            run_script("write_models.py", model, options.folder, "--blocks", "Q4_K_M")
        check_answer(options, file)
    common = ["--cli", options.cli, "--threads", options.threads]
    sys.stdout.flush()
    counts = ["--rounds", options.rounds, "--repeats", options.repeats]
    run_script("compare_llama_cpp.py", *common, *counts, options.llama_bench, *files)
    print(flush=True)
    run_script("peak_memory.py", *common, *files)


if __name__ == "__main__":
    main()
