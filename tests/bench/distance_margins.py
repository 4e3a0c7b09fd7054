"""Measures how far `compare` finds right runs of Transformers from KVScope's, and where it finds planted mistakes.

Needs torch and transformers. A model is a hub id or a folder. `fixtures` stands for those in tests/fixtures/models.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from harness import add_models, make_parser, print_table

ROOT = Path(__file__).parents[2]
CLIFF = 32  # the position at which the mistakes that have one begin
PADDING = 8
LASTING = 16  # the positions over which a lasting distance is averaged

Results = dict[tuple[str, str], list[Any]]  # by model and kind of run, what `compare --json` printed


class WidenedProducts(torch.overrides.TorchFunctionMode):
    """Multiplies fp16 in fp32 and rounds the result, as a GPU does. PyTorch's own way takes minutes on most CPUs."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function in (torch.nn.functional.linear, torch.addmm) and arguments[0].dtype == torch.float16:
            return function(*(None if value is None else value.float() for value in arguments)).half()
        return function(*arguments, **(keywords or {}))


def load(source: str, precision: str) -> Any:
    has_vision = hasattr(transformers.AutoConfig.from_pretrained(source), "vision_config")
    loader = transformers.AutoModelForImageTextToText if has_vision else transformers.AutoModelForCausalLM
    return loader.from_pretrained(source, dtype=getattr(torch, precision))


def real_texts(source: str, length: int) -> list[list[int]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    licence = (ROOT / "LICENSE").read_text()
    texts = [(ROOT / "docs/faults.md").read_text(), Path(textwrap.__file__).read_text()[5000:]]
    texts.append("The cat sat on the mat. " * length)
    if tokenizer.chat_template:
        turns = (licence + (ROOT / "docs/architecture.md").read_text()).split("\n\n")[:20]
        chat = [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)]
        texts.append(tokenizer.apply_chat_template(chat, tokenize=False))
    random = np.random.default_rng(0).integers(3, tokenizer.vocab_size - 300, length).tolist()
    return [*(tokenizer(text)["input_ids"][:length] for text in texts), random]


def compare(options: argparse.Namespace, source: str, ids: list[int], logits: torch.Tensor) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "theirs.npy")
        np.save(file, logits[0].float().numpy())
        command = [options.cli, "compare", "-m", source, "--tokens", ",".join(map(str, ids)), "--logits", file]
        command += ["--device", options.device, "--threads", str(options.threads), "--json"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)


def mistakes(model: Any, ids: list[int]) -> Iterator[tuple[str, list[int], torch.Tensor]]:
    """Each mistake's name, the ids that `compare` is given, and the logits."""

    def run(tokens: list[int], **arguments: torch.Tensor) -> torch.Tensor:
        arguments.setdefault("attention_mask", torch.ones(1, len(tokens), dtype=torch.long))
        return model(torch.tensor([tokens]), use_cache=False, **arguments).logits

    end = model.config.get_text_config().eos_token_id or 1
    padded = [end[0] if isinstance(end, list) else end] * PADDING + ids[:-PADDING]
    yield "Padding attended to", padded, run(padded)
    positions = torch.arange(len(ids))[None]
    yield "Positions jump by 8", ids, run(ids, position_ids=positions + PADDING * (positions >= CLIFF))
    yield "Position held", ids, run(ids, position_ids=positions.clamp(max=CLIFF - 1))
    behind = positions.T - positions
    window = ((behind < 0) | (behind >= CLIFF)).to(model.dtype) * torch.finfo(model.dtype).min
    yield "A window of 32", ids, run(ids, attention_mask=window[None, None])
    tables = [table for name, table in model.named_buffers() if name.endswith("inv_freq")]
    if tables:
        for table in tables:
            table *= 10 ** (-torch.arange(len(table)) / len(table))
        yield "RoPE base times 10", ids, run(ids)


def round_weights(model: Any, bits: int) -> None:
    """Rounds each matrix in blocks of 32 with one scale, as GGUF's Q8_0 and Q4_0 do."""
    for weight in model.parameters():
        if weight.dim() == 2 and weight.shape[1] % 32 == 0 and weight is not model.get_input_embeddings().weight:
            blocks = weight.view(-1, 32)
            scales = blocks.abs().amax(1, keepdim=True).clamp(min=1e-30) / (2 ** (bits - 1) - 0.5)
            blocks.copy_((blocks / scales).round() * scales)


def measure_right_runs(options: argparse.Namespace, source: str, texts: list[list[int]]) -> Iterator[tuple[str, Any]]:
    for precision in options.precisions:
        model = load(source, precision)
        for attention in ("eager", "sdpa") if model._supports_sdpa and precision == "bfloat16" else ("eager",):
            model.set_attn_implementation(attention)
            for ids in texts:
                with WidenedProducts():
                    logits = model(torch.tensor([ids]), use_cache=False).logits
                if logits.isfinite().all():
                    yield precision, compare(options, source, ids, logits)
                else:
                    print(f"{source} overflows in {precision}", file=sys.stderr)
    for bits in options.bits:
        model = load(source, "float32")
        round_weights(model, bits)
        for ids in texts:
            yield f"{bits}-bit weights", compare(options, source, ids, model(torch.tensor([ids])).logits)


def usable_fixtures() -> Iterator[tuple[str, str]]:
    """The group and the folder of each fixture whose published config gives Transformers the reference's logits."""
    for reference in sorted(ROOT.glob("tests/fixtures/models/*/reference_logits.npy")):
        ids = [int(word) for word in reference.with_name("reference_tokens.txt").read_text().split(",")]
        model = load(str(reference.parent), "float32")
        model.set_attn_implementation("eager")
        if np.allclose(model(torch.tensor([ids])).logits[0].numpy(), np.load(reference), atol=0.02):
            routes = any("experts" in name for name, _ in model.named_parameters())
            yield "Fixtures with experts" if routes else "Dense fixtures", str(reference.parent)
        else:
            print(f"{reference.parent.name} is left out", file=sys.stderr)


def right_row(results: list[Any]) -> list[str]:
    series = [np.array(result["errors"]) for result in results]
    every = np.concatenate(series)
    lasting = max(np.convolve(one, np.ones(LASTING) / LASTING, "valid").max() for one in series)
    tolerances = ", ".join(map(str, sorted({result["tolerance"] for result in results})))
    alarms = sum(result["first_divergence"] is not None for result in results)
    figures = (f"{value:.2g}" for value in (np.median(every), every.max(), lasting))
    return [f"{len(every):,}", *figures, tolerances, f"{alarms} of {len(results)}"]


def main() -> None:
    parser = make_parser(__doc__, threads=1, tokens=512, fixture_texts=3)
    add_models(parser)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precisions", nargs="*", default=["float32", "float16", "bfloat16"])
    parser.add_argument("--bits", nargs="*", type=int, default=[], help="also round their weights to so many bits")
    parser.add_argument(
        "--mistakes", nargs="*", default=["float32", "bfloat16"], help="the precisions to plant them in"
    )
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # the fixtures have no vision towers

    right: Results = defaultdict(list)
    places: Results = defaultdict(list)
    for name in options.models:
        for group, source in usable_fixtures() if name == "fixtures" else [(Path(name).name, name)]:
            random = np.random.default_rng(0).integers(4, 300, (options.fixture_texts, min(options.tokens, 100)))
            texts = random.tolist() if name == "fixtures" else real_texts(source, options.tokens)
            for kind, result in measure_right_runs(options, source, texts):
                right[group, kind].append(result)
            for precision in options.mistakes if name != "fixtures" else ():
                for mistake, ids, logits in mistakes(load(source, precision), texts[0][:128]):
                    result = compare(options, source, ids, logits)
                    cause = ", named" if result["padding_attended"] else ""
                    places[group, mistake].append(f"{result['first_divergence']}{cause}".replace("None", "Missed"))
    headings = ["Model", "Run", "Positions", "Median", "Worst", f"Worst mean of {LASTING}", "Tolerance", "Alarms"]
    print_table(headings, ([*key, *right_row(results)] for key, results in right.items()))
    print()
    print_table(["Model", "Mistake", *options.mistakes], ([*key, *found] for key, found in places.items()))


if __name__ == "__main__":
    main()
