"""Finds the line of the user's own code behind a call or an exception."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterable
from functools import lru_cache
from types import FrameType

from .writer import printable

_LIBRARIES = {"accelerate", "kvscope", "peft", "torch", "transformers", "transformers_modules"}
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


@lru_cache(maxsize=1024)
def _is_users(module: str, file: str) -> bool:
    if module.partition(".")[0] in _LIBRARIES or file.startswith((_STANDARD_LIBRARY, "<frozen ")):
        return False
    return "site-packages" not in file and "dist-packages" not in file


def _first_of(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    for frame, line in frames:
        file = frame.f_code.co_filename
        if _is_users(str(frame.f_globals.get("__package__") or frame.f_globals.get("__name__")), file):
            return printable(f"{os.path.basename(file)}:{line}")
    return None


def calling_line() -> str | None:
    return _first_of(traceback.walk_stack(sys._getframe()))


def failing_line(error: BaseException) -> str | None:
    return _first_of(reversed(list(traceback.walk_tb(error.__traceback__)))) or calling_line()
