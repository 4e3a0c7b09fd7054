"""What the build says of each C++ source: its compiler's options, its unit, and the files that it reads."""

import json
import os
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

INCLUDE = re.compile(r'^\s*#\s*include\s*"(?:\.\.?/)*([^"]+)"', re.MULTILINE)
UNIT_MEMBER = re.compile(r'^#include "(.+)"$', re.MULTILINE)
PRECOMPILED_HEADER = re.compile(r""" -Winvalid-pch -include (?:"[^"]*"|\S+)""")
# The commands are GCC's, with warning options that Clang does not know. And Clang blames us for the deprecated
# function that GCC 12's std::stable_sort calls.
CLANG_OPTIONS = ("-Wno-unknown-warning-option", "-Wno-deprecated-declarations")
# These only tune GCC, or are undefined again by a later option.
IDLE_OPTIONS = ("--param=", "-DQT_TESTCASE_")
LOCAL_MACROS = ("-DHWY_", "-DKVSCOPE_", "-DQT_NETWORK_LIB")


@dataclass(frozen=True)
class Command:
    """How Clang can compile one source by itself."""

    compiler: str
    options: tuple[str, ...]
    unit: Path | None  # the unity build's unit that has the source
    has_precompiled_header: bool

    def dialect(self) -> tuple[str, ...]:
        """The options that can change the meaning of a header which many sources read."""
        return tuple(
            option
            for option in self.options
            if option.startswith(("-D", "-O", "-f")) and not option.startswith(LOCAL_MACROS)
        )


def compile_commands() -> dict[Path, Command]:
    """One command for each file, although several targets may compile it."""
    commands: dict[Path, Command] = {}
    for entry in json.loads(Path("build/compile_commands.json").read_text(encoding="utf-8")):
        file = Path(entry["directory"], entry["file"])
        unit = file if file.parent.name == "Unity" else None
        line, precompiled_headers = PRECOMPILED_HEADER.subn("", entry["command"])
        compiler, *options = shlex.split(line.rpartition(" -o ")[0].replace(" -isystem ", " -isystem"))
        options = [option for option in options if not option.startswith(IDLE_OPTIONS)]
        command = Command(compiler, (*options, *CLANG_OPTIONS), unit, precompiled_headers > 0)
        for source in UNIT_MEMBER.findall(unit.read_text(encoding="utf-8")) if unit else [file]:
            commands.setdefault(Path(os.path.relpath(Path(source).resolve())), command)
    return commands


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


def complaint_of(*command: str | Path) -> str:
    """What the command prints if it fails, and nothing if it succeeds."""
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace", check=False
    )
    return "" if result.returncode == 0 else result.stdout or f"{command[0]} ended with {result.returncode}.\n"


def all_pass(groups: Sequence[list[Path]], check: Callable[[list[Path]], str]) -> bool:
    """Checks the groups of sources on all cores. `check` returns its complaints."""

    def timed(group: list[Path]) -> tuple[str, str]:
        start = time.monotonic()
        complaints = check(group)
        others = f" and {len(group) - 1} more" if len(group) > 1 else ""
        return f"{group[0]}{others} ({time.monotonic() - start:.0f} s)", complaints

    all_clean = True
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        try:
            # The largest first, so that no core is left with a long one at the end.
            ordered = sorted(groups, key=lambda group: -sum(source.stat().st_size for source in group))
            jobs = [pool.submit(timed, group) for group in ordered]
            for number, job in enumerate(as_completed(jobs), start=1):
                summary, complaints = job.result()
                verdict = f" FAILED\n{complaints}" if complaints else ""
                print(f"[{number}/{len(jobs)}] {summary}{verdict}", flush=True)
                all_clean &= not complaints
        finally:
            pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for every file
    return all_clean
