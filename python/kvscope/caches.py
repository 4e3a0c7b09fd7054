"""Reads the state of a KV cache, in any of the forms that Transformers has given it, without changing it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch


@dataclass
class Layer:
    length: int | None  # None for a layer without keys, and for one that keeps no count
    capacity: int | None = None
    window: int | None = None
    keys: torch.Tensor | None = None  # [rows, heads, slots, head size]
    # An older static layer keeps no count, and writes wherever cache_position says.
    is_addressed: bool = False
    is_quantised: bool = False  # Its `keys` are then only the newest.

    def keeps_all(self) -> bool:
        return not self.window and not self.is_quantised


@dataclass
class CacheView:
    cache: Any
    layers: list[Layer]
    length: int = 0
    is_addressed: bool = False
    is_length_known: bool = True  # False if every layer keeps no count, and has begun to drop tokens
    opaque: str | None = None
    is_unknown: bool = False

    def fields(self) -> dict[str, Any]:
        layers = [
            [self.length if layer.length is None else layer.length, layer.capacity, layer.window]
            for layer in self.layers
        ]
        return {"class": type(self.cache).__name__, "length": self.length, "layers": layers}

    def counted_length(self) -> int:
        """The length from which the model counts its default positions, which need not be the real one."""
        try:
            return int(self.cache.get_seq_length() or 0)
        except Exception:  # A tuple has no such method, and a recurrent cache may refuse.
            return self.length

    def is_sliding(self) -> bool:
        keyed = [layer for layer in self.layers if layer.length is not None or layer.is_addressed]
        return bool(keyed) and all(layer.window for layer in keyed)


def _keys(value: Any) -> torch.Tensor | None:
    return value if isinstance(value, torch.Tensor) and value.dim() == 4 else None


def _slots(keys: torch.Tensor | None) -> int:
    return 0 if keys is None else int(keys.shape[2])


def _object_layer(layer: Any) -> Layer:
    """Since 4.54, a cache is a list of layer objects."""
    keys = getattr(layer, "keys", None)
    # Every call reads every layer twice, so the usual kind takes the shortest way.
    if type(layer).__name__ == "DynamicLayer" and keys is not None and len(shape := keys.shape) == 4:
        return Layer(shape[2], None, None, keys)
    keys = _keys(keys)
    held = vars(layer)
    if not hasattr(layer, "keys") or not hasattr(layer, "get_seq_length"):
        return Layer(None)
    is_sliding = getattr(layer, "is_sliding", False)
    capacity = held.get("max_cache_len")
    if capacity is not None:
        capacity = _slots(keys) or int(capacity)
        counts = "cumulative_length" in held
        length = int(layer.get_seq_length()) if counts else None
        return Layer(length, capacity, capacity if is_sliding else None, keys, is_addressed=not counts)
    if "Quantized" in type(layer).__name__:
        return Layer(int(held["cumulative_length"]), keys=keys, is_quantised=True)
    if not is_sliding:
        return Layer(_slots(keys), keys=keys)
    # The count does not know of keys that the script has sliced off.
    counted, window = int(layer.get_seq_length()), int(held["sliding_window"])
    return Layer(counted - max(0, min(counted, window - 1) - _slots(keys)), None, window, keys)


def _listed_layers(cache: Any) -> list[Layer]:
    """Before 4.54, and in the caches of recurrent hybrids before 5, the keys are one list of tensors."""
    held = vars(cache)
    listed = [_keys(keys) for keys in held["key_cache"]]
    if "_quantized_key_cache" in held:
        return [Layer(int(held["_seen_tokens"]), keys=keys, is_quantised=True) for keys in listed]
    names = {kind.__name__ for kind in type(cache).__mro__}
    if not names & {"StaticCache", "HybridCache", "HybridChunkedCache"}:
        return [Layer(_slots(keys) if keys is not None else None, keys=keys) for keys in listed]
    sliding = getattr(cache, "is_sliding_list", getattr(cache, "is_sliding", "SlidingWindowCache" in names))
    sliding = sliding.tolist() if isinstance(sliding, torch.Tensor) else sliding
    layers = []
    for index, keys in enumerate(listed):
        is_sliding = sliding[index] if isinstance(sliding, list) else sliding
        layers.append(Layer(None, _slots(keys), _slots(keys) if is_sliding else None, keys, is_addressed=True))
    return layers


def _layers_of(cache: Any) -> list[Layer] | None:
    if isinstance(cache, (tuple, list)):
        listed = [_keys(layer[0]) if isinstance(layer, (tuple, list)) and layer else None for layer in cache]
        if any(keys is None and cache[index] is not None for index, keys in enumerate(listed)):
            return None
        return [Layer(_slots(keys), keys=keys) for keys in listed]
    held = getattr(cache, "__dict__", {})
    if isinstance(held.get("key_cache"), list):
        return _listed_layers(cache)
    if isinstance(held.get("layers"), list):
        return [_object_layer(layer) for layer in held["layers"]]
    return None


@lru_cache(maxsize=64)
def _is_standard_class(kind: Any) -> bool:
    """A cache or a layer that updates itself in a way of its own may hold anything in any slot."""
    if any(word in kind.__name__ for word in ("Sink", "Compressed", "Paged")):
        return False
    return not hasattr(kind, "update") or kind.update.__module__.startswith("transformers.")


def _is_standard(cache: Any) -> bool:
    return all(map(_is_standard_class, {type(cache), *map(type, getattr(cache, "layers", ()))}))


def _written_slots(keys: torch.Tensor | None) -> int:
    """A static layer starts as zeros. One of its keys may be zero too, so this finds the last that is not."""
    if keys is None:
        return 0
    written = keys[:, 0, :, :8].ne(0).any(2).any(0).nonzero()
    return int(written[-1]) + 1 if len(written) else 0


def read_cache(cache: Any, config: Any) -> CacheView:
    inner = getattr(cache, "self_attention_cache", cache)
    layers = _layers_of(inner)
    view = CacheView(cache, layers or [])
    if layers is None or not _is_standard(inner):
        view.opaque = f"its cache is a {type(cache).__name__}, which the recorder does not know"
        view.is_unknown = True
    elif any(layer.is_quantised for layer in layers):
        view.opaque = "its cache is quantised"

    shared = vars(config).get("num_kv_shared_layers")
    if shared and len(view.layers) == config.num_hidden_layers:
        view.layers[-shared:] = [Layer(None)] * shared  # These read an earlier layer's keys.
    counted = [layer.length for layer in view.layers if layer.length is not None]
    addressed = [layer for layer in view.layers if layer.is_addressed]
    view.is_addressed = bool(addressed)
    if addressed:
        widest = max(reversed(addressed), key=lambda layer: (not layer.window, layer.capacity))
        view.length = _written_slots(widest.keys)
        view.is_length_known = not widest.window or view.length < widest.window
    elif counted:
        view.length = counted[0]
    elif "key_cache" not in getattr(inner, "__dict__", ()):
        # A list without keys is empty, though some recurrent hybrids then give their number of rows as its length.
        view.length = view.counted_length()
    return view
