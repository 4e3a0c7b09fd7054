"""Sizes a StaticCache to the prompt. Every layer slides, so nothing overflows, and the oldest keys are lost."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

ids = tokenizer("The key is", return_tensors="pt").input_ids
new_tokens = 12
cache = StaticCache(model.config, max_cache_len=ids.shape[1] + (new_tokens if mended else 0))
with torch.no_grad():
    for _ in range(new_tokens):
        ids = model(ids, past_key_values=cache).logits[:, -1:].argmax(-1)
        print(tokenizer.decode(ids[0]))
