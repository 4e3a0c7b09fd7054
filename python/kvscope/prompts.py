"""Given a cache, `generate` skips that many tokens of its prompt. This finds out what it skipped."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from .outputs import CACHE_NAMES, first_named


def _length(prompt: Any) -> int:
    return prompt.shape[1] if isinstance(prompt, torch.Tensor) and prompt.dim() == 2 and len(prompt) else 0


def skipped_start(prompt: Any, ids: list[list[int]], slot: int) -> list[list[int]] | None:
    """Gives the prompt's ids before `slot`, unless the first call, which feeds `ids`, shows that none were skipped."""
    length, columns = _length(prompt), len(ids[0])
    if not slot or not length or len(ids) % len(prompt):
        return None
    # Each prompt has several rows in beam search, and if several answers are asked for.
    prompts = [row for row in prompt.tolist() for _ in range(len(ids) // len(prompt))]
    if [row[:length] for row in ids] == prompts:
        return None  # It was given only the new tokens.
    # A call may have only a chunk of the rest, or go on with drafted tokens. If the cache is longer than the whole
    # prompt, there is no rest, but `generate` may feed some of the prompt's last tokens all the same.
    begin = slot if slot < length else max(0, length - columns)
    count = min(columns, length - begin)
    if [row[begin : begin + count] for row in prompts] != [row[:count] for row in ids]:
        return None
    return [row[:slot] for row in prompts]


def spent_cache(prompt: Any, kwargs: dict[str, Any]) -> int | None:
    """Gives the length of the cache among the keywords of `generate`, if that leaves none of the prompt to feed."""
    length, mask = _length(prompt), kwargs.get("attention_mask")
    if not length or "cache_position" in kwargs or (mask is not None and _length(mask) != length):
        return None  # The prompt may be only the new tokens.
    with contextlib.suppress(Exception):  # There may be no cache, and a recurrent one may refuse.
        cached = int(first_named(kwargs, CACHE_NAMES).get_seq_length())
        if cached >= length:
            return cached
    return None
