"""Decodes a batch by hand, and takes its first row out of the cache halfway, as a server does when one finishes."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

batch = tokenizer(["The key is", "Hi"], padding=True, return_tensors="pt")
ids, mask, cache = batch.input_ids, batch.attention_mask, DynamicCache()
with torch.no_grad():
    for step in range(6):
        if step == 3:
            cache.batch_select_indices(torch.tensor([1]))
            ids, mask = ids[1:], mask[1:]
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        ids = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits[:, -1:].argmax(-1)
        mask = torch.cat([mask, torch.ones_like(ids)], dim=1)
        print(tokenizer.batch_decode(ids))
