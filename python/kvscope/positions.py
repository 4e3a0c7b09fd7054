"""Works out the positions that a model will use, by the rules of its family and its release of Transformers."""

from __future__ import annotations

from typing import Any

import torch
import transformers

_COUNT_BY_MASK = ("opt", "biogpt", "bloom", "mpt")


class IrregularPositions(Exception):
    """The positions are not one number for each token. The message is the clause for `opaque`."""


def _fitted(positions: torch.Tensor, rows: int, columns: int) -> list[list[int]]:
    """Broadcasts as the model will."""
    shape = list(positions.shape)
    if shape == [rows, columns] and positions.dtype == torch.int64:
        return list(positions.tolist())
    if positions.dim() == 3 and len(positions) in (1, 3, 4):
        # M-RoPE has three axes, which are equal for text. A fourth, in front, is not used for rotation.
        if (positions[-3:] != positions[-1]).any():
            raise IrregularPositions("its positions have several axes, as those of an image do")
        positions = positions[-1]
    positions = torch.atleast_2d(positions)
    if positions.dim() != 2 or len(positions) not in (1, rows) or positions.shape[1] not in (1, columns):
        raise IrregularPositions(f"its positions have the shape {shape}, but its input has {[rows, columns]}")
    if positions.is_floating_point() and not positions.equal(positions.round()):
        raise IrregularPositions("its positions are not whole numbers")
    fitted: list[list[int]] = positions.long().expand(rows, columns).tolist()
    return fitted


def _by_mask(mask: torch.Tensor, columns: int, padding: int) -> torch.Tensor:
    mask = mask.cpu()
    return (mask.long().cumsum(-1) - 1).masked_fill(mask == 0, padding)[:, -columns:]


def _multimodal_positions(
    owner: Any, cache_position: torch.Tensor | None, start: int, mask: Any, rows: int, columns: int
) -> torch.Tensor:
    """Qwen's vision models remember by how much each row's positions differ from its slots."""
    counted, deltas = torch.arange(columns, device="cpu"), owner.rope_deltas
    is_recent = hasattr(owner, "compute_3d_position_ids")
    if deltas is None or start == 0:
        if is_recent:
            return counted + start
        return counted if mask is None else _by_mask(mask, columns, padding=1)
    if is_recent and mask is not None:
        counted = _by_mask(mask, columns, padding=0)
    elif not transformers.__version__.startswith("4."):
        counted = counted + start
    elif cache_position is not None:
        counted = counted + int(cache_position[0])
    else:
        return counted
    return counted + deltas.cpu().reshape(-1, 1).repeat_interleave(max(1, rows // deltas.numel()), 0)


def effective_positions(
    model: Any, given: dict[str, Any], cache_position: torch.Tensor | None, start: int, rows: int, columns: int
) -> list[list[int]]:
    """`cache_position` is None unless the model heeds it, and `start` is the length that the cache reports."""
    if isinstance(given.get("position_ids"), torch.Tensor):
        return _fitted(given["position_ids"], rows, columns)
    mask = given.get("attention_mask")
    mask = mask if isinstance(mask, torch.Tensor) and mask.dim() == 2 else None
    owner = next(
        (part for part in (model._modules.get("model"), model) if "rope_deltas" in getattr(part, "__dict__", ())), None
    )
    family = model.config.model_type
    first = 1 if family == "paligemma" else 0
    if owner is not None:
        counted = _multimodal_positions(owner, cache_position, start, mask, rows, columns)
    elif mask is not None and family in _COUNT_BY_MASK and mask.shape[1] >= columns:
        counted = _by_mask(mask, columns, padding=0)
    elif cache_position is not None:
        counted = cache_position + first
    else:
        return [list(range(first + start, first + start + columns))] * rows
    return _fitted(counted, rows, columns)
