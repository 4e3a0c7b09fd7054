"""Has models with random weights answer under many schemas at temperature 1, and validates every finished answer.

Needs jsonschema. The schemas are those of tests/fixtures/schemas.json and, with --suite, those of the JSON Schema test
suite that KVScope enforces.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import jsonschema

ROOT = Path(__file__).resolve().parents[3]
FIXTURES = ROOT / "tests/fixtures"
ENFORCED_FORMATS = {"date", "date-time", "ipv4", "time", "uuid"}


def suite_schemas(folder: Path) -> list[Any]:
    return [group["schema"] for file in sorted(folder.glob("*.json")) for group in json.loads(file.read_bytes())]


def generate(cli: Path, model: str, schemas: list[Any], max_tokens: int) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        batch = Path(folder, "batch.jsonl")
        lines = [{"prompt": "Answer.", "json_schema": schema, "seed": seed} for seed, schema in enumerate(schemas)]
        batch.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")
        command = [str(cli), "generate", "-m", str(FIXTURES / "models" / model), "--batch", str(batch), "--json"]
        command += ["--temp", "1", "--top-k", "0", "--top-p", "1", "-n", str(max_tokens), "--threads", "1"]
        result = subprocess.run(command, capture_output=True, check=False)
    answers = [json.loads(line) for line in result.stdout.splitlines()]
    if len(answers) != len(schemas):
        sys.exit(f"{len(answers)} answers came for {len(schemas)} lines: {result.stderr.decode()[-2000:]}")
    return answers


def decimal_multiple_of(validator: Any, step: float, value: Any, _schema: Any) -> Iterator[Exception]:
    """jsonschema divides in binary, where 0.07 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)) != 0:
        yield jsonschema.ValidationError(f"{value} is no multiple of {step}")


def problem_with(text: str, schema: Any) -> str | None:
    formats = jsonschema.FormatChecker([])
    known = jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers
    formats.checkers = {name: checker for name, checker in known.items() if name in ENFORCED_FORMATS}
    base = jsonschema.validators.validator_for(schema)
    validator = jsonschema.validators.extend(base, {"multipleOf": decimal_multiple_of})
    try:
        validator(schema, format_checker=formats).validate(json.loads(text))
    except (json.JSONDecodeError, jsonschema.ValidationError) as error:
        return str(error).splitlines()[0]
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cli", type=Path, default=ROOT / "build/bin/kvscope-cli")
    parser.add_argument("--suite", type=Path, help="the suite's folder draft2020-12")
    parser.add_argument("--models", nargs="+", default=["llama3", "gemma3"], help="folders of tests/fixtures/models")
    parser.add_argument("--runs", type=int, default=10, help="for each model and schema")
    parser.add_argument("--max-tokens", type=int, default=300)
    arguments = parser.parse_args()

    own = list(json.loads((FIXTURES / "schemas.json").read_bytes()).values())
    every = own + (suite_schemas(arguments.suite) if arguments.suite else [])
    schemas = [schema for schema in every for _ in range(arguments.runs)]
    counts: Counter[str] = Counter()
    finished_schemas = set()
    for model in arguments.models:
        answers = generate(arguments.cli, model, schemas, arguments.max_tokens)
        for index, (schema, answer) in enumerate(zip(schemas, answers, strict=True)):
            problem = None
            if answer["finish"] == "eos":
                finished_schemas.add(index // arguments.runs)
                problem = problem_with(answer["text"], schema)
                outcome = "valid"
                if answer["violation"]:
                    problem = None if problem else f"it is valid, but was reported: {answer['violation']}"
                    outcome = "reported"
            elif answer["finish"] == "error" and index // arguments.runs >= len(own):
                outcome = "refused"
            else:
                problem = answer["error"] or answer["fault"]
                outcome = "cut off"
            counts["wrong" if problem else outcome] += 1
            if problem:
                print(f"{model}: {json.dumps(schema)} gave {answer['text']!r}: {problem}")
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("valid", "reported", "wrong", "cut off", "refused")))
    print(f"{len(finished_schemas)} schemas had a finished answer.")
    sys.exit(1 if counts["wrong"] or not counts["valid"] else 0)


if __name__ == "__main__":
    main()
