"""Measures what the recorder adds to a script's time. It needs PyTorch and Transformers, but no build of KVScope.

Each round does the same work with and without the recorder, in alternating order, and the table has the median of the
rounds' ratios. The first call of a recording, which digests the weights, is measured by itself. The last column is the
share of the recorded run that was spent in the recorder's own code, which a busy machine disturbs less.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import torch
from harness import STARTER_MODEL, print_table
from transformers import AutoModelForCausalLM

sys.path.insert(0, str(Path(__file__).parents[2] / "python"))

import kvscope
from kvscope.recorder import Recorder

Clock = Callable[[], float]


def workloads(model: Any, tokens: int) -> dict[str, Callable[[], object]]:
    text = torch.randint(100, 10_000, (1, 500), generator=torch.Generator().manual_seed(0))
    prompt = text[:, :16]

    def loop() -> None:
        output = model(prompt)
        for _ in range(tokens - 1):
            output = model(output.logits[:, -1:].argmax(-1), past_key_values=output.past_key_values)

    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens, "pad_token_id": 0}
    return {
        f"`generate`, {tokens} tokens": lambda: model.generate(prompt, attention_mask=prompt > 0, **lengths),
        f"A loop with a cache, {tokens} tokens": loop,
        "A prefill of 500 tokens, all logits": lambda: model(text),
    }


def seconds_of(work: Callable[[], object], clock: Clock) -> float:
    start = clock()
    work()
    return clock() - start


@contextmanager
def timing_the_recorder(clock: Clock) -> Iterator[list[float]]:
    """All of the recorder's work passes through `safely`."""
    original, spans = Recorder.safely, []

    def safely(*args: Any) -> Any:
        start = clock()
        result = original(*args)
        spans.append(clock() - start)
        return result

    Recorder.safely = safely  # type: ignore[assignment, method-assign]
    try:
        yield spans
    finally:
        Recorder.safely = original  # type: ignore[method-assign]


def measure(model: Any, work: Callable[[], object], rounds: int, clock: Clock) -> dict[str, float]:
    results = []
    work()
    with tempfile.TemporaryDirectory() as folder, timing_the_recorder(clock) as spans:
        for number in range(rounds):
            figures = {}
            for is_recorded in (number % 2 == 0, number % 2 == 1):
                if not is_recorded:
                    figures["plain"] = seconds_of(work, clock)
                    continue
                spans.clear()
                with kvscope.record(model, Path(folder) / "run.kvrec"):
                    model(torch.tensor([[1]]))
                    figures["first"] = sum(spans)
                    spans.clear()
                    figures["recorded"] = seconds_of(work, clock)
                    figures["share"] = sum(spans) / figures["recorded"]
            results.append({**figures, "ratio": figures["recorded"] / figures["plain"]})
    return {key: median(figures[key] for figures in results) for key in results[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default=STARTER_MODEL, help="default: the starter model")
    parser.add_argument("--rounds", type=int, default=15, help="default: 15")
    parser.add_argument("--tokens", type=int, default=32, help="to decode; default: 32")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="default: PyTorch's choice")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for a busy machine and --threads 1")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)

    rows, first_calls = [], []
    for dtype in ("float32", "bfloat16"):
        model = AutoModelForCausalLM.from_pretrained(options.model).to(getattr(torch, dtype))
        for name, work in workloads(model, options.tokens).items():
            figures = measure(model, work, options.rounds, clock)
            times = [f"{figures[side] * 1000:.0f} ms" for side in ("plain", "recorded")]
            rows.append([name, dtype, *times, f"{figures['ratio'] - 1:+.1%}", f"{figures['share']:.1%}"])
        first_calls.append(f"{figures['first'] * 1000:.0f} ms in {dtype}")
    print_table(["Work", "Type", "Plain", "Recorded", "Cost", "In the recorder"], rows)
    print(f"\nThe first call also takes {' and '.join(first_calls)}.")


if __name__ == "__main__":
    main()
