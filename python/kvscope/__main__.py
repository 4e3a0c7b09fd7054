"""The command line: `python -m kvscope record -o RUN.kvrec SCRIPT.py [ARGS]`."""

from __future__ import annotations

import argparse
import atexit
import os
import sys

from .recorder import Recorder
from .script import run_as_main
from .taps import Taps
from .writer import VERSION, Writer


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m kvscope", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=VERSION)
    summary = "run a script unchanged, and record its Transformers models for `kvscope-cli explain`"
    record = parser.add_subparsers(dest="command", required=True).add_parser(
        "record",
        help=summary,
        description=summary,
        usage="%(prog)s -o RUN.kvrec SCRIPT.py [ARGS]",
        prog=f"{parser.prog} record",
        allow_abbrev=False,  # Otherwise an argument of the script's could be refused as an ambiguous one of ours.
    )
    record.add_argument("-o", "--output", required=True, metavar="RUN.kvrec", help="the recording to write")
    record.add_argument("argv", nargs=argparse.REMAINDER, metavar="SCRIPT.py [ARGS]", help="as you would give python")
    options = parser.parse_args()
    argv = options.argv[1:] if options.argv[:1] == ["--"] else options.argv
    if not argv:
        record.error("name the script to run")

    try:
        with open(argv[0], "rb") as file:
            source = file.read()
        if os.path.exists(options.output) and os.path.samefile(options.output, argv[0]):
            raise FileExistsError(f"{options.output} is the script itself; give -o another name")
        writer = Writer(options.output, script=os.path.basename(argv[0]))
    except OSError as error:
        print(f"kvscope: {error}", file=sys.stderr)
        sys.exit(2)

    recorder = Recorder(writer)
    Taps(recorder).watch_every_model()
    # Python joins the threads and then runs these handlers in reverse, so this one runs after all of the script.
    atexit.register(recorder.close)
    run_as_main(source, argv, on_error=recorder.script_failed)


if __name__ == "__main__":
    main()
