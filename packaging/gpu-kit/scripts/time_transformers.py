"""Times Transformers on random BF16 weights in a config.json's shapes, for the work that `kvscope-cli bench` times.

It prints a line of JSON with bench's keys for each measurement. The model runs as it comes, with its default attention
and cache, and without torch.compile. The exit code is 77 if this machine cannot run it.
"""

import argparse
import copy
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers

SKIPPED = 77


class Timer:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.config = transformers.AutoConfig.for_model(**json.loads(options.config.read_text(encoding="utf-8")))
        with torch.device(options.device):
            self.model = transformers.AutoModelForCausalLM.from_config(self.config, dtype=torch.bfloat16).eval()

    def new_tokens(self, sequences: int, count: int) -> Any:
        return torch.randint(self.config.vocab_size, (sequences, count), device=self.options.device)

    def step(self, tokens: Any, cache: Any) -> tuple[Any, Any]:
        """Gives each sequence's next token and the cache. The tokens pass through the host, as an answer's do."""
        output = self.model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
        return output.logits.argmax(dim=-1).cpu().to(self.options.device), output.past_key_values

    def speed(self, tokens: int, cache: Any, work: Callable[[Any], object]) -> float:
        """The median of the repeats after one that is not counted. Each starts from a copy of `cache`."""
        speeds = []
        for _ in range(self.options.repeats + 1):
            own_cache = copy.deepcopy(cache)
            self.new_tokens(1, 1).cpu()  # waits for the copy
            start = time.perf_counter()
            work(own_cache)
            speeds.append(tokens / (time.perf_counter() - start))
        return median(speeds[1:])

    def measure(self, depth: int, sequences: int) -> dict[str, float]:
        figures: dict[str, float] = {"depth": depth, "sequences": sequences}
        first, cache = self.step(self.new_tokens(sequences, max(depth, 1)), None)

        def decode(cache: Any) -> None:
            tokens = first
            for _ in range(self.options.n):
                tokens, cache = self.step(tokens, cache)

        if sequences == 1:
            prompt = self.new_tokens(1, self.options.p)
            figures["prefill_tps"] = self.speed(
                self.options.p, cache if depth else None, lambda c: self.step(prompt, c)
            )
        figures["decode_tps"] = self.speed(self.options.n * sequences, cache, decode)
        return figures


def numbers(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--device", required=True)
    for name in ("-p", "-n", "--repeats"):
        parser.add_argument(name, type=int, required=True)
    for name in ("--depth", "--sequences"):
        parser.add_argument(name, type=numbers, required=True)
    options = parser.parse_args()
    versions = f"Transformers {transformers.__version__} with torch {torch.__version__}"
    if options.device != "cpu" and not torch.cuda.is_available():
        print(f"{versions} sees no GPU")
        sys.exit(SKIPPED)

    torch.set_grad_enabled(False)
    cases = [(options.depth[0], sequences) for sequences in options.sequences]
    cases += [(depth, options.sequences[0]) for depth in options.depth[1:]]
    try:
        timer = Timer(options)
        for depth, sequences in cases:
            print(json.dumps(timer.measure(depth, sequences)), flush=True)
    except torch.cuda.OutOfMemoryError:
        print("the work that has no figure does not fit in the GPU's memory")
        sys.exit(SKIPPED)
    print(f"{versions}, {timer.model.num_parameters():,} parameters")


if __name__ == "__main__":
    main()
