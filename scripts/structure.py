"""Checks how the C++ sources include each other. docs/architecture.md gives the reasons for the rules."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
PROGRAMS = ("cli", "gui")
LIBRARIES = ("core", "kernels", "base")
# The programs reach these folders of core/ only through the Backend.
BEHIND_THE_BACKEND = {"cache", "diagnose", "engine", "inspect", "layers", "remote", "selftest", "service"}
BACKEND = Path("core/service/backend.h")
# The comparison with a remote engine is itself a client of two Backends.
DOORS = {BACKEND, Path("core/remote/remote_comparison.h")}


def includes(files: set[Path]) -> Iterator[tuple[Path, Path]]:
    """Each file outside the tests, paired with each of our headers that it includes."""
    for file in sorted(files):
        if file.parts[0] in PROGRAMS + LIBRARIES:
            for name in INCLUDE.findall(file.read_text(encoding="utf-8")):
                candidates = (Path(root, name) for root in (file.parent, file.parts[0], *LIBRARIES))
                if header := next((path for path in candidates if path in files), None):
                    yield file, header


def folder_of(file: Path) -> Path:
    """base/ and kernels/ each count as one folder, because they are small libraries."""
    return Path(file.parts[0]) if file.parts[0] in ("base", "kernels") else file.parent


def circles(pairs: Iterable[tuple[Path, Path]]) -> Iterator[str]:
    examples: dict[Path, dict[Path, str]] = defaultdict(dict)
    for file, header in pairs:
        if folder_of(file) != folder_of(header):
            examples[folder_of(file)].setdefault(folder_of(header), f"{file} includes {header}")
    try:
        TopologicalSorter(examples).prepare()
    except CycleError as error:
        folders = error.args[1]
        steps = (examples[user][used] for used, user in pairwise(folders))
        yield f"These folders include each other in a circle: {'; '.join(steps)}."


def structure_problems(files: set[Path]) -> Iterator[str]:
    pairs = list(includes(files))
    yield from circles(pairs)
    for file, header in pairs:
        is_hidden = header.parts[0] == "core" and header.parts[1] in BEHIND_THE_BACKEND and header not in DOORS
        if file.parts[0] in PROGRAMS and is_hidden:
            yield f"{file} includes {header}, but may use the engine only through {BACKEND}."
    for name, count in Counter(file.name for file in files if file.suffix in (".h", ".cuh")).items():
        if count > 1:
            yield f"{count} headers are named {name}."
