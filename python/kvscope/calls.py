"""Reads one forward call: its arguments before it runs, and its output afterwards."""

from __future__ import annotations

import sys
import time
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch

from .caches import CacheView, read_cache
from .masks import Geometry, IrregularMask, Mask, Ranges, read_mask
from .models import ModelWatcher, dtype_name, embedding_rows, text_config
from .origins import Origin
from .outputs import CACHE_NAMES, Span, first_named, logits_and_cache, summarise_spans
from .positions import IrregularPositions, effective_positions
from .prompts import skipped_start
from .writer import to_json

_KEPT_NAMES = ("logits_to_keep", "num_logits_to_keep")
# Any other tensor among the arguments changes the logits in a way that the recording does not hold.
_UNDERSTOOD = {"input_ids", "attention_mask", "position_ids", "cache_position", "rope_deltas", *CACHE_NAMES}
_UNDERSTOOD |= {"labels", "shift_labels", "num_items_in_batch", *_KEPT_NAMES}


class _Text(NamedTuple):
    """A call that started from slot 0, and all of whose columns have been summarised."""

    setting: tuple[Any, ...]
    ids: list[list[int]]
    positions: list[list[int]]
    hidden: list[Ranges]


def _is_being_traced(inputs: torch.Tensor) -> bool:
    if inputs.is_meta or torch.jit.is_tracing() or type(inputs).__name__ in ("FakeTensor", "FunctionalTensor"):
        return True
    if torch._C._functorch.is_functorch_wrapped_tensor(inputs):
        return True
    return bool(inputs.is_cuda and torch.cuda.is_current_stream_capturing())


def read_call(model: Any, watcher: ModelWatcher, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    """Gives None if the call has no tokens that can be read."""
    given = {name: args[index] for index, name in enumerate(watcher.positional[: len(args)])} | kwargs
    ids, embeddings = given.get("input_ids"), given.get("inputs_embeds")
    inputs = embeddings if ids is None else ids
    if not isinstance(inputs, torch.Tensor) or inputs.numel() == 0 or _is_being_traced(inputs):
        return None
    if ids is None:
        return Call(model, watcher, given, None, inputs.shape[:2]) if inputs.dim() == 3 else None
    if ids.dim() not in (1, 2) or ids.dtype not in (torch.int32, torch.int64):
        return None
    ids = ids if ids.dim() == 2 else ids[None]
    return Call(model, watcher, given, ids.tolist(), ids.shape)


def _autocast_dtype(device: str) -> str | None:
    if hasattr(torch, "get_autocast_dtype"):
        is_on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        return dtype_name(torch.get_autocast_dtype(device)) if is_on else None
    if device == "cpu":
        return dtype_name(torch.get_autocast_cpu_dtype()) if torch.is_autocast_cpu_enabled() else None
    return dtype_name(torch.get_autocast_gpu_dtype()) if torch.is_autocast_enabled() else None


def _foreign_input(given: dict[str, Any], model_type: str) -> str | None:
    for name, value in given.items():
        if name in _UNDERSTOOD or not (isinstance(value, torch.Tensor) or (isinstance(value, (dict, list)) and value)):
            continue
        if name == "inputs_embeds":
            return "it was given embeddings"
        if "pixel" in name or "image" in name or "mm_encoder" in name:
            return "it was given images"
        # Type 0 is text, except in GPT-2, which adds an embedding for it.
        if "token_type" not in name or model_type == "gpt2" or torch.as_tensor(value).any():
            return f"it was given {name}"
    return None


class Call:
    def __init__(
        self, model: Any, watcher: ModelWatcher, given: dict[str, Any], ids: list[list[int]] | None, shape: Any
    ) -> None:
        self._watcher = watcher
        self._config = text_config(model)
        self._given = given
        self._ids = ids
        self.rows, self._columns = shape
        self._training = bool(model.training)
        self._autocast = _autocast_dtype(first_named(given, ("input_ids", "inputs_embeds")).device.type)
        self._opaque = _foreign_input(given, model.config.model_type)
        self._cache: dict[str, Any] | None = None
        self._origin: Origin | None = None
        self._slot = 0
        self._cache_position: int | None = None
        self._positions = [list(range(self._columns))] * self.rows
        self._mask: Mask | None = None
        self.finding: str | None = None  # what the host's checks found
        self.trouble: str | None = None  # what the recorder could not read
        try:
            self._read(model)
        except Exception as error:
            self.trouble = f"the recorder could not read its arguments ({type(error).__name__})"
            self._opaque = self._opaque or self.trouble
        self._hidden: list[Ranges] = self._mask.hidden if self._mask else [[] for _ in range(self.rows)]
        self.finding = self._check(model)
        self._repeated = self._repeated_columns()
        self.continues = self._slot > 0 or self._repeated > 0

    def _read(self, model: Any) -> None:
        given = self._given
        cache_position = given.get("cache_position")
        if isinstance(cache_position, torch.Tensor) and cache_position.numel():
            self._cache_position = int(cache_position.flatten()[0])
        # Recent releases accept cache_position among their other keywords, and ignore it.
        if self._cache_position is None or "cache_position" not in self._watcher.parameters:
            cache_position = None

        cache = first_named(given, CACHE_NAMES)
        view = None if cache is None else self._read_cache(cache, cache_position)
        start = 0 if view is None or given.get("position_ids") is not None else view.counted_length()
        try:
            self._positions = effective_positions(model, given, cache_position, start, self.rows, self._columns)
        except IrregularPositions as irregular:
            self._positions = [list(range(self._slot, self._slot + self._columns))] * self.rows
            self._opaque = self._opaque or str(irregular)
        try:
            if given.get("attention_mask") is not None:
                self._mask = read_mask(given["attention_mask"], self._geometry(view))
        except IrregularMask as irregular:
            self._opaque = self._opaque or str(irregular)
        if view is None and self._is_packed():
            self._opaque = self._opaque or "its positions pack several texts into one row"
        if self._origin and self._origin.trace.is_opaque:
            self._opaque = self._opaque or "it continues a call that cannot be replayed"

    def _read_cache(self, cache: Any, cache_position: torch.Tensor | None) -> CacheView:
        view = read_cache(cache, self._config)
        self._opaque = self._opaque or view.opaque
        self.trouble = view.opaque if view.is_unknown else None
        self._origin = self._watcher.origins.find(view, self.rows)
        if not view.is_length_known:
            view.length = self._origin.trace.length if self._origin else max(view.length, self._cache_position or 0)
        self._cache = view.fields()
        self._slot = view.length
        if view.is_addressed and cache_position is None:
            self._slot = view.counted_length()
        elif view.is_addressed and cache_position is not None:
            slots = cache_position.flatten().tolist()
            self._slot = max(0, slots[0])
            if slots != list(range(self._slot, self._slot + self._columns)):
                self._opaque = self._opaque or "its cache_position is not one slot after another for each token"
        return view

    def _geometry(self, view: CacheView | None) -> Geometry:
        origin, window = self._origin, getattr(self._config, "sliding_window", None)
        is_sliding = view is not None and view.is_sliding()
        return Geometry(
            rows=self.rows,
            columns=self._columns,
            slot=self._slot,
            window=window if isinstance(window, int) and window > 0 else None,
            is_sliding=is_sliding,
            kept_slots=view.layers[0].capacity if view and is_sliding and view.is_addressed else None,
            adds_mask=getattr(self._config, "_attn_implementation", None) == "eager",
            earlier=[origin.trace.hidden[row] for row in origin.rows] if origin else None,
        )

    def _is_packed(self) -> bool:
        """With no mask and no cache, recent releases start a new text wherever the positions jump."""
        use_cache = self._given.get("use_cache")
        if self._mask or (getattr(self._config, "use_cache", True) if use_cache is None else use_cache):
            return False
        if not hasattr(sys.modules.get("transformers.masking_utils"), "find_packed_sequence_indices"):
            return False
        return any(row != list(range(row[0], row[0] + self._columns)) for row in self._positions)

    def _check(self, model: Any) -> str | None:
        """Looks for the indices that would end in a device-side assert."""
        tables = [("token id", self._ids, embedding_rows(model))]
        learned = getattr(model._modules.get("transformer"), "wpe", None)
        if learned is not None:
            tables.append(("position", self._positions, getattr(learned, "num_embeddings", 0)))
        for name, indices, limit in tables:
            for row in indices if indices and limit else ():
                if min(row) < 0 or max(row) >= limit:
                    return f"{name} {min(row) if min(row) < 0 else max(row)} is outside a table of {limit} rows"
        end = self._slot + self._columns
        for index, (_, capacity, window) in enumerate(self._cache["layers"] if self._cache else ()):
            if capacity is not None and window is None and end > capacity:
                return f"layer {index} of the cache needs {end} slots and has {capacity}"
        return None

    def _setting(self) -> tuple[Any, ...]:
        return self._watcher.number, self._autocast, self._training, self._cache

    def _repeated_columns(self) -> int:
        """A loop without a cache gives the whole text again at each step. Only the new columns need a summary."""
        before: _Text | None = self._watcher.previous
        if before is None or self._ids is None or self._slot or self._opaque or len(before.ids) != self.rows:
            return 0
        count = len(before.ids[0])
        hidden = [[[begin, min(end, count)] for begin, end in row if begin < count] for row in self._hidden]
        ids, positions = ([row[:count] for row in rows] for rows in (self._ids, self._positions))
        return count if count < self._columns and before == (self._setting(), ids, positions, hidden) else 0

    def fields(self, prompt: Any) -> dict[str, Any]:
        """Gives the call's record. The model's own record must be up to date by now.

        `prompt` has the ids that `generate` was given if this is its first call, and is None otherwise.
        """
        if self._watcher.is_stale:
            self._opaque = self._opaque or "its model's weights keep changing, as in training"
        if self._repeated:
            self._repeated = self._repeated_columns()  # The model may have changed.
        return {
            "model": self._watcher.number,
            "dtype": self._autocast or self._watcher.dtype,
            "training": self._training,
            "ids": self._ids,
            "positions": self._positions,
            "gives_positions": self._given.get("position_ids") is not None,
            "cache_position": self._cache_position,
            "slot": self._slot,
            "mask": self._mask and {"length": self._mask.length, "hidden": self._mask.hidden},
            "cache": self._cache,
            "origin": self._origin and {"call": self._origin.trace.call, "rows": self._origin.rows},
            "assumed": self._ids and skipped_start(prompt, self._ids, self._slot),
            "opaque": self._opaque,
        }

    def result_line(self, number: int, start: float, output: Any, lock: AbstractContextManager[Any]) -> str:
        """`lock` guards what the model's watcher shares between threads."""
        logits, cache = logits_and_cache(output)
        if logits is not None and logits.is_cuda:
            torch.cuda.synchronize(logits.device)
        seconds = time.perf_counter() - start
        with lock:
            after = self._remember(first_named(self._given, CACHE_NAMES) if cache is None else cache, number)
        entries = [] if logits is None else self._summaries(logits.detach() if logits.requires_grad else logits)
        vocabulary = 0 if logits is None else logits.shape[-1]
        record = {"type": "result", "call": number, "seconds": round(seconds, 6), "vocabulary": vocabulary}
        return f'{to_json({**record, "cache": after})[:-1]},"logits":[{",".join(entries)}]}}'

    def _remember(self, cache: Any, number: int) -> dict[str, Any] | None:
        if cache is None:
            return None
        view = read_cache(cache, self._config)
        if view.is_addressed:
            view.length = max(self._cache["length"] if self._cache else 0, self._slot + self._columns)
        if not view.is_unknown:
            self._watcher.origins.remember(view, number, self._hidden, is_opaque=self._opaque is not None)
        return view.fields()

    def _summaries(self, logits: torch.Tensor) -> list[str]:
        logits = logits[None] if logits.dim() == 2 and self.rows == 1 else logits
        if logits.dim() != 3 or logits.shape[0] != self.rows or not logits.numel():
            return []
        kept = first_named(self._given, _KEPT_NAMES)
        if (
            isinstance(kept, torch.Tensor)
            and kept.dim() == 1
            and not set(_KEPT_NAMES).isdisjoint(self._watcher.parameters)
        ):
            columns = torch.arange(self._columns, device="cpu")[kept.cpu()].tolist()
            indices = dict(sorted((column, index) for index, column in enumerate(columns)))
            spans = [
                Span(row, column, column + 1, column - indices[column])
                for row in range(self.rows)
                for column in indices
            ]
        else:
            first = self._columns - logits.shape[1]
            if first < 0:
                return []
            # Nothing is compared with a call that cannot be replayed. Its last column still shows a NaN.
            begin = self._columns - 1 if self._opaque else max(first, self._repeated)
            spans = [Span(row, begin, self._columns, first) for row in range(self.rows)]
            if self._ids is not None and self._slot == 0 and not self._opaque:
                is_whole = first <= self._repeated
                text = _Text(self._setting(), self._ids, self._positions, self._hidden)
                self._watcher.previous = text if is_whole else None
        return summarise_spans(logits, spans, self._hidden, self._slot)
