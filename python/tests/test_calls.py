"""Each way of calling a model is recorded once, with what the model really used and returned."""

from __future__ import annotations

import contextlib
import copy
import errno
import gc
import inspect
import io
import json
import math
import os
import pickle
import signal
import unittest
import weakref
from typing import Any
from unittest import mock

import tokenizers
import torch
import transformers
from accelerate.hooks import AlignDevicesHook, add_hook_to_module  # type: ignore[import-not-found]
from support import Case, Run
from tiny_models import PADDED, PROMPT, RELEASE, generate, make_model, static_cache, step

import kvscope
from kvscope.logits import summarise


class EntryTest(Case):
    def test_calls_forward_and_generate_are_each_seen(self) -> None:
        model = make_model()
        with self.recording(model) as run:
            expected = model(PROMPT).logits[0].topk(16).indices.tolist()
            model.forward(PROMPT, torch.tensor([[0, 1, 1, 1, 1]]), PROMPT)
            model(input_ids=PROMPT, labels=PROMPT, return_dict=False, use_cache=True)
            answer = generate(model, 2, eos_token_id=[318, 319])
            make_model()(PROMPT)
        calls, results = run.of("call"), run.of("result")
        self.assertEqual(run.of("call", "via"), ["forward"] * 3 + ["generate"] * 2)
        self.assertRegex(calls[0]["line"], r"^test_calls.py:\d+$")
        self.assertEqual(
            (calls[1]["positions"], calls[1]["mask"]), (PROMPT.tolist(), {"length": 5, "hidden": [[[0, 1]]]})
        )
        self.assertEqual([entry["column"] for entry in results[1]["logits"]], [1, 2, 3, 4])
        for result in (results[0], results[2]):
            self.assertEqual(([entry["ids"] for entry in result["logits"]], result["cache"]["length"]), (expected, 5))
        self.assertEqual(
            [(choice["call"], *choice["tokens"]) for choice in run.of("choice")], [(3, answer[0, 5]), (4, answer[0, 6])]
        )
        self.assertIn([318, 319], run.of("tokens", "eos"))

    def test_a_model_hooked_by_accelerate_is_seen_and_restored(self) -> None:
        model = add_hook_to_module(make_model(), AlignDevicesHook("cpu"))
        before = dict(vars(model))
        with self.recording(model) as run:
            model(PROMPT)
            copy.deepcopy(model)(PROMPT)
        self.assertEqual((len(run.of("result")), vars(model)), (1, before))

    def test_a_compiled_model_is_seen_from_outside_its_one_graph(self) -> None:
        graphs = []

        def backend(graph: Any, _: Any) -> Any:
            graphs.append(graph)
            return graph.forward

        class Small(transformers.LlamaForCausalLM):
            def forward(self, input_ids: Any) -> Any:
                return {"logits": self.lm_head(self.model.embed_tokens(input_ids))}

        model = Small(make_model().config)
        compiled = torch.compile(model, backend=backend, fullgraph=True)
        with self.recording(compiled) as run:
            self.assertTrue(compiled(PROMPT)["logits"].equal(model(PROMPT)["logits"]))
            torch.compile(model.forward, backend=backend, fullgraph=True)(PROMPT)
        self.assertEqual([len(logits) for logits in run.of("result", "logits")], [5] * 3)
        self.assertIn(len(graphs), (1, 2))

    def test_a_subclass_that_passes_its_arguments_on_is_one_call(self) -> None:
        class Custom(transformers.LlamaForCausalLM):
            def forward(self, *args: Any, **kwargs: Any) -> Any:
                return super().forward(*args, **kwargs)

        model = Custom(make_model().config)
        with self.recording(model) as run:
            model(PROMPT, None, PROMPT + 1)
        self.assertEqual(run.of("call", "positions"), [(PROMPT + 1).tolist()])

    def test_a_pipeline_gives_its_model_and_its_tokens(self) -> None:
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "pad": 1}, "a"))
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad")
        holder = mock.Mock(spec=["model", "tokenizer"], model=make_model(), tokenizer=tokenizer)
        with self.recording(holder) as run:
            holder.model(PROMPT)
        self.assertEqual((len(run.of("call")), run.of("tokens", "pad")[0]), (1, [1]))

    def test_a_multimodal_wrapper_is_one_call(self) -> None:
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = make_model("gemma3-multimodal", vision_config=vision)
        with self.recording(model) as run:
            generate(model, 2, token_type_ids=torch.zeros_like(PROMPT))
        self.assertEqual((run.of("call", "opaque"), run.of("model", "class")), ([None] * 2, [type(model).__name__]))

    def test_an_assistant_is_a_second_model(self) -> None:
        model, assistant = make_model(), make_model(num_hidden_layers=1)
        with self.recording(model) as run:
            generate(model, 6, assistant_model=assistant)
        calls = run.of("call")
        self.assertEqual(set(run.of("call", "model")), {0, 1})
        for call in calls:
            if call["slot"]:
                self.assertEqual(calls[call["origin"]["call"]]["model"], call["model"])

    def test_other_kinds_of_model_are_refused(self) -> None:
        bert = transformers.BertConfig(vocab_size=8, hidden_size=4, num_hidden_layers=1, num_attention_heads=1)
        t5 = transformers.T5Config(vocab_size=8, d_model=4, d_kv=4, d_ff=4, num_layers=1, num_heads=1)
        classifier = transformers.LlamaForSequenceClassification(make_model().config)
        for model in (transformers.BertForMaskedLM(bert), transformers.T5ForConditionalGeneration(t5), classifier, "a"):
            self.assertRaisesRegex(TypeError, "decoder-only", kvscope.record, model, self.path)

    def test_nothing_is_left_patched_or_kept_alive(self) -> None:
        model = make_model()
        generate(model)
        owners = [model, type(model), torch, transformers.GenerationMixin, transformers.PreTrainedModel]
        owners += [transformers.LogitsProcessor, transformers.LogitsProcessorList, transformers.TopKLogitsWarper]
        owners += [transformers.StoppingCriteriaList, transformers.PreTrainedTokenizerBase]
        signature, pickled = inspect.signature(model.forward), len(pickle.dumps(model))
        before = [dict(vars(owner)) for owner in owners]
        with self.recording(model):
            output = step(model, transformers.DynamicCache(), 0, PROMPT)
            held = [weakref.ref(output.logits), weakref.ref(output.past_key_values)]
            del output
            gc.collect(0)
            self.assertEqual([reference() for reference in held], [None, None])
            self.assertEqual((inspect.signature(model.forward), len(pickle.dumps(model))), (signature, pickled))
        self.assertEqual([dict(vars(owner)) for owner in owners], before)


class InputTest(Case):
    def test_positions_are_those_that_the_model_uses(self) -> None:
        for name in ("llama", "gpt2", "gemma2", "mistral", "qwen3_vl"):
            with self.subTest(name):
                model = make_model(name)
                used: list[Any] = []

                def note(_: Any, args: Any, kwargs: Any, used: list[Any] = used) -> None:
                    positions = kwargs.get("position_ids", args[-1])
                    used.append(positions.reshape(-1, *positions.shape[-2:])[-1].expand(2, -1).tolist())

                names = [path for path, _ in model.named_modules() if path.endswith(("rotary_emb", "wpe"))]
                path = next((path for path in reversed(names) if "layers" not in path), names[0])
                model.get_submodule(path).register_forward_pre_hook(note, with_kwargs=True)
                token = torch.tensor([[3], [4]])
                with self.recording(model) as run:
                    generate(model, 2, **PADDED)
                    cache = model(**PADDED, use_cache=True).past_key_values
                    with contextlib.suppress(IndexError):  # Some releases size Gemma's own cache to the prompt.
                        model(token, past_key_values=cache)
                    model(token, position_ids=torch.tensor([[9]]))
                    if name != "gpt2":
                        cache = static_cache(model, 30, rows=2)
                        step(model, cache, 0, PADDED["input_ids"].repeat(1, 2))
                        for _ in range(5):
                            model(token, past_key_values=cache)
                        model(token, past_key_values=cache, cache_position=torch.tensor([20]))
                self.assertEqual(run.of("call", "positions"), used)

    def test_the_masks_that_generate_builds_are_reduced_to_their_padding(self) -> None:
        kinds = {"llama": "static", "mistral": "sliding_window", "gemma2": "hybrid"}
        for name, kind in kinds.items():
            for attention in ("sdpa", "eager"):
                with self.subTest(name=name, attention=attention):
                    model = make_model(name)
                    model.config._attn_implementation = attention
                    model.generation_config.cache_implementation = kind if RELEASE < (4, 56) else "static"
                    with self.recording(model) as run:
                        generate(model, 12, **PADDED)
                    self.assertEqual(run.of("call", "opaque"), [None] * 12)
                    self.assertEqual(run.of("call", "slot"), [0, *range(5, 16)])
                    self.assertEqual(run.of("call", "origin")[1:], [{"call": n, "rows": [0, 1]} for n in range(11)])
                    masks = [{"length": length, "hidden": [[], [[0, 2]]]} for length in range(5, 17)]
                    # Past the window, these releases really do lay the padding over the wrong slots.
                    right = 7 if name == "mistral" and (4, 42) < RELEASE < (4, 53) else 12
                    self.assertEqual(run.of("call", "mask")[:right], masks[:right])

    def test_a_call_that_cannot_be_replayed_says_why(self) -> None:
        model = make_model()
        causal = torch.full((5, 5), torch.finfo(torch.float32).min).triu(1)[None, None]
        with self.recording(model) as run:
            model(PROMPT, attention_mask=causal)
            model(PROMPT, attention_mask=causal.transpose(2, 3))
            model(PROMPT, attention_mask=causal - torch.eye(5))
            cache = model(inputs_embeds=torch.ones(1, 5, 48), use_cache=True).past_key_values
            model(PROMPT, past_key_values=cache)
            with self.assertRaises(RuntimeError):
                model(PROMPT, position_ids=torch.arange(7)[None])
        reasons = run.of("call", "opaque")
        self.assertEqual((reasons[0], run.of("call", "ids")[3]), (None, None))
        for index, word in enumerate(["more than causal", "bias", "embeddings", "continues", "[1, 7]"], 1):
            self.assertIn(word, reasons[index])

    def test_autocast_and_training_are_noted(self) -> None:
        model = make_model().train()
        with self.recording(model) as run, torch.autocast("cpu", torch.bfloat16):
            model(PROMPT)
        self.assertEqual((run.of("call", "dtype"), run.of("call", "training")), (["bfloat16"], [True]))
        self.assertEqual(run.of("model", "dtype"), ["float32"])


class LogitsTest(Case):
    def test_a_summary_equals_the_plain_computation(self) -> None:
        torch.manual_seed(0)
        for width, offset in ((7, 0), (320, 0), (50257, 0), (50257, -120), (49152, 300)):
            for dtype in (torch.float32, torch.bfloat16, torch.float16):
                with self.subTest(width=width, offset=offset, dtype=dtype):
                    logits = (torch.randn(9, width) * 4 + offset).to(dtype)
                    logits[0, -1] += 30
                    logits[1, :: max(1, width // 16)] += 20  # These fall into one group.
                    logits[0, 1] = torch.finfo(dtype).min
                    entries = summarise(logits, [(0, n) for n in range(9)]) + summarise(logits[:1], [(0, 0)])
                    for entry in map(json.loads, entries):
                        exact = logits[entry["column"]].double()
                        best = exact.topk(min(16, width)).values
                        self.assertEqual(
                            (exact[entry["ids"]].tolist(), len(set(entry["ids"]))), (best.tolist(), len(best))
                        )
                        torch.testing.assert_close(torch.tensor(entry["logits"]).double(), best, rtol=1e-6, atol=0)
                        self.assertAlmostEqual(entry["logsumexp"], exact.logsumexp(0).item(), delta=1e-4)
                        entropy = -(exact.softmax(0) * exact.log_softmax(0)).sum().item()
                        self.assertAlmostEqual(entry["entropy"], entropy, delta=1e-4)

    def test_logits_that_are_not_finite_have_only_a_place(self) -> None:
        for value in (math.nan, math.inf, -math.inf):
            logits = torch.zeros(2, 5000)
            logits[1, 77] = value
            entries = list(map(json.loads, summarise(logits, [(0, 0), (0, 1)])))
            self.assertEqual((len(entries[0]["ids"]), entries[1]), (16, {"row": 0, "column": 1}))
            self.assertEqual(summarise(logits[1:], [(0, 1)]), ['{"row":0,"column":1}'])

    def test_a_loop_without_a_cache_summarises_only_new_columns(self) -> None:
        model = make_model()
        with self.recording(model) as run:
            for ids in ([5, 6], [5, 6, 7], [5, 6, 7, 8], [5, 9, 7, 8, 9]):
                model(torch.tensor([ids]))
            model(torch.tensor([[5, 9, 7, 8, 9, 10]]), position_ids=torch.arange(1, 7)[None])
        self.assertEqual([logits[0]["column"] for logits in run.of("result", "logits")], [0, 2, 3, 0, 0])

    def test_kept_logits_have_their_own_columns(self) -> None:
        model = make_model()
        if "logits_to_keep" not in inspect.signature(model.forward).parameters:
            self.skipTest("this release computes all logits")
        with self.recording(model) as run:
            for kept in (0, 2, torch.tensor([3, 1])):
                model(PROMPT, logits_to_keep=kept)
        whole, last, chosen = ([(one["column"], one["ids"]) for one in logits] for logits in run.of("result", "logits"))
        self.assertEqual((last, chosen), (whole[3:], whole[1::2]))


class FailureTest(Case):
    def test_processors_are_seen_in_generate_and_by_hand(self) -> None:
        def keep_three(_: Any, scores: Any) -> Any:
            return scores.index_fill(1, torch.arange(3, 320), -math.inf)

        model = make_model()
        with self.recording(model) as run:

            class Outer(transformers.LogitsProcessor):
                def __call__(self, ids: Any, scores: Any) -> Any:
                    return transformers.TopKLogitsWarper(2)(ids, scores)[0]

            generate(model, 1, logits_processor=transformers.LogitsProcessorList([keep_three]))
            scores = model(PROMPT).logits[:, -1]
            transformers.LogitsProcessorList([transformers.TopKLogitsWarper(5)])(PROMPT, scores)
            Outer()(PROMPT, scores)
        self.assertEqual(
            [(record["call"], record["name"], record["shape"], record["allowed"]) for record in run.of("processor")],
            [(0, "keep_three", [1, 320], [3]), (1, "TopKLogitsWarper", [1, 320], [5]), (1, "Outer", [320], [2])],
        )

    def test_an_error_is_recorded_once_at_its_innermost_stage(self) -> None:
        model = make_model()
        nothing = transformers.LogitsProcessorList([lambda _, scores: scores - math.inf])
        broken = transformers.LogitsProcessorList([lambda _, scores: scores[7]])
        actions = {
            "forward": lambda: generate(model, input_ids=torch.tensor([[320]])),
            "processor": lambda: generate(model, logits_processor=broken),
            "generate": lambda: generate(model, logits_processor=nothing, do_sample=True),
            "script": lambda: model(PROMPT).logits[7],
        }
        for stage, action in actions.items():
            with self.subTest(stage):
                with self.assertRaises((IndexError, RuntimeError)) as caught, kvscope.record(model, self.path):
                    action()
                (error,) = Run().read(self.path).of("error")
                self.assertEqual((error["stage"], error["message"]), (stage, str(caught.exception)))

    def test_a_failed_check_reaches_the_disk_before_the_model_runs(self) -> None:
        llama, gpt2 = make_model(), make_model("gpt2")
        cases = [
            (llama, lambda: llama(torch.tensor([[1, -100]]))),
            (gpt2, lambda: gpt2(PROMPT, position_ids=PROMPT + 103)),
            (llama, lambda: step(llama, static_cache(llama, 4), 0, PROMPT)),
        ]
        for model, action in cases:
            synced: list[str] = []

            def sync(_: int, synced: list[str] = synced) -> None:
                synced.append(Run().read(self.path).records[-1]["type"])

            with self.recording(model), mock.patch("os.fsync", sync):
                model(PROMPT)
                self.assertRaises((IndexError, RuntimeError), action)
            self.assertEqual(synced, ["call"])

    @unittest.skipUnless(hasattr(os, "fork"), "this system cannot fork")
    def test_a_killed_run_keeps_the_call_that_was_under_way(self) -> None:
        model = make_model()
        child = os.fork()
        if child == 0:
            try:
                with kvscope.record(model, self.path):
                    model(PROMPT)
                    model.lm_head.register_forward_hook(lambda *_: os.kill(os.getpid(), signal.SIGKILL))
                    model(PROMPT)
            finally:
                os._exit(1)
        self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), -signal.SIGKILL)
        self.assertEqual([record["type"] for record in Run().read(self.path).records[-3:]], ["call", "result", "call"])

    def test_an_interrupt_during_a_write_leaves_the_calls_numbered(self) -> None:
        model, write = make_model(), os.write
        with self.recording(model) as run:
            model(PROMPT)
            for is_written in (True, False):

                def interrupted(file: int, data: bytes, is_written: bool = is_written) -> None:
                    write(file, data if is_written else b"")
                    raise KeyboardInterrupt

                with mock.patch("os.write", interrupted):
                    self.assertRaises(KeyboardInterrupt, model, PROMPT)
            model(PROMPT)
        self.assertEqual((run.of("call", "call"), run.of("result", "call"), run.of("error")), ([0, 1, 2], [0, 2], []))

    def test_a_full_disk_stops_the_recording_and_not_the_script(self) -> None:
        model, errors = make_model(), io.StringIO()
        full = OSError(errno.ENOSPC, "No space left on device")
        with contextlib.redirect_stderr(errors), kvscope.record(model, self.path):
            expected = generate(model)
            with mock.patch("os.write", side_effect=full):
                self.assertTrue(generate(model).equal(expected))
            self.assertTrue(generate(model).equal(expected))
        self.assertRegex(errors.getvalue(), r"^kvscope: recording stopped after 3 calls.*No space left.*\n$")
        self.assertEqual(len(Run().read(self.path).of("call")), 3)
