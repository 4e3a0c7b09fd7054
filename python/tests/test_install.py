"""The package installs outside the checkout, and brings nothing else with it."""

from __future__ import annotations

import os
import shutil
import subprocess
from importlib import metadata

from support import PACKAGE, Case, Run


class InstallTest(Case):
    def setUp(self) -> None:
        super().setUp()
        self.source = self.folder / "repository" / "python"
        shutil.copytree(PACKAGE, self.source, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "tests"))

    def pip(self, command: str, *words: object) -> None:
        """Builds with the setuptools that is here, so that the test needs no network."""
        found = next(iter(metadata.distributions(name="setuptools")), None)
        if found is None or int(found.version.split(".")[0]) < 77:
            self.skipTest("building the package without a network needs setuptools 77")
        options = ["--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
        # setuptools loads every installed plugin, and some fail beside the old packages that PYTHONPATH may hold.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        code, output, errors = self.finish(self.start("-m", "pip", command, *options, *words, env=environment))
        self.assertEqual(code, 0, output + errors)

    def assert_installs(self, requirement: object) -> None:
        target = self.folder / "installed"
        self.pip("install", "--no-compile", "--target", target, requirement)
        self.assertEqual([path.name.partition("-")[0] for path in target.iterdir()], ["kvscope"] * 2)
        self.assertTrue((target / "kvscope" / "py.typed").exists())
        self.assertTrue(list(target.glob("*.dist-info/licenses/LICENSE")))
        (self.folder / "script.py").write_text("import kvscope\nprint(kvscope.__file__)")
        words = ["-S", "-m", "kvscope", "record", "-o", self.path, "script.py"]
        result = self.finish(self.start(*words, env={**os.environ, "PYTHONPATH": str(target)}))
        self.assertEqual(result, (0, f"{target / 'kvscope' / '__init__.py'}\n", ""))
        self.assertEqual(len(Run().read(self.path).of("end")), 1)

    def test_it_installs_from_a_wheel(self) -> None:
        self.pip("wheel", "--wheel-dir", self.folder, self.source)
        self.assert_installs(next(self.folder.glob("kvscope-*-py3-none-any.whl")))

    def test_it_installs_from_a_git_url(self) -> None:
        if shutil.which("git") is None:
            self.skipTest("git is not installed")
        git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        for words in (["init"], ["add", "."], ["commit", "-m", "Add the package"]):
            subprocess.run([*git, *words], cwd=self.source.parent, env=environment, check=True, capture_output=True)
        self.assert_installs(f"git+{self.source.parent.as_uri()}#subdirectory=python")
