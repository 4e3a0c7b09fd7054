"""Runs lm-evaluation-harness on a local task, through `kvscope-cli serve` and through Transformers in fp32.

It prints how far the log-likelihoods of the two differ. The task has a shared opening, so the server has most of each
prompt in its prefix cache when it is asked to score it. Needs `lm-eval[api]`, PyTorch and Transformers.
"""

import json
import sys
import tempfile
from pathlib import Path

from harness import STARTER_MODEL, engine_options, make_parser, print_table, run
from serving import serving

CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Kenya": "Nairobi",
    "Peru": "Lima",
    "Norway": "Oslo",
    "Egypt": "Cairo",
    "Iceland": "Reykjavík",
    "Mongolia": "Ulaanbaatar",
    "Burkina Faso": "Ouagadougou",
    "Colombia": "Bogotá",
    "Australia": "Canberra",
    "Poland": "Warsaw",
}
CHOICES = 4


def write_task(folder: Path) -> None:
    cities = list(CAPITALS.values())
    questions = [
        {"country": country, "choices": (cities * 2)[index : index + CHOICES]} for index, country in enumerate(CAPITALS)
    ]
    (folder / "questions.json").write_text(json.dumps(questions))
    task = {
        "task": "capitals",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "questions.json")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "description": "These questions are from a school quiz on geography. Each has one right answer.\n\n" * 3,
        "doc_to_text": "Question: What is the capital of {{country}}?\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }
    (folder / "capitals.yaml").write_text(json.dumps(task))


def evaluate(folder: Path, kind: str, arguments: str) -> list[tuple[float, str]]:
    """Each choice's log-likelihood, and whether it is the greedy continuation."""
    output = folder / kind
    task = ["--tasks", "capitals", "--include_path", folder, "--log_samples", "--output_path", output]
    run(sys.executable, "-m", "lm_eval", "--model", kind, "--model_args", arguments, "--device", "cpu", *task)
    samples = [json.loads(line) for line in next(output.rglob("samples_*.jsonl")).read_text().splitlines()]
    samples.sort(key=lambda sample: sample["doc_id"])
    return [(float(score), str(is_greedy)) for sample in samples for score, is_greedy in sample["filtered_resps"]]


def main() -> None:
    parser = make_parser(__doc__, threads=2)
    parser.add_argument("--model", default=STARTER_MODEL)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_task(folder)
        with serving([options.cli, "serve", *engine_options(options, options.model)]) as port:
            address = f"http://127.0.0.1:{port}/v1/completions"
            ours = evaluate(folder, "local-completions", f"model={options.model},base_url={address},num_concurrent=4")
        theirs = evaluate(folder, "hf", f"pretrained={options.model},dtype=float32")
    pairs = list(zip(ours, theirs, strict=True))
    gaps = [abs(one[0] - other[0]) for one, other in pairs]
    same_greedy = sum(one[1] == other[1] for one, other in pairs)
    print_table(
        ["Log-likelihoods", "Largest difference, nats", "Mean difference", "Same `is_greedy`"],
        [[str(len(gaps)), f"{max(gaps):.4f}", f"{sum(gaps) / len(gaps):.4f}", str(same_greedy)]],
    )


if __name__ == "__main__":
    main()
