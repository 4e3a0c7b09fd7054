"""Copies of the tiny models, filled out with what Transformers expects of a published checkpoint."""

import json
import shutil
from pathlib import Path
from typing import Any

import safetensors.torch

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "models"
# The fixture has no vision tower, and Transformers would make one of the full size.
TINY_VISION_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}


def read(file: Path) -> dict[str, Any]:
    return json.loads(file.read_text(encoding="utf-8"))


def update(file: Path, **changes: Any) -> None:
    file.write_text(json.dumps(read(file) | changes), encoding="utf-8")


def prepare_tokenizer(folder: Path) -> None:
    """Makes the tokenizer add its BOS, and writes its merges in the form that every release reads."""
    bos, tokenizer = read(folder / "tokenizer_config.json")["bos_token"], read(folder / "tokenizer.json")
    template = [{"SpecialToken": {"id": bos, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    update(
        folder / "tokenizer.json",
        model=tokenizer["model"] | {"merges": [" ".join(pair) for pair in tokenizer["model"]["merges"]]},
        post_processor={
            "type": "TemplateProcessing",
            "single": template,
            "pair": template,
            "special_tokens": {bos: {"id": bos, "ids": [tokenizer["model"]["vocab"][bos]], "tokens": [bos]}},
        },
    )
    update(
        folder / "tokenizer_config.json",
        tokenizer_class="PreTrainedTokenizerFast",
        model_input_names=["input_ids", "attention_mask"],
    )


def checkpoint(name: str, store: Path) -> Path:
    """The copy in `store` of the fixture `name`, which may be an adapter. Its weights are the fixture's own."""
    folder = store / name
    if folder.exists():
        return folder
    shutil.copytree(FIXTURES / name, folder)
    if (folder / "adapter_config.json").exists():
        base = Path(read(folder / "adapter_config.json")["base_model_name_or_path"]).name
        update(folder / "adapter_config.json", base_model_name_or_path=str(checkpoint(base, store)))
        return folder
    (folder / "generation_config.json").unlink()  # it asks for sampling
    prepare_tokenizer(folder)
    for shard in folder.glob("model-*.safetensors"):  # Transformers 4.42 needs the metadata, which the shards lack
        safetensors.torch.save_file(safetensors.torch.load(shard.read_bytes()), shard, metadata={"format": "pt"})
    config = read(folder / "config.json")
    if config["model_type"] == "gemma3":
        update(folder / "config.json", vision_config=TINY_VISION_TOWER)
    return folder
