"""Decodes by hand with no cache, and feeds the whole text in at every step."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

ids = tokenizer("The key is", return_tensors="pt").input_ids
with torch.no_grad():
    for _ in range(6):
        ids = torch.cat([ids, model.forward(ids, use_cache=False).logits[:, -1:].argmax(-1)], dim=1)
print(tokenizer.decode(ids[0]))
