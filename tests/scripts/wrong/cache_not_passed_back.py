"""Decodes by hand, one token at a time, and never passes the returned cache back."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

ids = tokenizer("The key is", return_tensors="pt").input_ids
cache = None
with torch.no_grad():
    for _ in range(6):
        output = model(ids, past_key_values=cache, use_cache=True)
        ids = output.logits[:, -1:].argmax(-1)
        if mended:
            cache = output.past_key_values
        print(tokenizer.decode(ids[0]))
