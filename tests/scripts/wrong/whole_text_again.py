"""Decodes by hand with a cache, and yet feeds the whole text in at every step."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

ids = tokenizer("The key is", return_tensors="pt").input_ids
cache = DynamicCache()
with torch.no_grad():
    for step in range(6):
        logits = model(ids[:, -1:] if mended and step > 0 else ids, past_key_values=cache).logits
        ids = torch.cat([ids, logits[:, -1:].argmax(-1)], dim=1)
print(tokenizer.decode(ids[0]))
