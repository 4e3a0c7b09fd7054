"""Runs every linter over the repository, for `./dev lint`, which installs them and builds first."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from structure import structure_problems

SOURCE_SUFFIXES = {".cpp", ".cu"}
HEADER_SUFFIXES = {".h", ".cuh"}
# A change to one of these, or to any .clang-tidy, can bring a finding to any source.
TIDY_SETTINGS = {Path("scripts/lint.py"), Path("cmake/CompilerSettings.cmake")}
# The commands are GCC's, with warning options that Clang does not know. And Clang blames us for the deprecated
# function that GCC 12's std::stable_sort calls.
TIDY_OPTIONS = ["--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-deprecated-declarations"]
# Version 22 is the first to skip the system headers, on which earlier ones spend three quarters of their time.
TIDY = "clang-tidy-22"
# The Windows sources are in no command of this build. They get the flags of a file near them, and MinGW's headers.
WINDOWS_OPTIONS = [
    f"--extra-arg={option}"
    for option in ["--target=x86_64-w64-mingw32", "-idirafter/usr/include", "-DNOMINMAX", "-D_WIN32_WINNT=0x0A00"]
]
RECENT_SECONDS = 4 * 3600
INCLUDE = re.compile(r'^\s*#\s*include\s*"(?:\.\.?/)*([^"]+)"', re.MULTILINE)
UNIT_MEMBER = re.compile(r'^#include "(.+)"$', re.MULTILINE)
PRECOMPILED_HEADER = re.compile(r""" -Winvalid-pch -include (?:"[^"]*"|\S+)""")


def git(*arguments: str, check: bool = True) -> str:
    result = subprocess.run(["git", *arguments], capture_output=True, text=True, check=False)
    if check and result.returncode != 0:
        sys.exit(f"git {' '.join(arguments)} failed: {result.stderr.strip()}")
    return result.stdout.strip() if result.returncode == 0 else ""


def git_paths(command: str, *arguments: str) -> set[Path]:
    return {Path(name) for name in git(command, "-z", *arguments).split("\0") if name}


def untracked_files() -> set[Path]:
    return git_paths("ls-files", "--others", "--exclude-standard")


def passes(tool: list[str], files: Iterable[Path]) -> bool:
    names = sorted(map(str, files))
    print(f"{' '.join(tool)}: {len(names)} files", flush=True)
    return not names or subprocess.run([*tool, *names], check=False).returncode == 0


def passes_structure(cpp_files: set[Path]) -> bool:
    problems = list(structure_problems(cpp_files))
    print("\n".join([f"structure: {len(cpp_files)} files", *problems]), flush=True)
    return not problems


def is_shell_script(file: Path) -> bool:
    with file.open("rb") as stream:
        first_line = stream.readline(100)
    return file.suffix == ".sh" or (first_line.startswith(b"#!") and first_line.endswith(b"sh\n"))


def base_commit() -> str:
    """The commit that --changed compares with; empty when the whole history is recent."""
    if base := os.environ.get("KVSCOPE_LINT_BASE"):
        return base
    base = git("merge-base", "HEAD", "@{upstream}", check=False)
    if base and base != git("rev-parse", "HEAD"):
        return base
    # A fresh clone does not tell which commits are new, so those made shortly before the last one stand in.
    cutoff = int(git("show", "--no-patch", "--format=%ct", "HEAD")) - RECENT_SECONDS
    return git("rev-list", "--max-count=1", "--first-parent", f"--min-age={cutoff}", "HEAD")


def changed_files() -> set[Path] | None:
    """None when every file must count as changed."""
    base = base_commit()
    if not base:
        print("The whole history is recent, so clang-tidy checks every source.")
        return None
    changed = git_paths("diff", "--name-only", "--no-renames", "--relative", base, "--") | untracked_files()
    if any(file in TIDY_SETTINGS or file.name == ".clang-tidy" for file in changed):
        print(f"The lint settings changed since {base}, so clang-tidy checks every source.")
        return None
    print(f"clang-tidy checks the sources affected by the changes since {base}.")
    return changed


def files_read_by(cpp_files: set[Path]) -> dict[Path, set[Path]]:
    """Each file with all that it includes, directly or not. A name that fits several files counts as all of them."""
    direct = {}
    for file in cpp_files:
        endings = tuple(f"/{name}" for name in INCLUDE.findall(file.read_text(encoding="utf-8")))
        direct[file] = {other for other in cpp_files if f"/{other.as_posix()}".endswith(endings)}
    closure = {}
    for file in cpp_files:
        reached, pending = {file}, [file]
        while pending:
            new = direct[pending.pop()] - reached
            reached |= new
            pending.extend(new)
        closure[file] = reached
    return closure


def lone_commands(entry: dict[str, str]) -> Iterator[dict[str, str]]:
    """Takes a unity build's unit apart, and drops the precompiled header: either would hide a missing #include."""
    unit = Path(entry["directory"], entry["file"])
    is_unit = unit.parent.name == "Unity"
    options = PRECOMPILED_HEADER.sub("", entry["command"]).rpartition(" -c ")[0]
    for source in UNIT_MEMBER.findall(unit.read_text(encoding="utf-8")) if is_unit else [str(unit)]:
        yield {"directory": entry["directory"], "file": source, "command": f"{options} -c {shlex.quote(source)}"}


def compile_commands() -> dict[Path, dict[str, str]]:
    """One command for each file: clang-tidy would check a file again for every target that compiles it."""
    commands: dict[Path, dict[str, str]] = {}
    for entry in json.loads(Path("build/compile_commands.json").read_text(encoding="utf-8")):
        for command in lone_commands(entry):
            commands.setdefault(Path(os.path.relpath(Path(command["file"]).resolve())), command)
    return commands


def sources_to_tidy(cpp_files: set[Path], compiled: set[Path], changed: set[Path] | None) -> list[Path]:
    reads = files_read_by(cpp_files)
    sources = cpp_files & compiled
    covered = {file for source in sources for file in reads[source]}
    for file in sorted(cpp_files - covered):
        if file.suffix in SOURCE_SUFFIXES:
            print(f"{file} is in no compile command, so it is checked with the flags of a file near it.")
            sources.add(file)
    affected = [source for source in sources if changed is None or reads[source] & changed]
    # The largest first, so that no core is left with a long one at the end.
    return sorted(affected, key=lambda source: -source.stat().st_size)


def tidy_one(source: Path, database: str) -> tuple[bool, str]:
    start = time.monotonic()
    options = TIDY_OPTIONS + (WINDOWS_OPTIONS if "windows" in source.stem.split("_") else [])
    result = subprocess.run(
        [TIDY, "--quiet", "-p", database, *options, str(source)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    summary = f"{source} ({time.monotonic() - start:.0f} s)"
    return (True, summary) if result.returncode == 0 else (False, f"{summary} FAILED\n{result.stdout}")


def passes_tidy(cpp_files: set[Path], changed: set[Path] | None) -> bool:
    commands = compile_commands()
    sources = sources_to_tidy(cpp_files, set(commands), changed)
    print(f"{TIDY}: {len(sources)} files", flush=True)
    all_clean = True
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        Path(database, "compile_commands.json").write_text(json.dumps(list(commands.values())), encoding="utf-8")
        try:
            jobs = [pool.submit(tidy_one, source, database) for source in sources]
            for number, job in enumerate(as_completed(jobs), start=1):
                clean, report = job.result()
                print(f"[{number}/{len(sources)}] {report}", flush=True)
                all_clean &= clean
        finally:
            pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for every file
    return all_clean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changed", action="store_true", help="keep clang-tidy to what recent changes can affect")
    changed = changed_files() if parser.parse_args().changed else None

    files = {file for file in git_paths("ls-files") | untracked_files() if file.is_file()}
    cpp_files = {file for file in files if file.suffix in SOURCE_SUFFIXES | HEADER_SUFFIXES}
    python_files = {file for file in files if file.suffix == ".py"}
    # The scripts of a folder import each other, and two folders may use the same name.
    python_folders = sorted({file.parent for file in python_files})
    mypy_results = [
        passes(["mypy"], (file for file in python_files if file.parent == folder)) for folder in python_folders
    ]
    results = {
        "mypy": all(mypy_results),
        "ruff check": passes(["ruff", "check"], python_files),
        "ruff format": passes(["ruff", "format", "--check"], python_files),
        "shellcheck": passes(["shellcheck", "--external-sources"], filter(is_shell_script, files)),
        "clang-format": passes(["clang-format-19", "--dry-run", "--Werror"], cpp_files),
        "structure": passes_structure(cpp_files),
        "clang-tidy": passes_tidy(cpp_files, changed),
    }
    if failed := [tool for tool, clean in results.items() if not clean]:
        sys.exit(f"Lint failed: {', '.join(failed)}.")
    print("Lint passed.")


if __name__ == "__main__":
    main()
