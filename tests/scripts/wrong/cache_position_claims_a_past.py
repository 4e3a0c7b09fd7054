"""Decodes into a StaticCache that the prefill was never given. It needs Transformers 4.51, for `cache_position`."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

ids = tokenizer("The key is", return_tensors="pt").input_ids
length = ids.shape[1]
cache = StaticCache(model.config, max_batch_size=1, max_cache_len=32)
with torch.no_grad():
    ids = model(ids, past_key_values=cache if mended else None).logits[:, -1:].argmax(-1)
    for position in range(length, length + 5):
        ids = model(ids, past_key_values=cache, cache_position=torch.tensor([position])).logits[:, -1:].argmax(-1)
        print(tokenizer.decode(ids[0]))
