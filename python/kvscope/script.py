"""Runs a script in this process as `python SCRIPT.py` would."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType


def run_as_main(source: bytes, argv: list[str], on_error: Callable[[BaseException], None]) -> None:
    path = os.path.join(os.getcwd(), argv[0])
    module = ModuleType("__main__")
    vars(module).update(
        __loader__=SourceFileLoader("__main__", path), __builtins__=builtins, __file__=path, __cached__=None
    )
    if sys.version_info < (3, 14):
        module.__annotations__ = {}
    sys.modules["__main__"] = module
    sys.argv[:] = argv
    if hasattr(sys, "orig_argv") and "-m" in sys.orig_argv:
        sys.orig_argv[sys.orig_argv.index("-m") :] = argv
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = os.path.dirname(os.path.realpath(path))

    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except SystemExit:
        raise
    except BaseException as error:
        on_error(error)
        _report_from(error.__traceback__.tb_next if error.__traceback__ else None)
        # The interpreter chooses how to exit. After a KeyboardInterrupt, for example, it dies of SIGINT.
        raise


def _report_from(frames: TracebackType | None) -> None:
    """Makes the interpreter report the uncaught exception with the script's frames only, through the script's hook."""
    hook = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        sys.excepthook = hook
        sys.last_traceback = frames
        hook(kind, error.with_traceback(frames), frames)

    sys.excepthook = report
