"""Decodes by hand with a HybridCache that has room only for the prompt. It needs Transformers 4.51."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, HybridCache

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

ids = tokenizer("The key is", return_tensors="pt").input_ids
new_tokens = 6
cache = HybridCache(model.config, max_batch_size=1, max_cache_len=ids.shape[1] + (new_tokens if mended else 0))
cache_position = torch.arange(ids.shape[1])
with torch.no_grad():
    for _ in range(new_tokens):
        logits = model.forward(ids, past_key_values=cache, cache_position=cache_position, use_cache=True).logits
        ids, cache_position = logits[:, -1:].argmax(-1), cache_position[-1:] + 1
        print(tokenizer.decode(ids[0]))
