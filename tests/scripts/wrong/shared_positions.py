"""Prefills a left-padded batch with each row's own positions, and then decodes every row at the longest row's."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

batch = tokenizer(["The key is", "Hi"], padding=True, return_tensors="pt")
ids, mask, cache = batch.input_ids, batch.attention_mask, DynamicCache()
positions = (mask.cumsum(-1) - 1).clamp(min=0)
with torch.no_grad():
    for _ in range(6):
        output = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True)
        ids = output.logits[:, -1:].argmax(-1)
        mask = torch.cat([mask, torch.ones_like(ids)], dim=1)
        positions = mask.cumsum(-1)[:, -1:] - 1 if mended else torch.full_like(ids, cache.get_seq_length())
        print(tokenizer.batch_decode(ids))
