"""Tiny models of the fixtures' shapes, in whichever release of Transformers is installed."""

from __future__ import annotations

import inspect
import json
import unittest
from typing import Any

import torch
import transformers
from support import MODELS

RELEASE = tuple(int(part) for part in transformers.__version__.split(".")[:2])

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

PROMPT = torch.tensor([[5, 6, 7, 8, 9]])
PADDED = {
    "input_ids": torch.tensor([[5, 6, 7, 8, 9], [2, 2, 10, 11, 12]]),
    "attention_mask": torch.tensor([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]]),
}


def make_model(name: str = "llama", **changes: Any) -> Any:
    """The weights are random, because 4.42 cannot read the fixtures' files."""
    settings = json.loads((MODELS / name / "config.json").read_text()) | changes
    kind = settings.pop("model_type")
    if kind == "mistral":
        del settings["head_dim"]  # In 4.42 the cache heeds it and the model does not.
    if kind == "gemma2":
        settings["attn_logit_softcapping"] = None  # SDPA has none.
    if kind not in transformers.CONFIG_MAPPING:
        raise unittest.SkipTest(f"Transformers {transformers.__version__} has no {kind}")
    config = transformers.AutoConfig.for_model(kind, **settings)
    torch.manual_seed(0)
    if "vision_config" in settings:
        model = getattr(transformers, type(config).__name__.replace("Config", "ForConditionalGeneration"))(config)
    else:
        model = transformers.AutoModelForCausalLM.from_config(config)
    model.float().eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.dim() == 2:
            weight.normal_(0, weight.shape[1] ** -0.5)
    model.generation_config.update(eos_token_id=None, pad_token_id=2)
    return model


def generate(model: Any, tokens: int = 3, **options: Any) -> Any:
    inputs = {} if "input_ids" in options else {"input_ids": PROMPT}
    return model.generate(**inputs, max_new_tokens=tokens, **options)


def static_cache(model: Any, slots: int, rows: int = 1) -> Any:
    """A fixed-size cache of the class that this release has for the model."""
    kind = transformers.StaticCache
    if RELEASE < (4, 56) and getattr(model.config, "sliding_window", None):
        caches = transformers.cache_utils
        kind = caches.HybridCache if "gemma" in model.config.model_type else caches.SlidingWindowCache
    if RELEASE >= (4, 56):
        return kind(config=model.config, max_cache_len=slots)
    batch = "batch_size" if "batch_size" in inspect.signature(kind).parameters else "max_batch_size"
    return kind(config=model.config, max_cache_len=slots, device="cpu", dtype=torch.float32, **{batch: rows})


def step(model: Any, cache: Any, slot: int, ids: Any = None, **options: Any) -> Any:
    """One call of a hand-written loop, with the cache_position that older releases need."""
    ids = torch.tensor([[20 + slot]]) if ids is None else ids
    if "cache_position" in inspect.signature(model.forward).parameters:
        options["cache_position"] = torch.arange(slot, slot + ids.shape[1])
    return model(ids, past_key_values=cache, use_cache=True, **options)
