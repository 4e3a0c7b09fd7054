"""What the recorder's tests share: the tiny models, and a recording read back as plain values."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import unittest
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parents[1]
MODELS = PACKAGE.parent / "tests" / "fixtures" / "models"

sys.path.insert(0, str(PACKAGE))
os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")

import kvscope  # noqa: E402


def _refuse(constant: str) -> None:
    raise AssertionError(f"a recording holds {constant}")


class Run:
    """The records of one file."""

    def __init__(self) -> None:
        self.records: list[Any] = []

    def read(self, path: Path) -> Run:
        self.records = [json.loads(line, parse_constant=_refuse) for line in path.read_text("utf-8").splitlines()]
        return self

    def of(self, kind: str, key: str | None = None) -> list[Any]:
        return [record[key] if key else record for record in self.records if record.get("type") == kind]


class Case(unittest.TestCase):
    maxDiff = None

    def setUp(self) -> None:
        # The tests use the keywords that every release knows, which the latest deprecates.
        warnings.simplefilter("ignore", FutureWarning)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()
        self.path = self.folder / "run.kvrec"

    @contextlib.contextmanager
    def recording(self, model: Any, **options: Any) -> Iterator[Run]:
        """The run is filled in when the block ends. The recorder must have lasted until then."""
        run = Run()
        with kvscope.record(model, self.path, **options):
            yield run
        self.assertEqual(run.read(self.path).records[-1], {"type": "end"})

    def start(self, *words: Any, **options: Any) -> subprocess.Popen[str]:
        """Starts Python in the test's folder."""
        paths = os.pathsep.join(filter(None, [str(PACKAGE), os.environ.get("PYTHONPATH")]))
        defaults: dict[str, Any] = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "env": {**os.environ, "PYTHONPATH": paths},
        }
        return subprocess.Popen([sys.executable, *map(str, words)], cwd=self.folder, text=True, **defaults | options)

    def finish(self, process: subprocess.Popen[str]) -> tuple[int, str, str]:
        output, errors = process.communicate(timeout=300)
        return process.returncode, output, errors

    def assert_runs_alike(self, source: str, *arguments: str) -> tuple[int, str, str]:
        """Runs a script with and without the recorder, and gives the exit code, stdout and stderr that both had."""
        (self.folder / "scripts").mkdir(exist_ok=True)
        (self.folder / "scripts" / "script.py").write_text(source, "utf-8")
        words = [os.path.join("scripts", "script.py"), *arguments]
        both = [self.start(*words), self.start("-m", "kvscope", "record", "-o", self.path, *words)]
        plain, recorded = map(self.finish, both)
        for index in (2, 1, 0):
            self.assertEqual(plain[index], recorded[index])
        return plain
