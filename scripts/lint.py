"""Runs every linter over the repository, for `./dev lint`, which installs them and builds first."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from lone_sources import exposed_sources, has_using_declaration, passes_alone
from sources import compile_commands, files_read_by
from structure import structure_problems
from tidy import passes_tidy

SOURCE_SUFFIXES = {".cpp", ".cu"}
HEADER_SUFFIXES = {".h", ".cuh"}
# A change to one of these, or to any .clang-tidy, can bring a finding to any source.
TIDY_SETTINGS = {
    Path("cmake/CompilerSettings.cmake"),
    *(Path("scripts", f"{name}.py") for name in ["lint", "lone_sources", "sources", "tidy"]),
}
RECENT_SECONDS = 4 * 3600
# The functions in these folders need no annotations. Their values are PyTorch's, whose types the lint does not install.
UNANNOTATED_FOLDERS = [Path("python/tests"), Path("tests/scripts")]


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


def mypy_command(folder: Path) -> list[str]:
    if any(map(folder.is_relative_to, UNANNOTATED_FOLDERS)):
        return ["mypy", "--allow-untyped-defs", "--allow-incomplete-defs"]
    return ["mypy"]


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


def changed_files(base: str) -> set[Path]:
    return git_paths("diff", "--name-only", "--no-renames", "--relative", base, "--") | untracked_files()


def passes_clang(cpp_files: set[Path], base: str) -> dict[str, bool]:
    """Checks what the changes since `base` can affect, or everything if that is empty."""
    commands, reads = compile_commands(), files_read_by(cpp_files)
    sources = exposed = all_sources(reads, set(commands))
    if base:
        changed = changed_files(base)
        earlier = {file: git("show", f"{base}:./{file}", check=False) for file in changed & cpp_files}
        exposed = exposed_sources(sources & set(commands), reads, earlier)
        if any(file in TIDY_SETTINGS or file.name == ".clang-tidy" for file in changed):
            print(f"The lint settings changed since {base}, so clang-tidy checks every source.")
        else:
            print(f"clang-tidy checks the sources affected by the changes since {base}.")
            sources = {source for source in sources if reads[source] & changed}
    return {
        "clang-tidy": passes_tidy(sources, commands),
        "each source by itself": passes_alone(exposed | set(filter(has_using_declaration, sources)), commands, reads),
    }


def all_sources(reads: dict[Path, set[Path]], compiled: set[Path]) -> set[Path]:
    sources = set(reads) & compiled
    covered = {file for source in sources for file in reads[source]}
    for file in sorted(set(reads) - covered):
        if file.suffix in SOURCE_SUFFIXES:
            print(f"{file} is in no compile command, so it is checked with the flags of a file near it.")
            sources.add(file)
    return sources


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changed", action="store_true", help="keep clang-tidy to what recent changes can affect")
    base = base_commit() if parser.parse_args().changed else ""

    files = {file for file in git_paths("ls-files") | untracked_files() if file.is_file()}
    cpp_files = {file for file in files if file.suffix in SOURCE_SUFFIXES | HEADER_SUFFIXES}
    python_files = {file for file in files if file.suffix == ".py"}
    # The scripts of a folder import each other, and two folders may use the same name.
    python_folders = sorted({file.parent for file in python_files})
    mypy_results = [
        passes(mypy_command(folder), (file for file in python_files if file.parent == folder))
        for folder in python_folders
    ]
    results = {
        "mypy": all(mypy_results),
        "ruff check": passes(["ruff", "check"], python_files),
        "ruff format": passes(["ruff", "format", "--check"], python_files),
        "shellcheck": passes(["shellcheck", "--external-sources"], filter(is_shell_script, files)),
        "clang-format": passes(["clang-format-19", "--dry-run", "--Werror"], cpp_files),
        "structure": passes_structure(cpp_files),
        **passes_clang(cpp_files, base),
    }
    if failed := [tool for tool, clean in results.items() if not clean]:
        sys.exit(f"Lint failed: {', '.join(failed)}.")
    print("Lint passed.")


if __name__ == "__main__":
    main()
