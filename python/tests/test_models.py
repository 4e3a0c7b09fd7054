"""A model's record has its weights as they are in memory, and is written again when they change."""

from __future__ import annotations

import struct
from typing import Any

import peft
import torch
from support import Case
from tiny_models import PROMPT, generate, make_model, step

from kvscope.weights import digest


def plain_digest(weight: Any) -> str:
    """The definition in docs/kvrec.md, with Python's own integers."""
    rows = weight.reshape(-1, weight.shape[-1]).float().tolist()
    code, shift = ("e", 0) if weight.dtype == torch.float16 else ("f", 16 if weight.dtype == torch.bfloat16 else 0)
    sums = [
        sum(int.from_bytes(struct.pack(f"<{code}", x), "little", signed=True) >> shift for x in row) for row in rows
    ]
    return f"{sum(sums) % 2**64:016x}{sum(total * number for number, total in enumerate(sums, 1)) % 2**64:016x}"


def digests(model: dict[str, Any]) -> dict[str, str]:
    return {weight["name"]: weight["digest"] for weight in model["weights"]}


def differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    return sorted({name for name, _ in digests(first).items() ^ digests(second).items()})


class WeightTest(Case):
    def test_a_digest_follows_its_definition(self) -> None:
        torch.manual_seed(0)
        for dtype in (torch.float32, torch.bfloat16, torch.float16):
            for weight in (torch.randn(5), torch.randn(2, 3, 4), torch.randn(7, 9).t()):
                self.assertEqual(digest(weight.to(dtype)), plain_digest(weight.to(dtype)))

    def test_a_large_digest_wraps_around(self) -> None:
        for dtype, bits, rows, columns in (
            (torch.float32, 0x7F000000, 200_000, 2),
            (torch.bfloat16, 0x7F00, 5, 70_000),
        ):
            expected = (bits * columns * rows % 2**64, bits * columns * rows * (rows + 1) // 2 % 2**64)
            self.assertEqual(
                digest(torch.full((rows, columns), 2.0**127, dtype=dtype)), "{:016x}{:016x}".format(*expected)
            )

    def test_conv1d_weights_are_transposed_and_tied_ones_are_listed_once(self) -> None:
        model = make_model("gpt2")
        with self.recording(model) as run:
            model(PROMPT)
        weights = {weight["name"]: weight for weight in run.of("model", "weights")[0]}
        self.assertEqual(list(weights), [name for name, _ in model.named_parameters()])
        fused = weights["transformer.h.0.attn.c_attn.weight"]
        self.assertEqual(
            (fused["shape"], fused["digest"]), ([96, 32], plain_digest(model.transformer.h[0].attn.c_attn.weight.t()))
        )

    def test_each_change_gives_a_new_record(self) -> None:
        model = make_model()
        with self.recording(model) as run:
            cache = model(PROMPT, use_cache=True).past_key_values
            model.lm_head.weight[3, 3] += 1
            step(model, cache, 5)
            model.model.norm.weight.data *= 2
            model(PROMPT)
            model.config.max_position_embeddings = 99
            generate(model, 1)
            next(buffer for name, buffer in model.named_buffers() if name.endswith(".inv_freq")).mul_(0.5)
            model(PROMPT)
            model.resize_token_embeddings(300)
            model(PROMPT)
            model(PROMPT)
        models = run.of("model")
        self.assertEqual(run.of("call", "model"), [0, 1, 2, 3, 4, 5, 5])
        self.assertEqual(
            [differences(*models[n : n + 2]) for n in range(3)], [["lm_head.weight"], ["model.norm.weight"], []]
        )
        self.assertEqual(models[3]["config"]["max_position_embeddings"], 99)
        self.assertEqual([models[n]["rope"][0]["frequencies"][0] for n in (3, 4)], [1, 0.5])
        self.assertEqual(run.of("model", "embedding_rows")[4:], [320, 300])

    def test_a_training_loop_is_not_digested_at_each_step(self) -> None:
        model = make_model().train().requires_grad_()
        optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
        with self.recording(model) as run:
            for _ in range(12):
                model(PROMPT, labels=PROMPT).loss.backward()
                optimiser.step()
            model.eval()(PROMPT)
        self.assertEqual(len(run.of("model")), 9)
        self.assertEqual([reason is None for reason in run.of("call", "opaque")], [True] * 8 + [False] * 4 + [True])

    def test_a_model_that_was_made_in_inference_mode_is_recorded(self) -> None:
        with torch.inference_mode():
            model = make_model()
            with self.recording(model) as run:
                generate(model, 2)
        self.assertEqual(run.of("call", "opaque"), [None, None])


class AdapterTest(Case):
    def test_a_peft_model_has_plain_names_and_the_folder_of_its_adapter(self) -> None:
        base = make_model()
        names = {name for name, _ in base.named_parameters()}
        settings = {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"], "init_lora_weights": False}
        model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", **settings)).eval()
        with self.recording(model) as run:
            model(PROMPT)
            model.save_pretrained(str(self.folder / "saved"), save_embedding_layers=False)
            generate(model, 1)
            with model.disable_adapter():
                model(PROMPT)
            model.load_adapter(str(self.folder / "saved"), "second")
            model.set_adapter("second")
            model(PROMPT)
            model.merge_and_unload()(PROMPT)
        models = [run.of("model")[number] for number in run.of("call", "model")]
        saved = str(self.folder / "saved")
        self.assertEqual([one["adapter"] for one in models], [None, saved, None, saved, saved])
        self.assertEqual([one["unsaved_adapter"] for one in models], [True, False, False, False, False])
        self.assertEqual([one["adapter_merged"] for one in models], [False] * 4 + [True])
        projections = [f"model.layers.{layer}.self_attn.q_proj" for layer in range(2)]
        matrices = [f"{module}.lora_{side}.weight" for module in projections for side in "AB"]
        self.assertEqual((set(digests(models[2])), differences(models[2], models[3])), (names, matrices))
        self.assertEqual(differences(models[2], models[4]), [f"{module}.weight" for module in projections])

    def test_a_cell_can_name_an_adapter_that_was_loaded_before_it(self) -> None:
        model = peft.get_peft_model(make_model(), peft.LoraConfig(target_modules=["q_proj"]))
        with self.recording(model, adapter="someone/adapter") as run:
            model(PROMPT)
        self.assertEqual(run.of("model", "adapter"), ["someone/adapter"])
        merged = model.merge_and_unload()
        with self.recording(merged, adapter="someone/adapter") as run:
            merged(PROMPT)
        self.assertEqual((run.of("model", "adapter"), run.of("model", "adapter_merged")), (["someone/adapter"], [True]))

    def test_an_adapter_counts_for_as_long_as_it_is_in_the_weights(self) -> None:
        base, saved = make_model(), str(self.folder / "saved")
        settings = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
        with self.recording(base) as run:
            model = peft.get_peft_model(base, settings)
            model.save_pretrained(saved, save_embedding_layers=False)
            for change in (model.merge_adapter, model.unmerge_adapter, model.unload):
                change()
                base(PROMPT)
            peft.get_peft_model(base, settings).merge_and_unload()(PROMPT)  # It has the name of the saved one.
            peft.PeftModel.from_pretrained(base, saved)(PROMPT)
        models = [run.of("model")[number] for number in run.of("call", "model")]
        self.assertEqual(
            [(one["adapter"], one["adapter_merged"], one["unsaved_adapter"]) for one in models],
            [(saved, True, False), (saved, False, False), (None, False, False), (None, True, True), (None, True, True)],
        )
