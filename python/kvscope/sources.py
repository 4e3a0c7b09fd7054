"""Remembers which files a model and its adapters were read from, which Transformers and PEFT do not."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .writer import printable

# A folder in the hub's cache is found by one of its files.
_LANDMARKS = ("config.json", "adapter_config.json", "model.safetensors", "model.safetensors.index.json")


def _cached(hub_id: str, file: str, options: Mapping[str, Any]) -> str | None:
    """Looks only on the disk."""
    from huggingface_hub import try_to_load_from_cache

    # Before release 5, Transformers could have a cache of its own.
    default = getattr(sys.modules.get("transformers.utils.hub"), "TRANSFORMERS_CACHE", None)
    try:
        path = try_to_load_from_cache(hub_id, file, options.get("cache_dir") or default, options.get("revision"))
    except ValueError:  # This is no hub id.
        return None
    return os.path.abspath(path) if isinstance(path, str) else None


def _find(name: str, options: Mapping[str, Any]) -> str | None:
    subfolder, gguf = (os.fspath(options.get(key) or "") for key in ("subfolder", "gguf_file"))
    if gguf and os.path.isfile(gguf):
        return os.path.abspath(gguf)
    if os.path.exists(name):
        return os.path.abspath(os.path.join(name, subfolder, gguf))
    if gguf:
        return _cached(name, os.path.join(subfolder, gguf), options)
    if not subfolder and not options.get("cache_dir") and options.get("revision") in (None, "main"):
        return name
    files = (_cached(name, os.path.join(subfolder, file), options) for file in _LANDMARKS)
    return next((os.path.dirname(file) for file in files if file), None)


def locate(name: str | os.PathLike[str] | None, options: Mapping[str, Any] | None = None) -> str | None:
    """Gives what `from_pretrained(name, **options)` reads: an absolute path, or a hub id if that says it all."""
    found = _find(os.fspath(name), options or {}) if name else None
    return found and printable(found)


@dataclass
class Sources:
    """Of one model. Each source is as `locate` gives it, and is None if it is not known."""

    base: str | None
    adapters: dict[str, str | None] = field(default_factory=dict)  # by name
    other_adapter: str | None = None  # for an adapter that was loaded before the recorder started
    unloaded: list[str | None] = field(default_factory=list)  # the adapters that now exist only within the weights

    def _of(self, names: list[str]) -> list[str | None]:
        return [self.adapters.get(name, self.other_adapter) for name in names]

    def unload(self, merged: list[str]) -> None:
        """PEFT has removed its layers, so a later adapter may take the name of one of these."""
        self.unloaded += self._of(merged)
        self.adapters, self.other_adapter = {}, None

    def fields(self, active: list[str], merged: list[str]) -> dict[str, Any]:
        used = self.unloaded + self._of(list(dict.fromkeys(merged + active)))
        adapter = used[0] if len(used) == 1 else None
        return {
            "source": self.base,
            "adapter": adapter,
            "unsaved_adapter": bool(used) and adapter is None,
            "adapter_merged": bool(self.unloaded or merged),
        }
