"""Tells language models from other objects, without importing PyTorch or Transformers."""

from __future__ import annotations

import re
import sys
from typing import Any

_CALL_NAMES = ("forward", "__call__", "_call_impl", "_wrapped_call_impl")


def is_a(value: Any, module: str, name: str) -> bool:
    """An isinstance that imports nothing, and that asks nothing of a lazy or proxy object."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and issubclass(type(value), kind)


def is_language_model(model: Any) -> bool:
    if not is_a(model, "transformers.modeling_utils", "PreTrainedModel"):
        return False
    names = " ".join(kind.__name__ for kind in type(model).__mro__)
    if getattr(model.config, "is_encoder_decoder", False) or re.search("MaskedLM|Classification", names):
        return False
    # Remote code names its classes freely, but must say how they generate.
    return bool(re.search("CausalLM|LMHead|ConditionalGeneration", names)) or any(
        "prepare_inputs_for_generation" in vars(kind) and kind.__name__ != "GenerationMixin"
        for kind in type(model).__mro__
    )


def model_within(wrapper: Any) -> Any:
    """Gives the outermost language model in a module or a pipeline, or None."""
    if not is_a(wrapper, "torch.nn", "Module"):
        wrapper = getattr(wrapper, "model", None)
    if not is_a(wrapper, "torch.nn", "Module"):
        return None
    return next(filter(is_language_model, wrapper.modules()), None)


def compiled_model(compiled: Any) -> Any:
    """Gives the language model whose own arguments a callable takes, or None."""
    owner = getattr(compiled, "__self__", compiled)
    if owner is not compiled and getattr(compiled, "__name__", "") not in _CALL_NAMES:
        return None
    if is_a(owner, "peft.peft_model", "PeftModel") and not owner.active_peft_config.is_prompt_learning:
        owner = owner.get_base_model()
    return owner if is_language_model(owner) else None
