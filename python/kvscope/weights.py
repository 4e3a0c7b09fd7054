"""Digests of weights as they are in memory, and cheaper signs that a weight has changed."""

from __future__ import annotations

from typing import Any

import torch

_INTEGERS = {
    torch.float16: torch.int16,
    torch.bfloat16: torch.int16,
    torch.float32: torch.int32,
    torch.float64: torch.int64,
}
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_SAMPLES = 4


def is_readable(weight: torch.Tensor) -> bool:
    """False for a weight that is packed, sharded or offloaded."""
    return type(weight) in _PLAIN and weight.dtype in _INTEGERS and not weight.is_meta and weight.numel() > 0


def digest(weight: torch.Tensor) -> str:
    bits = weight.detach().view(_INTEGERS[weight.dtype])
    bits = bits.reshape(-1, bits.shape[-1] if bits.dim() else 1)
    rows, columns = bits.shape
    # PyTorch widens all of a sum's input first. Doing that in pieces needs little memory, and keeps it in the cache.
    wide = torch.int32 if bits.dtype == torch.int16 and columns <= 2**16 else torch.int64
    step = max(1, (2**18 if bits.device.type == "cpu" else 2**22) // columns)
    sums = torch.cat([piece.sum(1, dtype=wide) for piece in bits.split(step)]).cpu().long()
    numbered = sums * torch.arange(1, rows + 1, device="cpu")
    return "".join(f"{int(total.sum()) % 2**64:016x}" for total in (sums, numbered))


def has_version(weight: torch.Tensor) -> bool:
    """An offloaded weight is replaced in every call, and one that was made in inference mode counts no writes."""
    return not weight.is_meta and not weight.is_inference()


def stamp(weight: torch.Tensor | None) -> tuple[int, int] | None:
    """Changes when the weight is replaced, moved or written in place, unless it is written through `.data`."""
    if weight is None or type(weight) not in _PLAIN or weight.is_meta:
        return None
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


def samples(weights: list[torch.Tensor]) -> list[Any]:
    """Gives a few elements of each weight. They show a write through `.data`, as when PEFT merges an adapter."""
    groups: dict[Any, tuple[list[int], list[torch.Tensor]]] = {}
    with torch.no_grad():
        for index, weight in enumerate(weights):
            if is_readable(weight) and weight.is_contiguous():
                indices, views = groups.setdefault((weight.device, weight.dtype), ([], []))
                indices.append(index)
                views.append(weight.as_strided((_SAMPLES,), ((weight.numel() - 1) // (_SAMPLES - 1),)))
        found: list[Any] = [None] * len(weights)
        for (_, dtype), (indices, views) in groups.items():
            for place, values in enumerate(torch.stack(views).view(_INTEGERS[dtype]).tolist()):
                found[indices[place]] = values
    return found
