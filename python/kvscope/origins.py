"""Works out which earlier call and rows a cache continues, from the keys that it holds.

A script can reorder, repeat, crop, copy or rebuild a cache in more ways than could be intercepted. So after each call
the recorder keeps a few bytes of each slot's key, and before the next it looks for the same bytes. A cache whose
contents match nothing has no origin.
"""

from __future__ import annotations

import ctypes
import weakref
from collections import deque
from typing import Any, NamedTuple

from .caches import CacheView, Layer
from .masks import Ranges

_RECENT_CALLS = 1024
_RECENT_BYTES = 64 << 20
_KEY_ELEMENTS = 4
# A layer that drops keys is known by its newest, so more is kept of each.
_NEWEST_SLOTS = 64
_NEWEST_KEY_ELEMENTS = 16


class _Excerpt(NamedTuple):
    rows: list[bytes]  # Each ends with the cache's last slot.
    slot_bytes: int


class Trace(NamedTuple):
    """What one call left in its cache."""

    call: int
    length: int
    excerpt: _Excerpt | None
    hidden: list[Ranges]  # for each row
    is_opaque: bool

    def size(self) -> int:
        return sum(map(len, self.excerpt.rows)) if self.excerpt else 0


class Origin(NamedTuple):
    trace: Trace
    rows: list[int]


def _witness(view: CacheView) -> Layer | None:
    """The last layer that keeps every key, or else the last with any. Late keys depend on the whole context."""
    found = None
    for layer in reversed(view.layers):
        if layer.keys is not None and layer.keys.numel():
            if layer.keeps_all():
                return layer
            found = found or layer
    return found


def _excerpt_of(view: CacheView) -> _Excerpt | None:
    layer = _witness(view)
    if layer is None or layer.keys is None or view.length == 0:
        return None
    rows, _, slots, width = layer.keys.shape
    end = min(view.length, slots)
    begin, elements = (0, _KEY_ELEMENTS) if layer.keeps_all() else (max(0, end - _NEWEST_SLOTS), _NEWEST_KEY_ELEMENTS)
    # This is keys[:, 0, begin:end, :elements] as one operation in place of four.
    row_step, _, slot_step, element_step = layer.keys.stride()
    sizes, start = (rows, end - begin, min(elements, width)), layer.keys.storage_offset() + begin * slot_step
    keys = layer.keys.as_strided(sizes, (row_step, slot_step, element_step), start).contiguous().cpu()
    if keys.data_ptr() == 0:
        return None  # A subclass of Tensor may have no memory of its own.
    # PyTorch has no way of its own to give a tensor's bytes, and NumPy need not be installed.
    slot_bytes = sizes[2] * keys.element_size()
    row_bytes = (end - begin) * slot_bytes
    return _Excerpt([ctypes.string_at(keys.data_ptr() + row * row_bytes, row_bytes) for row in range(rows)], slot_bytes)


def _anchor_of(view: CacheView) -> Any:
    """Something that lives as long as the cache. A tuple cannot be referred to weakly, but its tensors can."""
    if isinstance(view.cache, (tuple, list)):
        return view.layers[-1].keys if view.layers else None
    return view.cache


def _match(trace: Trace, view: CacheView, wanted: _Excerpt) -> Origin | None:
    return _match_before(trace, wanted, trace.length - view.length if view.is_length_known else 0)


def _match_trimmed(trace: Trace, view: CacheView, wanted: _Excerpt) -> Origin | None:
    """For a cache from which the script has cut older keys. It still ends with the newest key that the call wrote."""
    newest = _Excerpt([row[-wanted.slot_bytes :] for row in wanted.rows], wanted.slot_bytes)
    return _match_before(trace, newest, 0) if view.length < trace.length else None


def _match_before(trace: Trace, wanted: _Excerpt, cropped: int) -> Origin | None:
    """Looks for the wanted keys just before the trace's last `cropped` slots."""
    if trace.excerpt is None or trace.excerpt.slot_bytes != wanted.slot_bytes or cropped < 0:
        return None
    end = len(trace.excerpt.rows[0]) - cropped * wanted.slot_bytes
    overlap = min(end, len(wanted.rows[0]))
    if overlap <= 0:
        return None
    held = [row[end - overlap : end] for row in trace.excerpt.rows]
    rows = []
    for index, row in enumerate(row[-overlap:] for row in wanted.rows):
        if held[index : index + 1] == [row]:
            rows.append(index)
        elif row in held:
            rows.append(held.index(row))  # If several rows hold the same keys, as beams can, any of them will do.
        else:
            return None
    return Origin(trace, rows)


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


class Origins:
    """The traces of one model's calls: the recent ones, and the latest of each cache that still exists."""

    def __init__(self) -> None:
        self._recent: deque[Trace] = deque()
        self._recent_bytes = 0
        self._living: dict[int, tuple[weakref.ref[Any], Trace]] = {}  # by the id of the cache's anchor

    def remember(self, view: CacheView, call: int, hidden: list[Ranges], is_opaque: bool) -> None:
        excerpt = _excerpt_of(view)
        if excerpt and len(excerpt.rows) != len(hidden):
            return
        trace = Trace(call, view.length, excerpt, hidden, is_opaque)
        self._recent.append(trace)
        self._recent_bytes += trace.size()
        while len(self._recent) > _RECENT_CALLS or self._recent_bytes > _RECENT_BYTES:
            self._recent_bytes -= self._recent.popleft().size()
        anchor = _anchor_of(view)
        if anchor is not None:
            key, living = id(anchor), self._living
            living[key] = (weakref.ref(anchor, lambda _: living.pop(key, None)), trace)

    def find(self, view: CacheView, rows: int) -> Origin | None:
        if view.length == 0:
            return None
        own = self._living.get(id(_anchor_of(view)), (None, None))[1]
        wanted = _excerpt_of(view)
        if wanted is None:
            return _by_identity(view, own, rows)
        if len(wanted.rows) != rows:
            return None
        origin = own and _match(own, view, wanted)
        if origin:
            return origin
        # The call that left exactly this length comes first, so a copy of a prompt's cache continues the prompt's call.
        traces = [*self._recent, *(trace for _, trace in list(self._living.values()))]
        traces.sort(key=lambda trace: (trace.length != view.length, -trace.call))
        matches = (match(trace, view, wanted) for match in (_match, _match_trimmed) for trace in traces)
        return next(filter(None, matches), None)
