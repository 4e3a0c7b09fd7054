"""Summarises rows of logits: the likeliest tokens, the logsumexp and the entropy.

A prefill has tens of millions of logits, and torch.topk and torch.logsumexp over them would cost a third of the call.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import torch

_TOP = 16
_GROUP = 16
_PIECE_ELEMENTS = 200_000  # for each thread of a CPU, so that every pass over a piece finds it in the cache
_GPU_PIECE_ELEMENTS = 2**22
_LOG2_E = 1 / math.log(2)


class _Summary(NamedTuple):
    """Of one row. With x = logits - max(logits), `total` is the sum of exp(x), and `mean` is the expected x."""

    ids: list[int]
    logits: list[float]
    total: float
    mean: float


def _grouped(values: torch.Tensor) -> torch.Tensor:
    """Group g of a row is its columns g, g + width, g + 2 width and so on, so its maximum is a vector operation."""
    width = values.shape[1] // _GROUP
    return values[:, : width * _GROUP].unflatten(1, (_GROUP, width))


def _top(values: torch.Tensor, maxima: torch.Tensor | None = None) -> tuple[torch.Tensor, torch.Tensor]:
    """The k largest values lie in the k groups with the largest maxima, or in the few columns that are in no group."""
    rows, columns = values.shape
    if columns <= 2 * _TOP * _GROUP:
        return tuple(values.float().topk(min(_TOP, columns)))
    width = columns // _GROUP
    groups = _top(_grouped(values).amax(1) if maxima is None else maxima)[1]
    members = (groups[:, :, None] + torch.arange(0, width * _GROUP, width, device=values.device)).flatten(1)
    if columns % _GROUP:
        members = torch.cat([members, torch.arange(width * _GROUP, columns, device=values.device).expand(rows, -1)], 1)
    best, places = values.gather(1, members).float().topk(_TOP)
    return best, members.gather(1, places)


def _summarise_row(logits: torch.Tensor) -> _Summary:
    """A decoding step has one row. Its time goes on starting each operation, so this uses as few as it can."""
    logits = logits.float().flatten()
    best, ids = (part.tolist() for part in logits.topk(min(_TOP, logits.shape[0])))
    shifted = logits - best[0]
    probabilities = shifted.softmax(0)
    return _Summary(ids, best, 1 / probabilities[ids[0]].item(), probabilities.dot(shifted).item())


def _summarise_rows(logits: torch.Tensor) -> list[_Summary]:
    """Reads the logits from memory once, a few rows at a time. On some CPUs exp2 is four times as fast as exp."""
    rows, columns = logits.shape
    elements = _PIECE_ELEMENTS * max(2, torch.get_num_threads()) if logits.is_cpu else _GPU_PIECE_ELEMENTS
    step = min(rows, max(1, elements // columns))
    maxima = logits.new_empty(rows, columns // _GROUP, dtype=torch.float32)
    totals, weighted = logits.new_empty(2, rows, dtype=torch.float32)
    values, powers = logits.new_empty(2, step, columns, dtype=torch.float32)
    groups = _grouped(values)
    # The last piece overlaps the one before it, so that all have one size.
    for begin in [*range(0, rows - step, step), rows - step]:
        piece = slice(begin, begin + step)
        values.copy_(logits[piece])
        torch.amax(groups, 1, out=maxima[piece])
        largest = (values if columns % _GROUP else maxima[piece]).amax(1, keepdim=True)
        torch.add(largest.mul_(-_LOG2_E), values, alpha=_LOG2_E, out=powers).exp2_()
        torch.sum(powers, 1, out=totals[piece])
        torch.sum(powers.mul_(values), 1, out=weighted[piece])
    best, ids = _top(logits, maxima)
    means = weighted / totals - best[:, 0]
    return list(map(_Summary, ids.tolist(), best.tolist(), totals.tolist(), means.tolist()))


@lru_cache
def _entry_format(count: int) -> str:
    """One format for a whole entry is several times as fast as the json module."""
    ids, logits = ",".join(["%d"] * count), ",".join(["%.7g"] * count)
    return f'{{"row":%d,"column":%d,"ids":[{ids}],"logits":[{logits}],"logsumexp":%.7g,"entropy":%.6g}}'


def summarise(logits: torch.Tensor, places: list[tuple[int, int]]) -> list[str]:
    """Gives the JSON of an entry for each row of `logits`, which may be a vector if there is only one.

    `places` has the row and the column of each in its call.
    """
    entries = []
    for index, row in enumerate([_summarise_row(logits)] if len(places) == 1 else _summarise_rows(logits)):
        # A NaN or an infinity anywhere in the row makes the mean NaN.
        if math.isfinite(row.mean):
            spread = math.log(row.total)
            figures = (row.logits[0] + spread, max(0.0, spread - row.mean))
            entries.append(_entry_format(len(row.ids)) % (*places[index], *row.ids, *row.logits, *figures))
        else:
            entries.append(f'{{"row":{places[index][0]},"column":{places[index][1]}}}')
    return entries


def count_allowed(scores: Any) -> list[int]:
    if not isinstance(scores, torch.Tensor) or scores.dim() == 0 or scores.numel() == 0:
        return []
    allowed = scores > -math.inf
    if scores.numel() == scores.shape[-1]:
        return [int(allowed.count_nonzero())]
    counts: list[int] = allowed.sum(-1, dtype=torch.int32).flatten().tolist()
    return counts
