"""A call's record has its cache's real lengths, and the call and rows that the cache continues."""

from __future__ import annotations

import contextlib
import copy
import io
import unittest
from typing import Any
from unittest import mock

import torch
import transformers
from support import Case, Run
from tiny_models import PADDED, PROMPT, RELEASE, generate, make_model, static_cache, step


def text_of(run: Run, number: int, row: int) -> list[int]:
    """Follows the origins back, and gives the ids in a row's slots after a call."""
    call = run.of("call")[number]
    before = text_of(run, call["origin"]["call"], call["origin"]["rows"][row]) if call["slot"] else []
    return [*before[: call["slot"]], *call["ids"][row]]


def change_tensors(cache: Any, change: Any) -> None:
    if hasattr(cache, "layers"):
        for layer in cache.layers:
            layer.keys, layer.values = change(layer.keys), change(layer.values)
    else:
        cache.key_cache, cache.value_cache = (list(map(change, part)) for part in (cache.key_cache, cache.value_cache))


class LayerTest(Case):
    def test_a_static_cache_has_its_capacity_also_before_it_is_allocated(self) -> None:
        model = make_model()
        cache = static_cache(model, 6)
        with self.recording(model) as run:
            step(model, cache, 0, PROMPT)
            step(model, cache, 5)
            self.assertRaises((IndexError, RuntimeError), step, model, cache, 6)
            cache.reset()
            step(model, cache, 0, PROMPT)
        self.assertEqual(
            [cache["layers"] for cache in run.of("call", "cache")], [[[n, 6, None]] * 2 for n in (0, 5, 6, 0)]
        )
        self.assertEqual(run.of("call", "slot"), [0, 5, 6, 0])
        self.assertEqual([origin and origin["call"] for origin in run.of("call", "origin")], [None, 0, 1, None])

    def test_a_sliding_layer_counts_the_tokens_that_it_has_dropped(self) -> None:
        cases: tuple[Any, ...] = (
            ("gemma2", 30, [[13, 13], [30, None]]),
            ("mistral", 30, [[11, 11]] * 2),
            ("mistral", 8, [[8, 8]] * 2),
        )
        for name, slots, sizes in cases:
            with self.subTest(name=name, slots=slots):
                model = make_model(name)
                cache = static_cache(model, slots)
                with self.recording(model) as run:
                    step(model, cache, 0, PROMPT)
                    for slot in range(5, 16):
                        step(model, cache, slot)
                self.assertEqual(run.of("call", "cache")[-1]["layers"], [[15, *size] for size in sizes])
                self.assertEqual(run.of("result", "cache")[-1]["layers"], [[16, *size] for size in sizes])
                self.assertEqual(text_of(run, 11, 0), [*PROMPT[0].tolist(), *range(25, 36)])

    def test_a_layer_without_keys_has_the_length_of_the_cache(self) -> None:
        for name in ("lfm2", "granite4", "qwen3_5", "gemma4"):
            with self.subTest(name):
                model = make_model(name)
                with self.recording(model) as run:
                    generate(model, 3, **PADDED)
                self.assertEqual({layer[0] for layer in run.of("call", "cache")[2]["layers"]}, {6})
                self.assertEqual((run.of("call", "opaque"), text_of(run, 2, 1)[:5]), ([None] * 3, [2, 2, 10, 11, 12]))

    def test_a_quantised_cache_is_counted_but_not_replayed(self) -> None:
        # The real quantisers are other packages. One that changes nothing leaves the cache's own bookkeeping.
        identity = {"_quantize": lambda _, tensor, axis: tensor, "_dequantize": lambda _, tensor: tensor}
        utilities = transformers.cache_utils
        if hasattr(utilities, "QuantizedLayer"):
            layer = type("PlainQuantizedLayer", (utilities.QuantizedLayer,), identity)
            cache = utilities.Cache(layers=[layer(residual_length=2) for _ in range(2)])
        elif hasattr(utilities, "QuantizedCacheProcessor"):
            self.skipTest("this release needs a real quantiser")
        else:
            settings = utilities.QuantizedCacheConfig(residual_length=2)
            cache = type("PlainQuantizedCache", (utilities.QuantizedCache,), identity)(settings)
        model = make_model()
        with self.recording(model) as run:
            step(model, cache, 0, PROMPT)
            for slot in range(5, 9):
                step(model, cache, slot)
        self.assertEqual((run.of("call", "slot"), len(text_of(run, 4, 0))), ([0, 5, 6, 7, 8], 9))
        self.assertEqual(run.of("call", "opaque")[1:], ["its cache is quantised"] * 4)

    def test_an_unknown_cache_is_opaque_and_is_mentioned_once(self) -> None:
        class Halving(transformers.DynamicCache):
            def update(self, keys: Any, *args: Any, **kwargs: Any) -> Any:
                return super().update(keys / 2, *args, **kwargs)

        model, cache, errors = make_model(), Halving(), io.StringIO()
        with contextlib.redirect_stderr(errors), self.recording(model) as run:
            step(model, cache, 0, PROMPT)
            step(model, cache, 5)
        self.assertEqual(["Halving" in reason for reason in run.of("call", "opaque")], [True, True])
        self.assertRegex(errors.getvalue(), r"^kvscope: call 0 .*Halving.*\n$")


class OriginTest(Case):
    def test_the_origins_of_beams_spell_the_texts_that_gave_their_logits(self) -> None:
        for name in ("llama", "gpt2", "mistral"):
            with self.subTest(name):
                model = make_model(name)
                with self.recording(model) as run:
                    generate(model, 10, num_beams=3)
                self.assertTrue(any(origin["rows"] != [0, 1, 2] for origin in run.of("call", "origin")[1:]))
                expected = model(torch.tensor([text_of(run, 9, row) for row in range(3)])).logits[:, -1].amax(1)
                recorded = [entry["logits"][0] for entry in run.of("result", "logits")[9]]
                torch.testing.assert_close(torch.tensor(recorded), expected, atol=1e-4, rtol=0)

    def test_a_cache_is_followed_through_each_change(self) -> None:
        def rebuilt(cache: Any) -> Any:
            if RELEASE < (5, 0):
                return transformers.DynamicCache.from_legacy_cache(cache.to_legacy_cache())
            return transformers.DynamicCache([(layer.keys, layer.values) for layer in cache.layers])

        def tensors(change: Any) -> Any:
            return lambda cache: change_tensors(cache, change)

        changes = {
            "copy": (copy.deepcopy, 5, [0, 1]),
            "rebuild": (rebuilt, 5, [0, 1]),
            "reorder": (lambda cache: cache.reorder_cache(torch.tensor([1, 0])), 5, [1, 0]),
            "select": (lambda cache: cache.batch_select_indices(torch.tensor([1])), 5, [1]),
            "repeat": (lambda cache: cache.batch_repeat_interleave(2), 5, [0, 0, 1, 1]),
            "crop": (lambda cache: cache.crop(-2), 3, [0, 1]),
            "keep the start": (tensors(lambda keys: keys[:, :, :4]), 4, [0, 1]),
            "keep the end": (tensors(lambda keys: keys[:, :, 1:]), 4, [0, 1]),
            "keep both ends": (tensors(lambda keys: keys[:, :, [0, 3, 4]]), 3, [0, 1]),
            "swap two slots": (tensors(lambda keys: keys[:, :, [0, 3, 2, 1, 4]]), 5, None),
        }
        if RELEASE < (4, 47):
            changes["tuples"] = (lambda cache: cache.to_legacy_cache(), 5, [0, 1])
        model = make_model()
        for name, (change, length, rows) in changes.items():
            with self.subTest(name):
                cache = transformers.DynamicCache()
                with self.recording(model) as run:
                    step(model, cache, 0, PADDED["input_ids"])
                    step(model, transformers.DynamicCache(), 0, PADDED["input_ids"] + 1)
                    changed = change(cache)
                    ids = torch.full((len(rows or [0, 1]), 1), 3)
                    model(ids, past_key_values=cache if changed is None else changed, use_cache=True)
                call = run.of("call")[2]
                self.assertEqual(
                    (call["slot"], call["cache"]["length"], call["positions"][0]), (length, length, [length])
                )
                self.assertEqual(call["origin"], rows and {"call": 0, "rows": rows})

    def test_a_copy_of_a_prompts_cache_continues_the_prompt_however_late(self) -> None:
        model, prompt = make_model(num_hidden_layers=1), transformers.DynamicCache()
        with self.recording(model) as run:
            step(model, prompt, 0, PROMPT)
            first = copy.deepcopy(prompt)
            with mock.patch("kvscope.origins._RECENT_CALLS", 2):
                for slot in range(5, 9):
                    step(model, first, slot)
            step(model, copy.deepcopy(prompt), 5)
        self.assertEqual(run.of("call", "origin")[-1], {"call": 0, "rows": [0]})

    def test_a_cache_that_was_filled_out_of_sight_has_no_origin(self) -> None:
        model, cache = make_model(), transformers.DynamicCache()
        with self.recording(model) as run:
            step(model, cache, 0, PROMPT)
            step(model.model, cache, 5)
            step(model, cache, 6)
        self.assertEqual((run.of("call", "slot"), run.of("call", "origin")), ([0, 6], [None, None]))


class AssumedTest(Case):
    def assumed(self, prompt: list[int], seen: int, **options: Any) -> list[Any]:
        """Gives `generate` a cache that holds PROMPT, and a mask of `seen` slots."""
        model, cache = make_model(), transformers.DynamicCache()
        with self.recording(model) as run:
            step(model, cache, 0, PROMPT.expand(options.get("num_beams", 1), -1))
            mask = torch.ones(1, seen, dtype=torch.long)
            model.generate(
                torch.tensor([prompt]), attention_mask=mask, past_key_values=cache, max_new_tokens=2, **options
            )
        return run.of("call", "assumed")

    def test_the_first_call_has_the_start_of_the_prompt_that_generate_skipped(self) -> None:
        prompt = [5, 6, 30, 31, 32, 33, 34]
        self.assertEqual(self.assumed(prompt, 7), [None, [prompt[:5]], None])
        self.assertEqual(self.assumed(prompt, 7, num_beams=2), [None, [prompt[:5]] * 2, None])

    @unittest.skipIf(RELEASE < (5, 6), "older releases fail unless the prompt is longer than the cache")
    def test_a_prompt_may_be_shorter_than_the_cache(self) -> None:
        self.assertEqual(self.assumed([5, 30, 31, 32], 4), [None, [[5, 30, 31, 32]], None])

    def test_a_cache_that_leaves_nothing_to_feed_is_noted_with_the_error(self) -> None:
        model, cache = make_model(), transformers.DynamicCache()
        with self.recording(model) as run:
            step(model, cache, 0, PROMPT)
            with self.assertRaises((RuntimeError, IndexError)):
                generate(model, input_ids=PROMPT[:, :2], attention_mask=torch.ones(1, 2), past_key_values=cache)
            with self.assertRaises(ValueError):
                generate(model, input_ids=PROMPT[:, :2], attention_mask=torch.ones(1, 7), past_key_values=cache, typo=1)
        self.assertEqual(run.of("error", "spent_cache"), [5, None])

    @unittest.skipIf(RELEASE < (5, 6), "older releases need the whole text")
    def test_nothing_is_assumed_if_generate_has_only_the_new_tokens(self) -> None:
        for prompt in ([30, 31], [30] * 7):
            self.assertEqual(self.assumed(prompt, 5 + len(prompt)), [None] * 3)
