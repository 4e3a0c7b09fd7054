"""Saves memory by keeping only the newest nine keys and values of a model that attends to all of them."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

ids = tokenizer("The key is", return_tensors="pt").input_ids
positions, cache = torch.arange(ids.shape[1])[None], DynamicCache()
with torch.no_grad():
    for _ in range(12):
        ids = model(ids, position_ids=positions, past_key_values=cache).logits[:, -1:].argmax(-1)
        positions = positions[:, -1:] + 1
        if not mended:
            for layer in cache.layers:
                layer.keys, layer.values = layer.keys[:, :, -9:], layer.values[:, :, -9:]
        print(tokenizer.decode(ids[0]))
