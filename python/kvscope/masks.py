"""Reduces an attention mask to the slots that each row hides."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

Ranges = list[list[int]]  # [begin, end) of slots, in rising order

_BLOCKING = -1e4  # An additive mask hides a slot with this or less.
_RECURRENT_KINDS = ("linear_attention", "conv", "mamba")  # Their masks only repeat the padding.


class IrregularMask(Exception):
    """The mask says more than which slots are padding. The message is the clause for `opaque`."""


@dataclass
class Mask:
    length: int
    hidden: list[Ranges]  # for each row


@dataclass
class Geometry:
    """What a mask is laid over."""

    rows: int
    columns: int
    slot: int
    window: int | None  # the model's own
    is_sliding: bool  # Every layer of the cache drops old keys, so a mask covers only the newest slots.
    kept_slots: int | None  # by an older sliding cache, to which `generate` also crops a 2-D mask
    adds_mask: bool  # The attention adds its mask to the scores, even one of booleans.
    earlier: list[Ranges] | None  # what the call that this one continues hid


def _hidden_ranges(visible: torch.Tensor) -> list[Ranges]:
    hidden: list[Ranges] = [[] for _ in range(len(visible))]
    if not visible.all():
        padded = torch.nn.functional.pad(visible, (1, 1), value=True)
        edges = (padded[:, 1:] != padded[:, :-1]).nonzero().tolist()
        for index in range(0, len(edges), 2):
            hidden[edges[index][0]].append([edges[index][1], edges[index + 1][1]])
    return hidden


def _misfit(mask: torch.Tensor) -> IrregularMask:
    return IrregularMask(f"its attention mask has the shape {list(mask.shape)}, which does not fit its input")


def _allowed(mask: torch.Tensor, shape: Geometry) -> torch.Tensor:
    """Gives [rows, columns, keys], which is true where a query may attend."""
    if mask.shape[0] not in (1, shape.rows) or mask.shape[2] != shape.columns:
        raise _misfit(mask)
    if mask.dtype == torch.bool and not shape.adds_mask:
        allowed = mask
    else:
        allowed = mask == 0
        if not mask.is_floating_point() or not (allowed | (mask <= _BLOCKING)).all():
            raise IrregularMask("its 4-D attention mask adds a bias to the scores")
    if allowed.shape[1] > 1 and (allowed != allowed[:, :1]).any():
        raise IrregularMask("its 4-D attention mask differs between heads")
    return allowed[:, 0].cpu().expand(shape.rows, -1, -1)


def _reduce(mask: torch.Tensor, shape: Geometry, is_sliding: bool) -> tuple[torch.Tensor, int]:
    """Gives which slots are visible, as [rows, slot + columns], and the first slot of which the mask can tell."""
    allowed = _allowed(mask, shape)
    end, width = shape.slot + shape.columns, allowed.shape[2]
    offset = max(0, end - width) if is_sliding else 0
    keys = torch.arange(offset, offset + width, device="cpu")
    queries = torch.arange(shape.slot, end, device="cpu")[:, None]
    causal = keys <= queries
    # Transformers lets a query that is padding attend to everything, so such a query says nothing about the keys.
    telling = ~(allowed.all(2, keepdim=True) & ~causal.all(1, keepdim=True))
    seen = (allowed & telling).any(1)
    visible = torch.ones(shape.rows, max(end, offset + width), dtype=torch.bool, device="cpu")
    visible[:, offset : offset + width] = seen
    is_token = visible[:, shape.slot : end, None]
    for window in dict.fromkeys((shape.window, None)):
        reach = causal if window is None else causal & (keys > queries - window)
        if not ((allowed != (reach & seen[:, None])) & is_token).any():
            return visible[:, :end], offset if window is None else max(offset, shape.slot - window + 1)
    raise IrregularMask("its 4-D attention mask is more than causal attention with padding")


def _continued(visible: torch.Tensor, first: int, shape: Geometry) -> Mask:
    """No query reaches the slots before `first`, so they stay as the earlier call had them."""
    visible[:, :first] = True
    for row, ranges in enumerate(shape.earlier or ()):
        for begin, end in ranges:
            visible[row, begin : min(end, first)] = False
    return Mask(visible.shape[1], _hidden_ranges(visible))


def _read_flat(mask: torch.Tensor, shape: Geometry) -> Mask:
    rows, length = mask.shape if mask.dim() == 2 else (1, len(mask))
    if rows not in (1, shape.rows):
        raise _misfit(mask)
    dropped = shape.slot + shape.columns - length
    is_cropped = dropped > 0 and length == shape.kept_slots
    if not is_cropped and mask.all():
        return Mask(length, [[] for _ in range(shape.rows)])
    visible = mask.cpu().bool().expand(shape.rows, -1)
    if is_cropped:
        return _continued(torch.nn.functional.pad(visible, (dropped, 0)), dropped, shape)
    return Mask(length, _hidden_ranges(visible))


def read_mask(mask: Any, shape: Geometry) -> Mask:
    """Takes a 2-D mask, a 4-D mask, or a dict with a mask for each kind of layer."""
    if isinstance(mask, torch.Tensor) and mask.dim() in (1, 2):
        return _read_flat(mask, shape)

    reduced = []
    for kind, part in (mask if isinstance(mask, dict) else {"": mask}).items():
        if part is None or kind in _RECURRENT_KINDS:
            continue
        if not isinstance(part, torch.Tensor):
            raise IrregularMask(f"its attention mask is a {type(part).__name__}")
        if part.dim() == 2:
            return _read_flat(part, shape)
        if part.dim() != 4:
            raise _misfit(part)
        reduced.append(_reduce(part, shape, shape.is_sliding or "sliding" in kind))
    end = shape.slot + shape.columns
    if not reduced:
        return Mask(end, [[] for _ in range(shape.rows)])

    visible, first = min(reduced, key=lambda part: part[1])
    if any(not other[:, start:].equal(visible[:, start:]) for other, start in reduced):
        raise IrregularMask("its attention masks hide different slots in different layers")
    return _continued(visible, first, shape)
