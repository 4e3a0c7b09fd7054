"""Parses each source by itself, because a unit or the tests' precompiled header would hide a missing #include.

To be quick, sources share a precompiled header here too, but it has only headers that every one of them reads anyway.
"""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from sources import Command, all_pass, complaint_of
from tidy import TIDY

CLANG = "clang++-22"
# The libraries whose headers may come in any order, and are not included under conditions.
LIBRARY_INCLUDE = re.compile(r"^#include (<(?:\w+|(?:Qt\w+|fmt|nlohmann)/[\w.]+)>)", re.MULTILINE)
HEAVY_HEADERS = {"<nlohmann/json.hpp>", "<QObject>", "<QWidget>", "<QtTest/qtest.h>"}
USING_DECLARATION = re.compile(r"^\s*using [\w:]*::", re.MULTILINE)
INCLUDE_OR_NAME = re.compile(r"#include \S+|[A-Za-z_]\w*")
MOST_SOURCES_IN_A_GROUP = 40

Headers = dict[Path, frozenset[str]]  # those that each source reads, as an #include spells them


def names_in(text: str) -> set[str]:
    return set(INCLUDE_OR_NAME.findall(re.sub("//.*", "", text)))


def exposed_sources(sources: set[Path], reads: dict[Path, set[Path]], earlier: dict[Path, str]) -> set[Path]:
    """Those that may have come to lack an #include, given the earlier text of each file that has changed.

    A file may if it has changed, or reads one that has lost an #include or a name that it uses. For such a header, the
    source that reads the fewest files besides it stands in.
    """
    names = {file: names_in(file.read_text(encoding="utf-8")) for file in reads}
    lost = {file: names_in(text) - names[file] for file, text in earlier.items()}
    exposed = set()
    for file in reads:
        gone = {name for header in reads[file] for name in lost.get(header, ())}
        if file in earlier or gone & names[file] or any(name.startswith("#") for name in gone):
            readers = [file] if file in sources else [source for source in sources if file in reads[source]]
            if readers:
                exposed.add(min(readers, key=lambda source: (len(reads[source]), source)))
    return exposed


def has_using_declaration(source: Path) -> bool:
    """clang-tidy looks for unused ones only in the file that it is given, so it cannot find them in a unit."""
    return bool(USING_DECLARATION.search(source.read_text(encoding="utf-8")))


def headers_of(sources: Iterable[Path], reads: dict[Path, set[Path]]) -> Headers:
    brought = {file: set(LIBRARY_INCLUDE.findall(file.read_text(encoding="utf-8"))) for file in reads}
    for file in reads:
        if file.suffix == ".h":
            brought[file].add(f'"{file.resolve()}"')
    return {source: frozenset().union(*(brought[file] for file in reads[source])) for source in sources}


def shared_by(group: list[Path], headers: Headers) -> frozenset[str]:
    return frozenset.intersection(*(headers[source] for source in group))


def saving(group: list[Path], headers: Headers) -> int:
    """In ordinary headers' worth of parsing. Precompiling costs about as much as parsing two sources."""
    shared = shared_by(group, headers)
    return (len(group) - 2) * (len(shared) + 15 * len(shared & HEAVY_HEADERS) + 15) if shared else 0


def split(group: list[Path], headers: Headers) -> Iterator[list[Path]]:
    """Parts the sources that read some header from those that do not, for as long as that saves more."""
    candidates = [[group]] if len(group) <= MOST_SOURCES_IN_A_GROUP else [[group[::2], group[1::2]]]
    for header in sorted(frozenset().union(*(headers[source] for source in group)) - shared_by(group, headers)):
        readers = [source for source in group if header in headers[source]]
        candidates.append([readers, [source for source in group if header not in headers[source]]])
    best = max(candidates, key=lambda parts: sum(max(saving(part, headers), 0) for part in parts))
    if len(best) == 1:
        yield group
    else:
        for part in best:
            yield from split(part, headers)


def precompile(shared: frozenset[str], options: Iterable[str], folder: str) -> list[str]:
    """The options that use the result. There are none if the headers do not compile in this order."""
    header, result = Path(folder, "shared.h"), Path(folder, "shared.pch")
    header.write_text("".join(f"#include {name}\n" for name in sorted(shared)), encoding="utf-8")
    failed = complaint_of(CLANG, *options, "-fpch-instantiate-templates", "-xc++-header", header, "-o", result)
    return [] if failed else ["-include-pch", str(result)]


def parse(source: Path, options: Iterable[str]) -> str:
    if has_using_declaration(source):
        return complaint_of(TIDY, "--quiet", "--checks=-*,misc-unused-using-decls", source, "--", *options)
    return complaint_of(CLANG, "-fsyntax-only", *options, source)


def complaints_about(group: list[Path], commands: dict[Path, Command], headers: Headers) -> str:
    complaints = ""
    with tempfile.TemporaryDirectory() as folder:
        worthwhile = saving(group, headers) > 0
        shortcut = precompile(shared_by(group, headers), commands[group[0]].options, folder) if worthwhile else []
        for source in group:
            options = commands[source].options
            if not shortcut or parse(source, [*options, *shortcut]):  # only a failure without the shortcut counts
                complaints += parse(source, options)
    return complaints


def passes_alone(sources: set[Path], commands: dict[Path, Command], reads: dict[Path, set[Path]]) -> bool:
    alike = defaultdict(list)
    for source in sorted(sources & set(commands)):
        if commands[source].unit or commands[source].has_precompiled_header:
            alike[commands[source].dialect()].append(source)
    headers = headers_of((source for group in alike.values() for source in group), reads)
    groups = [part for group in alike.values() for part in split(group, headers)]
    print(f"{CLANG}: {len(headers)} files, each by itself", flush=True)
    return all_pass(groups, lambda group: complaints_about(group, commands, headers))
