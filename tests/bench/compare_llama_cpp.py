"""Measures KVScope against llama.cpp on the same GGUF files, in alternating rounds, and prints the ratios.

Needs Linux, and a llama-bench that was built for this processor. write_models.py makes files for both programs.

Each program warms up in its own way: llama-bench with the whole prompt and a token, KVScope with one chunk and a token.
Each fills the depth once a round, so at a depth, fewer --rounds and more --repeats take less time. llama.cpp is given
the fastest of its modes, for the prompt and for decoding apart: with or without flash attention, and with or without
repacked weights. One trial of each mode comes before the rounds, and chooses them.
"""

import argparse
import mmap
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from harness import Figures, alternate, engine_options, make_parser, print_table, run

TRIAL_DECODE_TOKENS = 16


def run_kvscope(options: argparse.Namespace, file: Path) -> Figures:
    load_pages(file)
    sizes = ["-p", options.prompt, "-n", options.decode, "--depth", options.depth, "--repeats", options.repeats]
    figures = run(options.cli, "bench", *engine_options(options, file), *sizes, "--json").json()
    keys = ("prefill_tps", "decode_tps", "decode_gbps", "memory_gbps")
    return {key: figures[key] for key in keys if figures[key] is not None}


def run_llama_bench(options: argparse.Namespace, file: Path, *flags: object) -> Iterator[tuple[str, float, int]]:
    """Gives each result's figure, its speed and its attention mode."""
    load_pages(file)
    common = ["-m", file, "-t", options.threads, "-d", options.depth, "-o", "json"]
    for result in run(options.llama_bench, *common, *flags).json():
        key = "prefill_tps" if result["n_prompt"] else "decode_tps"
        yield key, median(result["samples_ts"]), int(result["flash_attn"])


def fastest_modes(options: argparse.Namespace, file: Path) -> dict[str, str]:
    """Gives llama-bench's flags for each figure."""
    can_choose = "--repack" in run(options.llama_bench, "--help").output
    flags = ["-p", options.prompt, "-n", min(options.decode, TRIAL_DECODE_TOKENS), "-r", 1, "--no-warmup"]
    flags += ["-fa", ",".join(map(str, options.modes))]
    trials: dict[str, list[tuple[float, str]]] = {}
    for repacking in [f" --repack {value}" for value in options.repack] if can_choose else [""]:
        for key, speed, attention in run_llama_bench(options, file, *flags, *repacking.split()):
            mode = f"-fa {attention}{repacking}"
            trials.setdefault(key, []).append((speed, mode))
            print(f"{file.stem}, trial, {mode}: {key} {speed:.4g}", file=sys.stderr, flush=True)
    return {key: max(speeds)[1] for key, speeds in trials.items()}


def run_llama_cpp(options: argparse.Namespace, file: Path, modes: dict[str, str]) -> Figures:
    figures: dict[str, float] = {}
    for mode in dict.fromkeys(modes.values()):
        prompt = options.prompt if modes.get("prefill_tps") == mode else 0
        decode = options.decode if modes.get("decode_tps") == mode else 0
        results = run_llama_bench(options, file, *mode.split(), "-p", prompt, "-n", decode, "-r", options.repeats)
        figures |= {key: speed for key, speed, _ in results}
    return figures


def forget_cached_pages(file: Path) -> None:
    """A file that has just been written may lie in small pages, from which both programs read up to a fifth slower."""
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def load_pages(file: Path) -> None:
    """A warm-up does not reach every expert or embedding, and neither program should be timed reading the disk."""
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        mapped.madvise(mmap.MADV_HUGEPAGE)
        _ = mapped[:: mmap.PAGESIZE]


def compare(options: argparse.Namespace, file: Path) -> Iterator[list[str]]:
    forget_cached_pages(file)
    modes = fastest_modes(options, file)
    sides = {"KVScope": partial(run_kvscope, options, file), "llama.cpp": partial(run_llama_cpp, options, file, modes)}
    ours, theirs = alternate(file.stem, options.rounds, sides).values()
    depth = f" at depth {options.depth}" if options.depth else ""
    for key, work in (("prefill_tps", f"Prompt, {options.prompt}"), ("decode_tps", f"Decode, {options.decode}")):
        if key in ours:
            speeds = [f"{ours[key]:.1f}", f"{theirs[key]:.1f} (`{modes[key]}`)", f"{ours[key] / theirs[key]:.2f}"]
            rates = [f"{ours[rate]:.1f}" if key == "decode_tps" else "" for rate in ("decode_gbps", "memory_gbps")]
            yield [file.stem, f"{work} tokens{depth}", *speeds, *rates]


def main() -> None:
    parser = make_parser(__doc__, threads=2, prompt=512, decode=64, depth=0, rounds=5, repeats=1)
    parser.add_argument("llama_bench", type=Path, help="the path of llama-bench")
    parser.add_argument("files", type=Path, nargs="+", help="GGUF files")
    parser.add_argument("--modes", type=int, nargs="+", default=[0, 1], choices=[0, 1], help="of -fa; default: both")
    parser.add_argument("--repack", type=int, nargs="+", default=[1, 0], choices=[0, 1], help="likewise")
    options = parser.parse_args()
    if missing := [file for file in options.files if not file.is_file()]:
        parser.error(f"{missing[0]} is not a file")
    if options.prompt == options.decode == 0:
        parser.error("--prompt and --decode are both 0, which leaves nothing to measure")

    print_table(
        ["Weights", "Work", "KVScope, tokens/s", "llama.cpp, tokens/s", "Ratio", "`decode_gbps`", "`memory_gbps`"],
        [row for file in options.files for row in compare(options, file)],
    )


if __name__ == "__main__":
    main()
