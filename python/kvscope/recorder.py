"""Turns what the taps see into records, and keeps the recorder's own failures from the script.

This module is loaded before the script runs, so it imports those that need PyTorch only once a model exists.
"""

from __future__ import annotations

import contextlib
import operator
import os
import shlex
import sys
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from .lines import calling_line, failing_line
from .wrapping import Watch
from .writer import Writer, printable

if TYPE_CHECKING:
    from .calls import Call
    from .models import ModelWatcher
    from .sources import Sources

_MESSAGE_CHARACTERS = 4000


class _Thread(threading.local):
    """Where one thread is. Each `enter_` method sets some of this, and restores it when its function ends."""

    in_forward = False
    in_processor = False
    in_generate = False
    latest: int | None = None  # the call whose logits a processor would now be given
    rows = 0  # of that call
    context: Any = None  # the ids that the processors saw with those logits
    prompt: Any = None  # the ids that `generate` was given, until its first call
    examined: tuple[ModelWatcher, ...] = ()  # the models that this `generate` has called

    def restorer(self, *names: str) -> Callable[[], None]:
        return partial(vars(self).update, {name: getattr(self, name) for name in names})


def _ids_in(value: Any) -> list[int]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, (list, tuple)):
        return [token for item in value for token in _ids_in(item)]
    return [operator.index(value)] if isinstance(value, int) and 0 <= value < 2**31 else []


def _say(text: str) -> None:
    shown = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    with contextlib.suppress(Exception):  # The script may have closed stderr.
        sys.stderr.write(f"kvscope: {shown}\n")


def _stop_in_child() -> None:
    for recorder in _RECORDERS:
        recorder.stop()


# A forked process must not write to its parent's file.
_RECORDERS: weakref.WeakSet[Recorder] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)


class Recorder:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._is_active = True
        self._lock = threading.RLock()
        self._thread = _Thread()
        self._watchers: weakref.WeakKeyDictionary[Any, ModelWatcher] = weakref.WeakKeyDictionary()
        self._tokens: dict[str, set[int]] = {"pad": set(), "bos": set(), "eos": set()}
        self._last_error: tuple[int, type, str] | None = None  # not the exception, which would keep tensors alive
        self._first_finding: str | None = None
        self._has_warned = False
        _RECORDERS.add(self)

    def safely(self, function: Callable[..., Any], *args: Any) -> Any:
        """Runs a function of the recorder's. If it fails, the recording stops and the script goes on."""
        if not self._is_active:
            return None
        try:
            return function(*args)
        except Exception as error:
            if self._is_active:
                self.stop()
                _say(f"recording stopped after {self._calls_so_far()}, and the script goes on: {error!r}")
            return None

    def stop(self) -> None:
        self._is_active = False
        self._writer.close()

    def _calls_so_far(self) -> str:
        count = self._writer.counts["call"]
        return "1 call" if count == 1 else f"{count} calls"

    def _warn_once(self, text: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            _say(text)

    def _write(self, kind: str, **fields: Any) -> None:
        with self._lock:
            self._writer.write({"type": kind, **fields})

    def close(self) -> None:
        if not self._is_active:
            return
        with self._lock:
            self.safely(self._write, "end")
            self.stop()
        self._watchers.clear()
        with contextlib.suppress(Exception):
            if sys.stderr.isatty():
                path = self._writer.path
                quoted = f'"{path}"' if os.name == "nt" else shlex.quote(path)
                finding = self._first_finding or "no id or cache write was out of range"
                _say(f"recorded {self._calls_so_far()}; {finding}. Next: kvscope-cli explain {quoted}")

    # Models and their special tokens

    def _watcher_of(self, model: Any) -> ModelWatcher:
        with self._lock:
            if model not in self._watchers:
                from .models import ModelWatcher

                self._watchers[model] = ModelWatcher(model, partial(self._writer.write_numbered, "model"))
            return self._watchers[model]

    def sources_of(self, model: Any) -> Sources:
        """The first such call for a model resolves its path, so it must come before the script changes directory."""
        return self._watcher_of(model).sources

    def note_tokens(self, holder: Any) -> None:
        """Takes the special tokens of a tokenizer, a config or the keyword arguments of `generate`."""
        fresh = {}
        for kind, known in self._tokens.items():
            name = f"{kind}_token_id"
            ids = _ids_in(holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None))
            fresh[kind] = sorted(set(ids) - known)
            known.update(ids)
        if any(fresh.values()):
            self._write("tokens", **fresh)

    # Forward calls

    def enter_forward(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Watch | None:
        from .calls import read_call

        thread = self._thread
        if thread.in_forward:
            return None  # A multimodal model is calling its language model.
        with self._lock:
            watcher = self._watcher_of(model)
            call = read_call(model, watcher, args, kwargs)
            if call is None:
                return None
            # `generate` does not change the model between its steps.
            if watcher not in thread.examined:
                starts_text = thread.in_generate or not call.continues
                watcher.refresh(model, starts_text)
                thread.examined += (watcher,) if thread.in_generate else ()
                for holder in watcher.configs(model) if starts_text else ():
                    self.note_tokens(holder)
            fields, thread.prompt = call.fields(thread.prompt), None
            via = "generate" if thread.in_generate else "forward"
            number = self._writer.write_numbered("call", {"via": via, "line": calling_line(), **fields})
            self._last_error = None
        if call.finding:
            self._writer.sync()  # What follows may take the GPU, or the machine, down with it.
            self._first_finding = self._first_finding or f"in call {number}, {call.finding}"
        if call.trouble:
            self._warn_once(f"call {number} cannot be replayed, because {call.trouble}")
        watch = Watch(
            returned=partial(self._forward_returned, call, number, time.perf_counter()),
            raised=partial(self._note_error, "forward", call=number),
            ended=thread.restorer("in_forward"),
        )
        thread.in_forward, thread.latest, thread.rows, thread.context = True, number, call.rows, None
        return watch

    def _forward_returned(self, call: Call, number: int, start: float, output: Any) -> None:
        try:
            line = call.result_line(number, start, output, self._lock)
        except Exception as error:
            # A GPU reports a failed kernel at the next read, which is ours. The script will meet it at its own.
            if "CUDA" in str(error) and "out of memory" not in str(error):
                self._note_error("forward", error, call=number)
            else:
                self._warn_once(f"the result of call {number} could not be recorded: {error!r}")
            return
        with self._lock:
            self._writer.write_line(line)

    # Generation

    def enter_generate(self, prompt: Any, kwargs: dict[str, Any], generation_config: Any) -> Watch:
        self.note_tokens(kwargs)
        self.note_tokens(generation_config)
        thread = self._thread
        ended = thread.restorer("in_generate", "in_processor", "examined", "context", "prompt")
        # Transformers itself looks after the cache of an assistant, whose `generate` runs within the model's.
        thread.prompt = None if thread.in_generate else prompt
        thread.in_generate, thread.in_processor, thread.latest, thread.context = True, False, None, None
        return Watch(raised=partial(self._generate_failed, kwargs), ended=ended)

    def _generate_failed(self, kwargs: dict[str, Any], error: BaseException) -> None:
        from .prompts import spent_cache

        self._note_error("generate", error, spent_cache=spent_cache(self._thread.prompt, kwargs))

    def enter_other_generate(self) -> Watch:
        """The processors of a model that is not recorded must not be taken for those of the latest call."""
        thread = self._thread
        ended = thread.restorer("latest", "context")
        thread.latest = thread.context = None
        return Watch(ended=ended)

    def enter_processor(self, name: str) -> Watch | None:
        thread = self._thread
        if thread.in_processor or thread.in_forward or thread.latest is None:
            return None
        self._last_error = None
        watch = Watch(
            returned=partial(self._processor_returned, name, thread.latest),
            raised=partial(self._note_error, "processor", call=thread.latest, processor=name),
            ended=thread.restorer("in_processor", "latest", "rows", "context"),  # A processor may call a model.
        )
        thread.in_processor = True
        return watch

    def _processor_returned(self, name: str, call: int, scores: Any) -> None:
        from .logits import count_allowed

        shape = list(getattr(scores, "shape", ()))
        self._write("processor", call=call, name=name, shape=shape, allowed=count_allowed(scores))

    def note_context(self, ids: Any) -> None:
        if self._thread.in_generate and self._thread.latest is not None and not self._thread.in_processor:
            self._thread.context = ids

    def note_choice(self, ids: Any) -> None:
        """Beam search and assisted decoding may reorder or drop ids. Only one token more in each row is a choice."""
        thread = self._thread
        context, thread.context = thread.context, None
        if context is not None and len(ids) == thread.rows and ids.dim() == 2 and ids[:, :-1].equal(context):
            self._write("choice", call=thread.latest, tokens=ids[:, -1].tolist())

    # Errors

    def script_failed(self, error: BaseException) -> None:
        self.safely(self._note_error, "script", error)

    def _note_error(self, stage: str, error: BaseException, **fields: Any) -> None:
        if not isinstance(error, Exception):
            return  # Ctrl+C and sys.exit are not failures.
        try:
            message = printable(str(error)[:_MESSAGE_CHARACTERS])
        except Exception:
            message = ""
        key = (id(error), type(error), message)
        if key != self._last_error:
            self._last_error = key
            name = type(error).__name__
            self._write("error", stage=stage, exception=name, message=message, line=failing_line(error), **fields)
