"""Runs clang-tidy on many sources at a time, since their headers take several times as long as their own lines."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path

from sources import Command, all_pass, complaint_of

# Version 22 is the first to skip the system headers, on which earlier ones spend three quarters of their time.
TIDY = "clang-tidy-22"
# The Windows sources are in no command of this build. They get the flags of a file near them, and MinGW's headers.
WINDOWS_OPTIONS = [
    f"--extra-arg={option}"
    for option in ["--target=x86_64-w64-mingw32", "-idirafter/usr/include", "-DNOMINMAX", "-D_WIN32_WINNT=0x0A00"]
]
MOST_TESTS_IN_A_UNIT = 16
ANY_INCLUDE = re.compile(r'^#include ([<"](.+?)[">])', re.MULTILINE)
# A test with such a line cannot go inside a namespace, or its headers cannot go ahead of it.
NEEDS_FILE_SCOPE = re.compile(
    r"^(namespace [\w:]+ \{|template <>|Q_DECLARE_METATYPE|void\* operator new|#if.*\n#include)", re.MULTILINE
)
MACRO_DEFINITION = re.compile(r"^#define (\w+)", re.MULTILINE)


def units_of(sources: Iterable[Path], commands: dict[Path, Command]) -> list[list[Path]]:
    """The product keeps the units of the unity build. The tests of one folder and dialect share units too."""
    together: dict[Hashable, list[Path]] = defaultdict(list)
    for source in sorted(sources):
        command = commands.get(source)
        if command and command.unit:
            together[command.unit].append(source)
        elif command and command.has_precompiled_header and not NEEDS_FILE_SCOPE.search(source.read_text("utf-8")):
            together[source.parts[:2], command.dialect()].append(source)
        else:
            together[source].append(source)
    units = []
    for key, members in together.items():
        if isinstance(key, Path):
            order = list(commands)
            units.append(sorted(members, key=order.index) if len(members) > 1 else members)
        else:
            count = -(-len(members) // MOST_TESTS_IN_A_UNIT)
            units += [members[first::count] for first in range(count)]
    return units


def include_line(source: Path) -> str:
    return f'#include "{source.resolve()}"  // NOLINT(bugprone-suspicious-include)\n'


def tests_in_namespaces(tests: list[Path], folder: Path) -> str:
    """Test programs reuse names, so each gets a namespace, with its headers ahead of it. moc's output is left empty."""
    headers, bodies = "", ""
    for number, test in enumerate(tests):
        text = test.read_text(encoding="utf-8")
        for spelling, name in ANY_INCLUDE.findall(text):
            if name.endswith(".moc"):
                (folder / name).touch()
            else:
                beside = test.parent / name
                headers += f'#include "{beside.resolve()}"\n' if beside.is_file() else f"#include {spelling}\n"
        bodies += f"namespace program{number} {{\n{include_line(test)}}}\n"
        bodies += "".join(f"#undef {macro}\n" for macro in MACRO_DEFINITION.findall(text))
    return headers + bodies


def findings_in(unit: list[Path], commands: dict[Path, Command], database: str) -> str:
    if len(unit) == 1:
        options = WINDOWS_OPTIONS if "windows" in unit[0].stem.split("_") else []
        return complaint_of(TIDY, "--quiet", "-p", database, *options, unit[0])
    options = list(dict.fromkeys(option for source in unit for option in commands[source].options))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "unit.cpp")
        is_product = commands[unit[0]].unit is not None
        text = "".join(map(include_line, unit)) if is_product else tests_in_namespaces(unit, Path(folder))
        file.write_text(text, encoding="utf-8")
        findings = complaint_of(TIDY, "--quiet", "--config-file=.clang-tidy", file, "--", f"-I{folder}", *options)
    if "[clang-diagnostic-" not in findings:
        return findings
    # The sources may only clash with each other, so the compiler's complaint counts when one is left by itself.
    print(f"{unit[0]} and {len(unit) - 1} more do not compile together, so they are checked in halves.", flush=True)
    middle = len(unit) // 2
    return "".join(findings_in(half, commands, database) for half in (unit[:middle], unit[middle:]))


def passes_tidy(sources: set[Path], commands: dict[Path, Command]) -> bool:
    units = units_of(sources, commands)
    print(f"{TIDY}: {len(sources)} files in {len(units)} units", flush=True)
    entries = [
        {"directory": str(Path.cwd()), "file": path, "arguments": [command.compiler, *command.options, "-c", path]}
        for source, command in commands.items()
        for path in [str(source.resolve())]
    ]
    with tempfile.TemporaryDirectory() as database:
        Path(database, "compile_commands.json").write_text(json.dumps(entries), encoding="utf-8")
        return all_pass(units, lambda unit: findings_in(unit, commands, database))
