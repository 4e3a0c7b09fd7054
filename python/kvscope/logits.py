"""Summarises rows of logits: the likeliest tokens, the logsumexp and the entropy.

A prefill has tens of millions of logits, and torch.topk and torch.logsumexp over them would cost a third of the call.
"""

from __future__ import annotations

import math
from typing import Any

import torch

_TOP = 16
_GROUP = 16
_PIECE_ELEMENTS = 200_000  # On a CPU, each pass over a piece of this size finds it in the cache.
_GPU_PIECE_ELEMENTS = 2**22
_SAFE_MAXIMUM = 50.0  # Below this size, exp needs no shift to stay within the normal range of float32.


def _group_maxima(values: torch.Tensor) -> torch.Tensor:
    """Group g of a row is its columns g, g + width, g + 2 width and so on, so the maximum is a vector operation."""
    width = values.shape[1] // _GROUP
    return values[:, : width * _GROUP].unflatten(1, (_GROUP, width)).amax(1)


def _top(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The k largest values lie in the k groups with the largest maxima, or in the few columns that are in no group."""
    rows, columns = values.shape
    if columns <= 2 * _TOP * _GROUP:
        return tuple(values.topk(min(_TOP, columns)))
    width = columns // _GROUP
    groups = _top(_group_maxima(values))[1]
    members = (groups[:, None] + torch.arange(0, width * _GROUP, width, device=values.device)[:, None]).flatten(1)
    if columns % _GROUP:
        members = torch.cat([members, torch.arange(width * _GROUP, columns, device=values.device).expand(rows, -1)], 1)
    best, places = values.gather(1, members).topk(_TOP)
    return best, members.gather(1, places)


def _sums(logits: torch.Tensor, shifts: torch.Tensor | None) -> torch.Tensor:
    """With x = logits - shifts, gives the sums of exp(x) and of x exp(x) as [2, rows]."""
    is_cpu = logits.device.type == "cpu"
    step = max(1, (_PIECE_ELEMENTS if is_cpu else _GPU_PIECE_ELEMENTS) // logits.shape[1])
    sums = torch.empty(2, len(logits), dtype=torch.float32, device=logits.device)
    scratch = torch.empty(2, min(step, len(logits)), logits.shape[1], dtype=torch.float32, device=logits.device)
    widened, powers = scratch
    for begin in range(0, len(logits), step):
        piece = logits[begin : begin + step]
        if len(piece) < len(powers):
            widened, powers = scratch[:, : len(piece)]
        if shifts is not None:
            piece = widened.copy_(piece).sub_(shifts[begin : begin + step])
        elif piece.dtype != torch.float32:
            piece = widened.copy_(piece)
        torch.exp(piece, out=powers)
        torch.sum(powers, 1, out=sums[0, begin : begin + step])
        torch.sum(powers.mul_(piece), 1, out=sums[1, begin : begin + step])
    return sums


def summarise(logits: torch.Tensor, places: list[tuple[int, int]]) -> list[str]:
    """Gives the JSON of an entry for each row of `logits`, whose row and column in the call `places` has."""
    best, ids = _top(logits)
    maxima = best[:, :1].float()
    shifts = None if bool((maxima.abs() < _SAFE_MAXIMUM).all()) else maxima
    totals, weighted = _sums(logits, shifts).tolist()
    offsets = [0.0] * len(places) if shifts is None else shifts[:, 0].tolist()

    # One format for a whole entry is several times as fast as the json module.
    count = best.shape[1]
    entry = '{"row":%d,"column":%d,"ids":[' + ",".join(["%d"] * count) + '],"logits":[' + ",".join(["%.7g"] * count)
    entry += '],"logsumexp":%.7g,"entropy":%.6g}'
    top_ids, top_logits = ids.tolist(), best.tolist()
    entries = []
    for index, place in enumerate(places):
        total = totals[index]
        # A NaN or an infinity anywhere in the row makes the second sum NaN.
        if math.isfinite(weighted[index]) and 0 < total < math.inf:
            entropy = max(0.0, math.log(total) - weighted[index] / total)
            entries.append(
                entry % (*place, *top_ids[index], *top_logits[index], math.log(total) + offsets[index], entropy)
            )
        else:
            entries.append(f'{{"row":{place[0]},"column":{place[1]}}}')
    return entries


def count_allowed(scores: Any) -> list[int]:
    if not isinstance(scores, torch.Tensor) or scores.dim() == 0 or scores.numel() == 0:
        return []
    counts: list[int] = (scores.detach() > -math.inf).sum(-1, dtype=torch.int32).flatten().tolist()
    return counts
