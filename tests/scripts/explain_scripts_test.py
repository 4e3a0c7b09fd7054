"""Records the scripts of cases.py on real Transformers, and checks what `kvscope-cli explain` says of each.

Usage: python explain_scripts_test.py PATH/TO/kvscope-cli FOLDER [unittest's arguments]

It runs the cases for the release of Transformers that it imports, and leaves their recordings in FOLDER.
"""

import json
import os
import shutil
import subprocess
import sys
import unittest
from functools import partialmethod
from pathlib import Path

import transformers
from cases import CURRENT, EVERY_RELEASE, RIGHT, WRONG, Script, Wrong
from checkpoints import checkpoint, read
from forked import TIMEOUT_SECONDS, preload, run_forked

HERE = Path(__file__).resolve().parent
RELEASE = transformers.__version__ if transformers.__version__ in EVERY_RELEASE else CURRENT
CASES = [case for case in [*WRONG, *RIGHT] if RELEASE in case.releases]
STARTER_MODEL = os.environ.get("KVSCOPE_TEST_MODEL")


def name_of(case: Script) -> str:
    return "_".join("".join(letter if letter.isalnum() else " " for letter in case.command).split())


def run_python(arguments: list[str]) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=TIMEOUT_SECONDS, check=False)


class ExplainScriptsTest(unittest.TestCase):
    program: str
    folder: Path
    models: Path

    @classmethod
    def setUpClass(cls):
        cls.models = cls.folder / "models"
        shutil.rmtree(cls.models, ignore_errors=True)
        folders = {cls.expand(case.command.split()[1]) for case in CASES}
        preload(read(Path(folder, "config.json"))["model_type"] for folder in folders)

    @classmethod
    def expand(cls, word: str) -> str:
        return str(checkpoint(word[1:], cls.models)) if word.startswith("@") else word

    def command_line(self, case: Script) -> list[str]:
        script, *arguments = case.command.split()
        file = HERE / ("wrong" if isinstance(case, Wrong) else "right") / f"{script}.py"
        return [str(file), *map(self.expand, arguments)]

    def record(self, command_line: list[str], name: str, run=run_forked):
        """The script's process, and its recording."""
        recording = self.folder / f"{name}.kvrec"
        recording.unlink(missing_ok=True)
        return run(["-m", "kvscope", "record", "-o", str(recording), *command_line]), recording

    def explain(self, recording: Path, model: str | None = None) -> dict:
        command = [self.program, "explain", str(recording), "--json", "--device", "cpu", "--threads", "1"]
        command += ["-m", self.expand(model)] if model else []
        process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=TIMEOUT_SECONDS, check=False)
        self.assertIn(process.returncode, (0, 3), f"{recording}\n{process.stdout}{process.stderr}")
        report = json.loads(process.stdout)
        self.assertEqual(process.returncode, 0 if report["cause"] is None else 3)
        return report

    def explain_without_weights(self, recording: Path) -> dict:
        elsewhere = self.folder / "moved-models"
        shutil.rmtree(elsewhere, ignore_errors=True)
        self.models.rename(elsewhere)
        try:
            return self.explain(recording)
        finally:
            elsewhere.rename(self.models)

    def assert_names_the_cause(self, report: dict, case: Wrong, reproduced: bool):
        found = [report[key] for key in ("cause", "reproduced", "call", "row", "position")]
        self.assertEqual(found, [case.cause, reproduced, *case.place], report)
        self.assertIn(case.remedy, report["remedy"], report)

    def assert_called_right(self, recording: Path, case: Script):
        report = self.explain(recording, case.model)
        self.assertIsNone(report["cause"], report)
        # A note says what was not checked, so a run that has none was replayed in full.
        if case.note is None:
            self.assertEqual(report["notes"], [], report)
            self.assertGreater(report["compared"], 0)
        else:
            self.assertIn(case.note, "\n".join(report["notes"]), report)

    def check_right(self, case: Script, *more_arguments):
        process, recording = self.record([*self.command_line(case), *more_arguments], name_of(case))
        self.assertEqual(process.returncode, 0, process.stderr)
        self.assert_called_right(recording, case)

    def check_wrong(self, case: Wrong):
        wrong, recording = self.record(self.command_line(case), name_of(case))
        self.assertEqual(wrong.returncode, case.exit_code, wrong.stderr)
        if case.error is not None:
            self.assertIn(case.error, wrong.stderr)
        with self.subTest("with the weights"):
            self.assert_names_the_cause(self.explain(recording, case.model), case, case.reproduced)
        with self.subTest("without the weights"):
            report = self.explain_without_weights(recording)
            if case.needs_weights:
                self.assertIsNone(report["cause"], report)
                self.assertNotEqual(report["notes"], [])
            else:
                self.assert_names_the_cause(report, case, reproduced=False)
        with self.subTest("mended"):
            mended, recording = self.record([*self.command_line(case), "--mended"], f"{name_of(case)}_mended")
            self.assertEqual(mended.returncode, 0, mended.stderr)
            self.assertNotEqual(mended.stdout, wrong.stdout, "The mistake does not change what the script prints.")
            self.assert_called_right(recording, case)

    def test_a_failure_through_the_real_command_line(self):
        case = next(case for case in WRONG if RELEASE in case.releases and case.exit_code != 0)
        process, recording = self.record(self.command_line(case), "command_line", run_python)
        plain = run_forked(self.command_line(case))
        self.assertEqual((process.returncode, process.stdout), (plain.returncode, plain.stdout))
        self.assertEqual(process.stderr.splitlines()[-1], plain.stderr.splitlines()[-1])
        self.assert_names_the_cause(self.explain(recording), case, case.reproduced)

    def test_a_notebook_cell_is_called_right(self):
        case, recording = Script("notebook @llama"), self.folder / "notebook.kvrec"
        recording.unlink(missing_ok=True)
        process = run_forked([*self.command_line(case), str(recording)])
        self.assertEqual(process.returncode, 0, process.stderr)
        self.assert_called_right(recording, case)

    @unittest.skipUnless(RELEASE == CURRENT, "The current release is enough for the choice of files.")
    def test_a_merged_run_is_right_on_its_base_and_on_the_merged_model(self):
        case, merged = Script("merged_adapter @llama @adapters/llama float32 merge_and_unload"), self.models / "merged"
        process, recording = self.record([*self.command_line(case), str(merged)], "merged_and_saved")
        self.assertEqual(process.returncode, 0, process.stderr)
        for model in ("@llama", str(merged)):
            self.assert_called_right(recording, Script(case.command, model=model))

    @unittest.skipUnless(RELEASE == CURRENT, "The current release is enough for this slow test.")
    @unittest.skipUnless(STARTER_MODEL, "This needs the starter model in KVSCOPE_TEST_MODEL.")
    def test_the_starter_model_is_called_right_over_500_tokens_in_bfloat16(self):
        self.check_right(Script("long_text"), STARTER_MODEL)


def add_tests() -> None:
    """Makes each case a test of its own, which unittest's -k can select."""
    for case in CASES:
        kind = "wrong" if isinstance(case, Wrong) else "right"
        test = partialmethod(getattr(ExplainScriptsTest, f"check_{kind}"), case)
        setattr(ExplainScriptsTest, f"test_{kind}_{name_of(case)}", test)


if __name__ == "__main__":
    ExplainScriptsTest.program = sys.argv.pop(1)
    ExplainScriptsTest.folder = Path(sys.argv.pop(1)).resolve()
    add_tests()
    unittest.main(verbosity=2)
