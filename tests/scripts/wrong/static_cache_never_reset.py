"""Answers two prompts from one StaticCache, which is still full of the first when the second comes."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

cache = StaticCache(model.config, max_cache_len=14)
with torch.no_grad():
    for prompt in ["The key is", "The cache"]:
        if mended:
            cache.reset()
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        for _ in range(4):
            ids = model(ids, past_key_values=cache).logits[:, -1:].argmax(-1)
            print(tokenizer.decode(ids[0]))
