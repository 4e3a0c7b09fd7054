"""Describes a model, and notices when its config, adapters or weights change."""

from __future__ import annotations

import hashlib
import inspect
import math
import os
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, NamedTuple

import torch

from . import weights
from .adapters import active_adapters, merged_adapters, name_without_peft, tuned_layers
from .origins import Origins
from .sources import Sources, locate
from .writer import printable, to_json

# Changed weights are digested this often in training mode, and as often outside it. After that they are digested only
# outside training mode, and only while that takes less than the given share of the run's time.
_FREE_DIGESTS = 8
_DIGEST_SHARE = 0.02
# The same for the close look at a model before each new text, which costs a tenth of a short call.
_FREE_EXAMINATIONS = 8
_EXAMINATION_SHARE = 0.005
_WEIGHTS_PER_GLANCE = 32


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).rpartition(".")[2]


def text_config(model: Any) -> Any:
    return vars(model.config).get("text_config") or model.config


def _plain(value: Any) -> Any:
    """Makes a config's value fit for JSON. An infinity is written as Transformers writes it in a config.json."""
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, dict):
        return {printable(str(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"__float__": "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"}
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    if isinstance(value, (str, os.PathLike)):
        return printable(str(value))
    if hasattr(value, "to_dict"):
        return _plain(value.to_dict())
    return value if isinstance(value, (int, float)) else None


def _walk(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Like named_modules, but several times as fast. Each name ends with a dot."""
    stack, seen = [(prefix, module)], set()
    while stack:
        prefix, module = stack.pop()
        if module is not None and id(module) not in seen:
            seen.add(id(module))
            yield prefix, module
            stack += [(f"{prefix}{name}.", child) for name, child in reversed(module._modules.items())]


def _rope_tables(modules: list[tuple[str, Any]]) -> list[dict[str, Any]]:
    tables: dict[tuple[float, ...], str] = {}
    for prefix, module in modules:
        if "Rotary" not in type(module).__name__ and not module._buffers:
            continue
        held = {**vars(module), **module._buffers}
        for name, table in held.items():
            if name.endswith("inv_freq") and "original" not in name and isinstance(table, torch.Tensor):
                if held.get("rope_type") in ("dynamic", "longrope"):
                    # These replace their table during a call, by the length of the text.
                    table = held.get("original_inv_freq", table)
                values = () if table.is_meta else tuple(table.flatten().tolist())
                if values and all(map(math.isfinite, values)):
                    tables.setdefault(values, prefix + name)
    return [{"name": name, "frequencies": values} for values, name in tables.items()]


def _named_parameters(method: Any) -> list[str]:
    parameters = list(inspect.signature(method).parameters.values())[1:]
    return [one.name for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]


class _Weight(NamedTuple):
    name: str
    tensor: torch.Tensor
    is_transposed: bool


def _weights_of(modules: list[tuple[str, Any]], active: list[str], has_peft: bool) -> list[_Weight]:
    replaced = {
        prefix[:-1]
        for prefix, module in modules
        if has_peft and any(name in (module._modules.get("modules_to_save") or ()) for name in active)
    }
    found: dict[int, _Weight] = {}
    for prefix, module in modules:
        for own_name, tensor in module._parameters.items():
            name: str | None = prefix + own_name
            if has_peft or "._" in "." + prefix:
                name = name_without_peft(prefix + own_name, active, replaced)
            if tensor is not None and name is not None and id(tensor) not in found:
                found[id(tensor)] = _Weight(name, tensor, type(module).__name__ == "Conv1D" and tensor.dim() == 2)
    return list(found.values())


class ModelWatcher:
    """What the recorder remembers of one model. It keeps neither the model nor a weight alive."""

    def __init__(self, model: Any, write: Callable[[dict[str, Any]], int]) -> None:
        self.number: int | None = None  # of the model's current record
        self.is_stale = False  # the weights have changed since that record
        self.dtype = "float32"
        self.sources = Sources(locate(str(getattr(model.config, "_name_or_path", "") or "")))
        self.origins = Origins()
        self.previous: Any = None  # the latest call that started without a cache
        # A subclass may take *args or **kwargs, and pass them on to a base that names them.
        forwards = [vars(kind)["forward"] for kind in type(model).__mro__ if "forward" in vars(kind)]
        named = [_named_parameters(forward) for forward in forwards if callable(forward)]
        self.positional = next(filter(None, named), ["input_ids"])
        self.parameters = {name for names in named for name in names}
        self._write = write
        self._numbers: dict[bytes, int] = {}  # by a hash of the record
        self._digests: dict[int, tuple[Any, dict[str, Any]]] = {}  # by the weight's id, with the signs that it had
        self._state: Any = None
        self._glance: Any = None
        self._watched: list[tuple[weakref.ref[Any], int]] = []  # the weights, with their versions
        self._next_watched = 0
        self._examinations = 0
        self._examination_seconds = 0.0
        self._tuned: weakref.ref[Any] | None = None  # a layer that has adapters
        self._times_digested: Counter[bool] = Counter()  # in training mode, and outside it
        self._digest_seconds = 0.0
        self._start = time.perf_counter()

    def configs(self, model: Any) -> list[Any]:
        return [model.config, text_config(model), getattr(model, "generation_config", None)]

    def refresh(self, model: Any, starts_text: bool) -> None:
        """Writes a record if the model has changed. The steps of a decoding loop can afford only a glance."""
        start = time.perf_counter()
        allowed = _EXAMINATION_SHARE * (start - self._start)
        is_due = self._examinations < _FREE_EXAMINATIONS or self._examination_seconds < allowed
        if (starts_text and is_due) or self._glance_at(model) != self._glance or self._was_written(starts_text):
            digest_seconds = self._digest_seconds
            self._examine(model)
            self._glance = self._glance_at(model)
            self._examinations += 1
            self._examination_seconds += time.perf_counter() - start - (self._digest_seconds - digest_seconds)

    def _was_written(self, checks_all: bool) -> bool:
        """Sees a weight that was written in place or has gone. Within a text, each step checks a few in turn."""
        watched = self._watched
        if not checks_all:
            first = self._next_watched if self._next_watched < len(watched) else 0
            self._next_watched = first + _WEIGHTS_PER_GLANCE
            watched = watched[first : self._next_watched]
        return any((weight := reference()) is None or weight._version != version for reference, version in watched)

    def _glance_at(self, model: Any) -> list[Any]:
        """Sees a cast, a config's new value and another adapter."""
        tuned = self._tuned and self._tuned()
        first = weights.stamp(self._watched[0][0]()) if self._watched else None
        signs = [first, model.training, tuned and active_adapters(tuned), repr(self.sources)]
        return [*signs, *map(id, vars(text_config(model)).values())]

    def _examine(self, model: Any) -> None:
        modules = list(_walk(model))
        tuned = tuned_layers(module for _, module in modules)
        active = active_adapters(tuned[0]) if tuned else []
        used = _weights_of(modules, active, has_peft=bool(tuned))
        self._tuned = weakref.ref(tuned[0]) if tuned else None
        counting = [weight.tensor for weight in used if weights.has_version(weight.tensor)]
        self._watched = [(weakref.ref(tensor), tensor._version) for tensor in counting]
        sampled = weights.samples([weight.tensor for weight in used])
        signs = [
            (weight.name, weights.stamp(weight.tensor), sampled[index], weight.tensor.shape)
            for index, weight in enumerate(used)
        ]
        fields = _describe_model(model, modules, self.sources.fields(active, merged_adapters(tuned)))
        if (fields, signs) == self._state:
            self.is_stale = False
            return

        changed = [
            index
            for index, weight in enumerate(used)
            if self._digests.get(id(weight.tensor), (None,))[0] != signs[index]
        ]
        self.is_stale = bool(changed) and not self._may_digest(model)
        if self.is_stale:
            return
        start = time.perf_counter()
        for index in changed:
            self._digests[id(used[index].tensor)] = (signs[index], _describe_weight(used[index]))
        self._times_digested[model.training] += bool(changed)
        self._digest_seconds += time.perf_counter() - start

        self._state = (fields, signs)
        record = {**fields, "weights": [self._digests[id(weight.tensor)][1] for weight in used]}
        key = hashlib.sha256(to_json(record).encode()).digest()
        if key not in self._numbers:
            self._numbers[key] = self._write(record)
        self.number, self.dtype = self._numbers[key], fields["dtype"]

    def _may_digest(self, model: Any) -> bool:
        if self._times_digested[model.training] < _FREE_DIGESTS:
            return True
        return not model.training and self._digest_seconds < _DIGEST_SHARE * (time.perf_counter() - self._start)


def _describe_model(model: Any, modules: list[tuple[str, Any]], sources: dict[str, Any]) -> dict[str, Any]:
    config = _plain(model.config.to_dict())
    method = (config.get("quantization_config") or {}).get("quant_method")
    is_quantised = getattr(model, "is_quantized", False) and method != "gguf"  # A GGUF file is read as it is.
    return {
        "class": type(model).__name__,
        **sources,
        "dtype": dtype_name(model.dtype) if model.dtype in (torch.float16, torch.bfloat16) else "float32",
        "quantisation": method if is_quantised else None,
        "device": str(model.device),
        "attention": _plain(getattr(text_config(model), "_attn_implementation", None)),
        "embedding_rows": embedding_rows(model),
        "config": config,
        "rope": _rope_tables(modules),
    }


def _describe_weight(weight: _Weight) -> dict[str, Any]:
    tensor = weight.tensor.detach().t() if weight.is_transposed else weight.tensor
    return {
        "name": weight.name,
        "dtype": dtype_name(tensor.dtype),
        "shape": list(tensor.shape),
        "digest": weights.digest(tensor) if weights.is_readable(weight.tensor) else None,
    }


def embedding_rows(model: Any) -> int:
    try:
        table = model.get_input_embeddings()
        shape = table.weight.shape
        return int(shape[0] if len(shape) == 2 else table.num_embeddings)
    except (AttributeError, NotImplementedError):
        return int(getattr(text_config(model), "vocab_size", 0))
