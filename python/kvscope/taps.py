"""Says where the recorder attaches to PyTorch, Transformers and PEFT.

Classes are patched rather than objects, so a copy or a pickle of a model holds nothing of ours. Module hooks would not
do, because PEFT and many scripts call `forward` directly.
"""

from __future__ import annotations

import copy
import inspect
import sys
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from types import MethodType
from typing import Any

from .adapters import merged_adapters, tuned_layers
from .kinds import compiled_model, is_a, is_language_model, model_within
from .recorder import Recorder
from .sources import Sources, locate
from .wrapping import Enter, ImportWatcher, Patches, Watch, wrap

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def _argument(args: Args, kwargs: Kwargs, index: int, name: str) -> Any:
    return args[index] if index < len(args) else kwargs.get(name)


class Taps:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._patches = Patches()
        self._chosen: weakref.WeakSet[Any] | None = None  # None if every model is recorded
        self._copied: dict[tuple[type, str], Sources] = {}  # by the class and the name of a model being copied
        self._imports = ImportWatcher(
            {
                "transformers.modeling_utils": self._tap_models,
                "transformers.generation.utils": self._tap_generate,
                "transformers.generation.logits_process": self._tap_processors,
                "transformers.generation.stopping_criteria": self._tap_stopping,
                "transformers.tokenization_utils_base": self._tap_tokenizers,
                "peft.peft_model": self._tap_peft,
                "peft.tuners.tuners_utils": lambda module: self._tap_unloading(module.BaseTuner),
                "peft.tuners.lora.model": lambda module: self._tap_unloading(module.LoraModel),
            },
            recorder.safely,
        )

    def watch_every_model(self) -> None:
        self._imports.start()

    def watch_one_model(self, model: Any, wrapper: Any, adapter: str | None, nearby: Iterable[Any]) -> None:
        self._chosen = weakref.WeakSet()
        self._imports.start()
        self._choose(model)
        if adapter is not None:
            sources = self._recorder.sources_of(model)
            sources.other_adapter = locate(adapter)
            if not tuned_layers(model.modules()):
                sources.unload(merged=["default"])
        for module in wrapper.modules() if is_a(wrapper, "torch.nn", "Module") else ():
            if compiled_model(vars(module)["_modules"].get("_orig_mod")) is model:
                self._patches.set(module, "forward", self._wrap_call_of(model, module.forward))
        for value in nearby:
            if is_a(value, "transformers.tokenization_utils_base", "PreTrainedTokenizerBase"):
                self._recorder.note_tokens(value)

    def remove(self) -> None:
        self._imports.stop()
        self._patches.undo()

    def _wrap(self, original: Any, enter: Enter) -> Any:
        compiler = getattr(sys.modules.get("torch"), "compiler", None)
        utilities = getattr(sys.modules.get("torch"), "_utils", None)
        is_traced = getattr(compiler, "is_compiling", None) or getattr(utilities, "is_compiling", bool)
        return wrap(original, enter, self._recorder.safely, is_traced)

    def _tap(self, owner: Any, name: str, enter: Enter) -> None:
        original = inspect.getattr_static(owner, name, None)
        if inspect.isfunction(original) and not self._patches.has(owner, name):
            self._patches.set(owner, name, self._wrap(original, enter))
        elif isinstance(original, classmethod) and not self._patches.has(owner, name):
            self._patches.set(owner, name, classmethod(self._wrap(original.__func__, enter)))

    def _after(self, owner: Any, name: str, then: Callable[[Args, Kwargs], None]) -> None:
        self._tap(owner, name, lambda args, kwargs: Watch(returned=lambda _: then(args, kwargs)))

    # Models

    def _tap_models(self, module: Any) -> None:
        base = module.PreTrainedModel
        if self._chosen is None:
            self._after(base, "__init__", self._model_made)
            self._after(base, "__getstate__", self._state_taken)
            self._after(base, "__setstate__", self._model_copied)
            self._tap(base, "from_pretrained", self._enter_from_pretrained)
        self._after(base, "load_adapter", partial(self._adapter_loaded, "peft_model_id"))
        self._tap(sys.modules["torch"], "compile", self._enter_compile)

    def _model_made(self, args: Args, _: Kwargs) -> None:
        if is_language_model(args[0]):
            self._recorder.sources_of(args[0])
            self._tap(type(args[0]), "forward", self._enter_forward)

    def _choose(self, model: Any) -> None:
        """Starts to record a model that existed before the recorder, and so may hold its unwrapped forward."""
        if self._chosen is None or model in self._chosen:
            return
        self._chosen.add(model)
        self._recorder.sources_of(model)
        unwrapped = type(model).forward
        self._tap(type(model), "forward", self._enter_forward)
        for name in ("_old_forward", "forward", "_compiled_call", "_compiled_call_impl"):
            held = vars(model).get(name)
            if getattr(held, "__func__", None) is unwrapped:
                self._patches.set(model, name, MethodType(type(model).forward, model))
            elif held is not None and not (
                name == "forward" and isinstance(held, partial) and "_hf_hook" in vars(model)
            ):
                self._patches.set(model, name, self._wrap_call_of(model, held))

    def _is_recorded(self, model: Any) -> bool:
        return is_language_model(model) if self._chosen is None else model in self._chosen

    def _enter_forward(self, args: Args, kwargs: Kwargs) -> Watch | None:
        if not args or not self._is_recorded(args[0]):
            return None
        return self._recorder.enter_forward(args[0], args[1:], kwargs)

    def _wrap_call_of(self, model: Any, call: Any) -> Any:
        return self._wrap(call, lambda args, kwargs: self._enter_forward((model, *args), kwargs))

    def _enter_compile(self, args: Args, kwargs: Kwargs) -> Watch | None:
        """Nothing can be recorded within a compiled graph, so a compiled model is watched from outside."""
        model = compiled_model(_argument(args, kwargs, 0, "model"))
        if model is None:
            return None

        def watch(compiled: Any) -> Any:
            if inspect.isfunction(compiled):
                return self._wrap_call_of(model, compiled)
            if compiled is not model and "forward" in getattr(compiled, "__dict__", ()):
                vars(compiled)["forward"] = self._wrap_call_of(model, compiled.forward)
            return None

        return Watch(returned=watch, replaces_result=True)

    # Sources and adapters

    def _enter_from_pretrained(self, args: Args, kwargs: Kwargs) -> Watch:
        def loaded(result: Any) -> None:
            model = result[0] if isinstance(result, tuple) else result  # `output_loading_info` makes it a pair.
            if is_language_model(model):
                # If the script named an adapter, the config names the base that was loaded for it.
                name = _argument(args, kwargs, 1, "pretrained_model_name_or_path") and model.config._name_or_path
                self._recorder.sources_of(model).base = locate(name, kwargs)

        return Watch(returned=loaded)

    def _state_taken(self, args: Args, _: Kwargs) -> None:
        if is_language_model(args[0]):
            self._copied[type(args[0]), args[0].config._name_or_path] = copy.deepcopy(
                self._recorder.sources_of(args[0])
            )

    def _model_copied(self, args: Args, kwargs: Kwargs) -> None:
        """`copy.deepcopy` takes a model's state and gives it to a new one, which then has the same sources."""
        self._model_made(args, kwargs)
        model = args[0]
        if is_language_model(model) and (original := self._copied.pop((type(model), model.config._name_or_path), None)):
            vars(self._recorder.sources_of(model)).update(vars(original))

    def _sources_within(self, wrapper: Any) -> Sources:
        """A model that is not recorded gets sources that nothing reads."""
        model = model_within(wrapper)
        return Sources(None) if model is None else self._recorder.sources_of(model)

    def _tap_peft(self, module: Any) -> None:
        self._after(module.PeftModel, "load_adapter", partial(self._adapter_loaded, "model_id"))
        self._after(module.PeftModel, "save_pretrained", self._adapters_saved)

    def _adapter_loaded(self, keyword: str, args: Args, kwargs: Kwargs) -> None:
        name = _argument(args, kwargs, 2, "adapter_name") or "default"
        options = kwargs | (kwargs.get("adapter_kwargs") or {})
        self._sources_within(args[0]).adapters[name] = locate(_argument(args, kwargs, 1, keyword), options)

    def _adapters_saved(self, args: Args, kwargs: Kwargs) -> None:
        sources, folder = self._sources_within(args[0]), _argument(args, kwargs, 1, "save_directory")
        for name in _argument(args, kwargs, 3, "selected_adapters") or args[0].peft_config:
            sources.adapters[name] = locate(folder, {"subfolder": "" if name == "default" else name})

    def _tap_unloading(self, tuner: type) -> None:
        """Newer releases of PEFT have these methods in the base of all tuners, and older ones in each tuner."""
        for name, merges in (("merge_and_unload", True), ("unload", False)):
            if name in vars(tuner):
                self._tap(tuner, name, partial(self._enter_unload, merges))

    def _enter_unload(self, merges: bool, args: Args, kwargs: Kwargs) -> Watch:
        sources, layers = self._sources_within(args[0]), tuned_layers(args[0].modules())
        merged = merged_adapters(layers)
        if merges and layers:
            asked = _argument(args, kwargs, 3, "adapter_names")
            merged += [name for name in (layers[0].active_adapters if asked is None else asked) if name not in merged]
        return Watch(returned=lambda _: sources.unload(merged))

    # Generation

    def _tap_generate(self, module: Any) -> None:
        self._tap(module.GenerationMixin, "generate", self._enter_generate)

    def _enter_generate(self, args: Args, kwargs: Kwargs) -> Watch | None:
        if not args or not self._is_recorded(args[0]):
            return self._recorder.enter_other_generate()
        assistant = model_within(kwargs.get("assistant_model"))
        if assistant is not None:
            self._choose(assistant)
        prompt = kwargs.get("input_ids", _argument(args, kwargs, 1, "inputs"))
        return self._recorder.enter_generate(prompt, kwargs, _argument(args, kwargs, 2, "generation_config"))

    def _tap_stopping(self, module: Any) -> None:
        # Every way of decoding asks its stopping criteria just after it has appended the chosen tokens.
        self._tap(
            module.StoppingCriteriaList,
            "__call__",
            lambda args, kwargs: self._recorder.note_choice(_argument(args, kwargs, 1, "input_ids")),
        )

    def _tap_processors(self, module: Any) -> None:
        def tap_family(kind: Any) -> None:
            self._tap_processor_class(kind)
            for subclass in kind.__subclasses__():
                tap_family(subclass)

        def tap_new_subclasses(base: Any) -> None:
            def init_subclass(kind: Any, **kwargs: Any) -> None:
                super(base, kind).__init_subclass__(**kwargs)
                self._recorder.safely(self._tap_processor_class, kind)

            self._patches.set(base, "__init_subclass__", classmethod(init_subclass))

        self._tap(module.LogitsProcessorList, "__call__", self._enter_processor_list)
        for name in ("LogitsProcessor", "LogitsWarper"):
            if name in vars(module):
                tap_family(vars(module)[name])
                tap_new_subclasses(vars(module)[name])

    def _tap_processor_class(self, kind: type) -> None:
        if "__call__" in vars(kind):
            self._tap(kind, "__call__", lambda args, _: self._recorder.enter_processor(type(args[0]).__name__))

    def _enter_processor_list(self, args: Args, kwargs: Kwargs) -> Watch | None:
        self._recorder.note_context(_argument(args, kwargs, 1, "input_ids"))
        watched = [self._watched_processor(processor) for processor in args[0]]
        if all(processor is args[0][index] for index, processor in enumerate(watched)):
            return None
        substitute = copy.copy(args[0])
        substitute[:] = watched
        return Watch(args=(substitute, *args[1:]))

    def _watched_processor(self, processor: Any) -> Any:
        """A list may hold any callable. A function has no class to patch, so a wrapper stands in for it."""
        if inspect.isroutine(processor) or isinstance(processor, partial):
            name = getattr(getattr(processor, "func", processor), "__name__", "function")
            return self._wrap(processor, lambda *_: self._recorder.enter_processor(name))
        owner = next((kind for kind in type(processor).__mro__ if "__call__" in vars(kind)), None)
        if is_a(processor, "torch.nn", "Module"):
            # Patching the owner, torch.nn.Module, would catch every layer of every model.
            name = type(processor).__name__
            self._tap(type(processor), "__call__", lambda *_: self._recorder.enter_processor(name))
        elif owner is not None:
            self._tap_processor_class(owner)
        return processor

    def _tap_tokenizers(self, module: Any) -> None:
        for name in ("__call__", "encode", "pad"):
            self._after(module.PreTrainedTokenizerBase, name, lambda args, _: self._recorder.note_tokens(args[0]))
