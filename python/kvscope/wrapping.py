"""Wraps functions so that the script cannot tell, and puts the originals back."""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType, TracebackType
from typing import Any, NamedTuple

# The warnings and logging modules pass over frames whose file name has these two words. A warning with a stacklevel
# therefore still points at the script's line.
_WRAPPER_FILE = "<kvscope, passed over like importlib._bootstrap>"


class Watch(NamedTuple):
    """What to do when one call of a wrapped function ends."""

    returned: Callable[[Any], Any] | None = None
    raised: Callable[[BaseException], None] | None = None
    ended: Callable[[], None] | None = None  # runs last, in either case
    args: tuple[Any, ...] | None = None  # replaces the positional arguments
    replaces_result: bool = False  # with what `returned` gives, unless that is None


Enter = Callable[[tuple[Any, ...], dict[str, Any]], "Watch | None"]


class _Tap:
    """A wrapper's link to the recorder. `safely` runs a function of ours, and lets no Exception out."""

    def __init__(self, enter: Enter | None = None, safely: Any = None, is_traced: Callable[[], bool] = bool) -> None:
        self.enter = enter
        self.safely = safely
        self.is_traced = is_traced

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle and dill copy a script's classes with their methods. The copy records nothing.
        return _Tap, ()


def _is_ours(frames: TracebackType) -> bool:
    return frames.tb_frame.f_globals.get("__package__") == __package__


def _drop_own_frames(error: BaseException) -> None:
    """Takes the wrapper's frame off the exception that it is handling. A bare `raise` does not add it again."""
    frames = error.__traceback__.tb_next if error.__traceback__ else None
    if frames is not None and _is_ours(frames):
        frames = None  # Ctrl+C arrived while the recorder was at work.
    error.__traceback__ = frames
    if sys.version_info < (3, 11):
        # These versions keep a second reference to the traceback, which `raise` uses and only the C API can set.
        import ctypes

        state = [None if part is None else ctypes.py_object(part) for part in (type(error), error, frames)]
        for part in state:
            ctypes.pythonapi.Py_IncRef(part)  # PyErr_SetExcInfo takes over one reference to each.
        ctypes.pythonapi.PyErr_SetExcInfo(*state)


def wrap(original: Any, enter: Enter, safely: Any, is_traced: Callable[[], bool] = bool) -> Any:
    """Gives a function that shows its arguments to `enter`, and otherwise behaves as `original` does.

    `is_traced` says whether a compiler is tracing the call, which must then meet none of our code.
    """
    tap = _Tap(enter, safely, is_traced)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if tap.is_traced():
            return original(*args, **kwargs)
        watch = None
        try:
            watch = tap.enter and tap.safely(tap.enter, args, kwargs)
            if not watch:
                return original(*args, **kwargs)
            result = original(*(watch.args or args), **kwargs)
            replacement = tap.safely(watch.returned, result) if watch.returned else None
            return replacement if watch.replaces_result and replacement is not None else result
        except BaseException as error:
            _drop_own_frames(error)
            if watch and watch.raised:
                tap.safely(watch.raised, error)
            raise
        finally:
            if watch and watch.ended:
                watch.ended()

    # Each wrapper needs code of its own, because torch.compile limits the variants of one code object. It has only the
    # globals that it uses, because dill copies all of them with a class of the script's.
    code = wrapper.__code__.replace(co_filename=_WRAPPER_FILE)
    used = {"__name__": __name__, "__builtins__": builtins, "_drop_own_frames": _drop_own_frames}
    return functools.update_wrapper(FunctionType(code, used, closure=wrapper.__closure__), original)


class Patches:
    """Attributes of classes, modules and objects that were replaced."""

    _ABSENT = object()

    def __init__(self) -> None:
        self._made: dict[tuple[int, str], tuple[Any, Any, Any]] = {}

    def has(self, owner: Any, name: str) -> bool:
        return (id(owner), name) in self._made

    def set(self, owner: Any, name: str, value: Any) -> None:
        before = vars(owner).get(name, self._ABSENT)
        self._store(owner, name, value)
        self._made[id(owner), name] = (owner, before, value)

    def undo(self) -> None:
        while self._made:
            (_, name), (owner, before, value) = self._made.popitem()
            if vars(owner).get(name) is value:  # Otherwise the script has put something of its own there.
                self._store(owner, name, before)

    def _store(self, owner: Any, name: str, value: Any) -> None:
        if not isinstance(owner, type):
            # A compiled module would pass setattr on to the module within it.
            if value is self._ABSENT:
                del vars(owner)[name]
            else:
                vars(owner)[name] = value
        elif value is self._ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, value)


class ImportWatcher:
    """Calls a function for each of some modules once the script has imported it. It imports none of them itself."""

    def __init__(self, callbacks: dict[str, Callable[[Any], None]], safely: Any) -> None:
        self._callbacks = callbacks
        self._safely = safely

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in list(self._callbacks):
            if name in sys.modules:
                self._safely(self._imported, sys.modules[name])

    def stop(self) -> None:
        self._callbacks = {}
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def _imported(self, module: ModuleType) -> None:
        callback = self._callbacks.pop(module.__name__, None)
        if callback:
            callback(module)

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._callbacks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: ModuleSpec | None = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                self._safely(self._watch_loader, spec.loader)
                return spec
        return None

    def _watch_loader(self, loader: Any) -> None:
        patches = Patches()

        def enter(args: tuple[Any, ...], _: dict[str, Any]) -> Watch:
            return Watch(returned=lambda _: self._imported(args[0]), ended=patches.undo)

        patches.set(loader, "exec_module", wrap(loader.exec_module, enter, self._safely))
