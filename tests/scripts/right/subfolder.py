"""Loads its model in a function, from a subfolder of a relative path, and then leaves that directory."""

import os
import sys
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig


def load(folder: Path):
    os.chdir(folder.parent)
    # Without a generation config, Transformers would look for one outside the subfolder.
    model = AutoModelForCausalLM.from_pretrained(".", subfolder=folder.name, generation_config=GenerationConfig())
    os.chdir("..")
    return model


tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
inputs = tokenizer("The key is", return_tensors="pt")
print(tokenizer.decode(load(Path(sys.argv[1])).generate(**inputs, max_new_tokens=4)[0]))
