"""A model's record names the files that were really read."""

from __future__ import annotations

import copy
import os
from pathlib import Path
from typing import Any

import peft
import transformers
from support import Case, Run
from tiny_models import PROMPT, make_model

from kvscope.recorder import Recorder
from kvscope.sources import locate
from kvscope.taps import Taps
from kvscope.writer import Writer

load = transformers.AutoModelForCausalLM.from_pretrained


class SourceTest(Case):
    def setUp(self) -> None:
        """Records every model, as the command line does."""
        super().setUp()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        recorder = Recorder(Writer(str(self.path), "script.py"))
        taps = Taps(recorder)
        self.addCleanup(recorder.close)
        self.addCleanup(taps.remove)
        taps.watch_every_model()

    def record_of(self, model: Any) -> Any:
        model(PROMPT)
        run = Run().read(self.path)
        return run.of("model")[run.of("call", "model")[-1]]

    def snapshot(self, revision: str, commit: str) -> Path:
        """Makes a revision of someone/tiny in a cache of the hub's layout."""
        repository = self.folder / "cache" / "models--someone--tiny"
        (repository / "refs").mkdir(parents=True, exist_ok=True)
        (repository / "refs" / revision).write_text(commit)
        (repository / "snapshots" / commit).mkdir(parents=True)
        return repository / "snapshots" / commit

    def test_a_subfolder_and_a_merged_adapter_outlast_a_copy_and_a_change_of_directory(self) -> None:
        make_model().save_pretrained("run/step-2")
        adapter = peft.get_peft_model(make_model(), peft.LoraConfig(target_modules=["q_proj"]))
        adapter.save_pretrained("run/lora", save_embedding_layers=False)
        model = peft.PeftModel.from_pretrained(load("run", subfolder="step-2"), "run", subfolder="lora")
        os.chdir("run")
        expected = [str(self.folder / "run" / name) for name in ("step-2", "lora")]
        for one, is_merged in ((copy.deepcopy(model).merge_and_unload(), True), (model, False)):
            record = self.record_of(one)
            self.assertEqual([record["source"], record["adapter"], record["adapter_merged"]], [*expected, is_merged])

    def test_a_revision_is_its_folder_in_the_cache(self) -> None:
        main, old = self.snapshot("main", "a" * 40), self.snapshot("old", "b" * 40)
        cases: tuple[Any, ...] = (
            (main, {}),
            (old, {"revision": "old"}),
            (old / "small", {"revision": "b" * 40, "subfolder": "small"}),
        )
        for folder, options in cases:
            with self.subTest(options):
                make_model().save_pretrained(str(folder))
                model = load("someone/tiny", cache_dir="cache", local_files_only=True, **options)
                self.assertEqual(self.record_of(model)["source"], str(folder))

    def test_a_hub_id_stands_only_for_its_main_revision(self) -> None:
        found = [locate("someone/tiny", {"revision": revision}) for revision in (None, "main", "missing")]
        self.assertEqual(found, ["someone/tiny", "someone/tiny", None])

    def test_a_gguf_file_is_named_itself(self) -> None:
        file = self.snapshot("main", "a" * 40) / "q8.gguf"
        file.touch()
        for name, gguf in (("someone/tiny", "q8.gguf"), (os.path.relpath(file.parent), "q8.gguf"), (".", file)):
            self.assertEqual(locate(name, {"gguf_file": gguf, "cache_dir": "cache"}), str(file))

    def test_a_model_that_no_file_describes_has_no_source(self) -> None:
        self.assertIsNone(self.record_of(make_model())["source"])
