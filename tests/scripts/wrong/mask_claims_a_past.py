"""Continues a prompt from a cache that the prefill was never given, with a mask and positions that count the prompt."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

ids = tokenizer("The key is", return_tensors="pt").input_ids
length = ids.shape[1]
cache = DynamicCache()
with torch.no_grad():
    ids = model(ids, past_key_values=cache if mended else None).logits[:, -1:].argmax(-1)
    for position in range(length, length + 5):
        mask = torch.ones(1, position + 1, dtype=torch.long)
        output = model(ids, attention_mask=mask, position_ids=torch.tensor([[position]]), past_key_values=cache)
        ids = output.logits[:, -1:].argmax(-1)
        print(tokenizer.decode(ids[0]))
