"""Checks `score` against Transformers in float32, and `diff` against NumPy on two files from `logits`. Needs Linux.

It reads the first tokens of a text, and compares the model with each of the others. It then measures the peak memory
of `diff` on those tokens and on a longer text. Needs torch and transformers.
"""

import tempfile
from pathlib import Path

import numpy as np
from harness import STARTER_MODEL, engine_options, make_parser, print_table, run, token_list

MIB = 2**20


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def transformers_logprobs(folder: str, ids: list[int]) -> np.ndarray:
    # These are imported late, because a program's peak memory is never reported as less than this script's.
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        logits = model(torch.tensor([ids])).logits[0].numpy()
    return np.asarray(log_softmax(logits)[np.arange(len(ids) - 1), ids[1:]])


def main() -> None:
    parser = make_parser(__doc__, tokens=400, long_tokens=3200, threads=1)
    parser.add_argument("--model", default=STARTER_MODEL, help="a folder or a hub id (default: the starter model)")
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("others", nargs="*", help="other quantisations of the model")
    options = parser.parse_args()
    first = engine_options(options, options.model)
    ids = run(options.cli, "tokenize", "-m", options.model, text=options.text.read_text("utf-8")).json()
    ids = ids[: options.tokens]
    tokens = ["--tokens", ",".join(map(str, ids))]

    memory = []
    for count in (options.tokens, options.long_tokens):
        result = run(options.cli, "diff", *first, "--tokens", token_list(count), "--json", "versus")
        caches = sum(result.json()[side]["cache_bytes"] for side in ("first", "second"))
        sizes = (result.peak_bytes, caches, result.peak_bytes - caches)
        memory.append([str(count), *(f"{size / MIB:.0f}" for size in sizes), f"{max(result.json()['kl']):g}"])
    print_table(["Tokens", "Peak MiB", "Both caches", "The rest", "Largest KL"], memory)

    def logprobs_of(model: str) -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            run(options.cli, "logits", *engine_options(options, model), *tokens, "-o", f"{folder}/logits.npy")
            return log_softmax(np.load(f"{folder}/logits.npy"))

    ours = logprobs_of(options.model)
    rows = []
    for other in options.others:
        diff = run(options.cli, "diff", *first, *tokens, "--json", "versus", "-m", other).json()
        gap = np.abs((np.exp(ours) * (ours - logprobs_of(other))).sum(axis=-1) - diff["kl"]).max()
        weights = f"{diff['second']['weight_bytes'] / MIB:.0f}"
        rows.append(
            [Path(other).name, weights, f"{diff['mean_kl']:.3g}", f"{diff['top1_agreement']:.1%}", f"{gap:.1e}"]
        )
    print()
    print_table(["Second run", "Weights, MiB", "Mean KL", "Top-1 agreement", "Largest gap to NumPy"], rows)

    score = run(options.cli, "score", *first, *tokens, "--json").json()
    folder = options.model if Path(options.model).exists() else run(options.cli, "pull", options.model).output.strip()
    theirs = transformers_logprobs(folder, ids)
    gaps = np.abs(theirs - score["logprobs"])
    print(f"\nPerplexity: {score['perplexity']:.4f}, and {np.exp(-theirs.mean()):.4f} in Transformers.")
    print(f"The logprobs differ by {gaps.mean():.4f} nats on average, and by {gaps.max():.4f} at most.")


if __name__ == "__main__":
    main()
