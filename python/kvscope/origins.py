"""Works out which earlier call and rows a cache continues, from the keys that it holds.

A script can reorder, repeat, crop, copy or rebuild a cache in more ways than could be intercepted. So after each call
the recorder hashes a little of each slot's key, and before the next it looks for the same hashes. A cache whose
contents match nothing has no origin.
"""

from __future__ import annotations

import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

import torch

from .caches import CacheView, Layer
from .masks import Ranges

_KEY_ELEMENTS = 16
_RECENT_CALLS = 64
_MIXER = -7046029254386353131  # 2^64 divided by the golden ratio, as a signed number


@dataclass
class Trace:
    """What one call left in its cache."""

    call: int
    length: int
    hashes: torch.Tensor | None  # [rows, slots]; the last column is for slot `length - 1`
    hidden: list[Ranges]  # for each row
    is_opaque: bool


@dataclass
class Origin:
    trace: Trace
    rows: list[int]


def _keeps_all(layer: Layer) -> bool:
    return not layer.window and not layer.is_quantised


def _witness(view: CacheView) -> Layer | None:
    """The last layer that keeps every key, or else the last with any. Late keys depend on the whole context."""
    keyed = [layer for layer in view.layers if layer.keys is not None and layer.keys.numel()]
    return max(reversed(keyed), key=_keeps_all, default=None)


class Origins:
    """The traces of one model's calls: the recent ones, and the latest of each cache that still exists."""

    def __init__(self) -> None:
        self._recent: deque[Trace] = deque(maxlen=_RECENT_CALLS)
        self._living: dict[int, tuple[weakref.ref[Any], Trace]] = {}  # by the id of the cache's anchor
        self._factors = torch.empty(0, device="cpu")

    def _hashes(self, view: CacheView, length: int) -> torch.Tensor | None:
        """In a layer that keeps every key, a slot's hash also covers all the slots before it."""
        layer = _witness(view)
        if layer is None or layer.keys is None:
            return None
        keys = layer.keys.detach()[:, 0, :length, :_KEY_ELEMENTS].cpu()
        bits = keys.float().view(torch.int32)
        slots, elements = bits.shape[1:]
        if len(self._factors) < max(slots, elements):
            counts = torch.arange(1, 2 * max(slots, _KEY_ELEMENTS) + 1, device="cpu") * _MIXER
            self._factors = (counts ^ (counts >> 29)) * _MIXER | 1
        hashes = (bits * self._factors[:elements]).sum(2)
        return ((hashes ^ (hashes >> 31)) * self._factors[:slots]).cumsum(1) if _keeps_all(layer) else hashes

    @staticmethod
    def _anchor(view: CacheView) -> Any:
        """Something that lives as long as the cache. A tuple cannot be referred to weakly, but its tensors can."""
        if isinstance(view.cache, (tuple, list)):
            return view.layers[-1].keys if view.layers else None
        return view.cache

    def remember(self, view: CacheView, call: int, hidden: list[Ranges], is_opaque: bool) -> None:
        trace = Trace(call, view.length, self._hashes(view, view.length), hidden, is_opaque)
        self._recent.append(trace)
        anchor = self._anchor(view)
        if anchor is not None:
            key, living = id(anchor), self._living
            living[key] = (weakref.ref(anchor, lambda _: living.pop(key, None)), trace)

    def find(self, view: CacheView, rows: int) -> Origin | None:
        if view.length == 0:
            return None
        own = self._living.get(id(self._anchor(view)), (None, None))[1]
        hashes = self._hashes(view, view.length)
        if hashes is None:
            return self._by_identity(view, own, rows)
        if len(hashes) != rows:
            return None
        wanted = hashes[:, -1].tolist()
        origin = own and self._match(own, view, wanted)
        if origin:
            return origin
        # The call that left exactly this length comes first, so a copy of a prompt's cache continues the prompt's call.
        traces = [*self._recent, *(trace for _, trace in list(self._living.values()))]
        traces.sort(key=lambda trace: (trace.length != view.length, -trace.call))
        return next(filter(None, (self._match(trace, view, wanted) for trace in traces)), None)

    @staticmethod
    def _match(trace: Trace, view: CacheView, wanted: list[int]) -> Origin | None:
        dropped = trace.length - view.length if view.is_length_known else 0
        if trace.hashes is None or not 0 <= dropped < trace.hashes.shape[1]:
            return None
        held = trace.hashes[:, -1 - dropped].tolist()
        if not set(wanted) <= set(held):
            return None
        # Rows with the same hash hold the same keys, as beams do after the prompt.
        return Origin(
            trace, [row if held[row : row + 1] == [value] else held.index(value) for row, value in enumerate(wanted)]
        )

    @staticmethod
    def _by_identity(view: CacheView, own: Trace | None, rows: int) -> Origin | None:
        """For a cache with no keys to read: a recurrent one, or a quantised one that has just packed them all."""
        if own is None or own.length != view.length:
            return None
        if len(own.hidden) == 1:
            return Origin(own, [0] * rows)
        layers = getattr(view.cache, "layers", None)
        if not layers or not hasattr(layers[-1], "_pending_beam_idx") or len(own.hidden) != rows:
            return None
        order = layers[-1]._pending_beam_idx
        return Origin(own, list(range(rows)) if order is None else order.tolist())
