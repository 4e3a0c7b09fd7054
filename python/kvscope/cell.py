"""Records one block of code, such as a notebook's cell."""

from __future__ import annotations

import os
import sys
from types import TracebackType
from typing import Any

from .kinds import model_within
from .recorder import Recorder
from .taps import Taps
from .writer import Writer


class Recording:
    """The context manager that `record` returns."""

    def __init__(self, model: Any, path: str, adapter: str | None) -> None:
        self._wrapper = model
        self._model = model_within(model)
        if self._model is None:
            raise TypeError(
                f"kvscope records decoder-only Transformers models, and a {type(model).__name__} holds none"
            )
        self._path = path
        self._adapter = adapter

    def __enter__(self) -> None:
        caller = sys._getframe(1)
        self._recorder = Recorder(Writer(self._path, script=os.path.basename(caller.f_code.co_filename)))
        self._taps = Taps(self._recorder)
        # An earlier cell may have made the inputs, so a tokenizer counts even if this one does not call it.
        nearby = [*caller.f_globals.values(), *caller.f_locals.values(), getattr(self._wrapper, "tokenizer", None)]
        self._recorder.safely(self._taps.watch_one_model, self._model, self._wrapper, self._adapter, nearby)

    def __exit__(self, kind: object, error: BaseException | None, frames: TracebackType | None) -> None:
        self._taps.remove()
        if error is not None:
            self._recorder.script_failed(error)
        self._recorder.close()


def record(model: Any, path: str | os.PathLike[str], *, adapter: str | os.PathLike[str] | None = None) -> Recording:
    """Records the calls of `model` within a `with` block into the file at `path`.

    `model` is a Transformers model, or a PEFT wrapper, compiled module or pipeline that holds one. PEFT forgets where
    an adapter came from, so `adapter` names the folder or hub id of one that was loaded or merged before the block.

    Raises TypeError if there is no such model, and OSError if `path` cannot be written or is not a recording.
    """
    return Recording(model, os.fspath(path), None if adapter is None else os.fspath(adapter))
