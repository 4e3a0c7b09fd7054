"""Reads the state of PEFT's layers, and names their weights as the model without PEFT would."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def tuned_layers(modules: Iterable[Any]) -> list[Any]:
    return [module for module in modules if "merged_adapters" in vars(module)]


def active_adapters(layer: Any) -> list[str]:
    """The adapters that the layer computes beside its own weight."""
    return [] if layer.disable_adapters or layer.merged else list(layer.active_adapters)


def merged_adapters(layers: list[Any]) -> list[str]:
    """The adapters that have been added into the layers' own weights."""
    return list(dict.fromkeys(name for layer in layers for name in layer.merged_adapters))


def name_without_peft(name: str, active: list[str], replaced: set[str]) -> str | None:
    """Gives None for a weight that takes no part in the call. `replaced` has the modules that an adapter replaces."""
    parts = [part for part in name.split(".") if part not in ("base_layer", "_orig_mod", "_checkpoint_wrapped_module")]
    for index, part in enumerate(parts[:-1]):
        if part == "original_module":
            is_used = name.partition(".original_module")[0] not in replaced
            return ".".join(parts[:index] + parts[index + 1 :]) if is_used else None
        if part == "modules_to_save":
            return ".".join(parts[:index] + parts[index + 2 :]) if parts[index + 1] in active else None
        if part.startswith("lora_"):
            if parts[index + 1] not in active:
                return None
            return ".".join(parts[: index + 1] + parts[index + 2 :] if len(active) == 1 else parts)
    return ".".join(parts)
