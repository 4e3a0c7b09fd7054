"""Decodes by hand, and gives every new token the position after the prompt."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

ids = tokenizer("The key is", return_tensors="pt").input_ids
length, cache = ids.shape[1], DynamicCache()
with torch.no_grad():
    ids = model(ids, past_key_values=cache).logits[:, -1:].argmax(-1)
    for step in range(12):
        position = length + step if mended else length
        ids = model(ids, position_ids=torch.tensor([[position]]), past_key_values=cache).logits[:, -1:].argmax(-1)
        print(tokenizer.decode(ids[0]))
