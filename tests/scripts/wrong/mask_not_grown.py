"""Decodes a left-padded batch by hand, and passes the prompts' attention mask to every call."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

batch = tokenizer(["The key is", "Hi"], padding=True, return_tensors="pt")
ids, mask, cache = batch.input_ids, batch.attention_mask, DynamicCache()
with torch.no_grad():
    for _ in range(6):
        ids = model(ids, attention_mask=mask, past_key_values=cache).logits[:, -1:].argmax(-1)
        if mended:
            mask = torch.cat([mask, torch.ones_like(ids)], dim=1)
        print(tokenizer.batch_decode(ids))
