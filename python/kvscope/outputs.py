"""Finds the logits and the cache in a call's output, and summarises the columns that are worth keeping."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from .logits import summarise
from .masks import Ranges

CACHE_NAMES = ("cache", "past_key_values", "cache_params")


class Span(NamedTuple):
    """The columns [begin, end) of one row. The logits of column c have the index c - offset."""

    row: int
    begin: int
    end: int
    offset: int


def first_named(values: Any, names: tuple[str, ...]) -> Any:
    """Takes a dict or a ModelOutput, whose own lookup would warn of the names that are deprecated."""
    for name in names:
        if (value := dict.get(values, name)) is not None:
            return value
    return None


def _without(ranges: Ranges, begin: int, end: int) -> Iterator[tuple[int, int]]:
    """Gives the parts of [begin, end) that lie outside the ranges."""
    for start, stop in [*ranges, [end, end]]:
        if begin < min(start, end):
            yield begin, min(start, end)
        begin = max(begin, stop)


def summarise_spans(logits: torch.Tensor, spans: list[Span], hidden: list[Ranges], slot: int) -> list[str]:
    """Gives the JSON of an entry for each column that the mask does not hide. Column 0 lies in `slot`."""
    shown = [
        Span(row, start - slot, stop - slot, offset)
        for row, begin, end, offset in spans
        for start, stop in _without(hidden[row], slot + begin, slot + end)
    ]
    if shown and all(span.end == span.begin + 1 for span in shown):
        # A decoding step has one column in each row, and they are summarised together.
        rows = [logits[span.row, span.begin - span.offset] for span in shown]
        places = [(span.row, span.begin) for span in shown]
        return summarise(rows[0] if len(rows) == 1 else torch.stack(rows), places)
    entries = []
    for row, begin, end, offset in shown:
        places = [(row, column) for column in range(begin, end)]
        entries += summarise(logits[row, begin - offset : end - offset], places)
    return entries


def logits_and_cache(output: Any) -> tuple[torch.Tensor | None, Any]:
    if isinstance(output, dict):
        return first_named(output, ("logits",)), first_named(output, CACHE_NAMES)
    # A tuple has the loss, if there is one, then the logits, and then the cache, if there is one.
    parts = list(output) if isinstance(output, (tuple, list)) else [output]
    index = next((index for index, part in enumerate(parts) if isinstance(part, torch.Tensor) and part.dim() > 1), None)
    if index is None:
        return None, None
    cache = parts[index + 1] if index + 1 < len(parts) else None
    is_legacy = isinstance(cache, (tuple, list)) and len(cache) > 0 and isinstance(cache[0], (tuple, list))
    return parts[index], cache if is_legacy or hasattr(cache, "get_seq_length") else None
